"""Iteration to a fixed point."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from action_gap.errors import DivergenceError
from action_gap.tabular.mdp import MDP
from action_gap.tabular.operators import bellman

_GREEDY_SWEEPS = 20
_SWEEPS_PER_CATCH_UP = 20
_CATCH_UP_SWEEPS = 100  # on one state in this many, so together they cost about one full sweep


def solve(
    mdp: MDP,
    operator: Callable[..., np.ndarray] = bellman,
    *,
    tolerance: float = 1e-13,
    max_iterations: int = 200_000,
    **parameters: Any,
) -> np.ndarray:
    """The table Q [S, A] that an operator leaves unchanged, found by applying it again and again from zero.

    Args:
        mdp: The problem.
        operator: A function of `(mdp, q, **parameters)` that returns the next table.
        tolerance: It stops when no value moves by more than this share of the largest.
        max_iterations: After this many, it raises a `DivergenceError`.
        parameters: The operator's further arguments, such as `alpha`.
    """
    return fixed_point(lambda q: operator(mdp, q, **parameters), np.zeros_like(mdp.rewards), tolerance, max_iterations)


def fixed_point(
    update: Callable[[np.ndarray], np.ndarray], values: np.ndarray, tolerance: float = 1e-13, most: int = 200_000
) -> np.ndarray:
    for _ in range(most):
        values, before = update(values), values
        if not np.isfinite(values).all():
            break
        if np.abs(values - before).max() <= tolerance * np.abs(values).max():
            return values
    raise DivergenceError("The values did not settle. Check that gamma is below 1, or that every policy ends.")


def optimal_values(
    transitions: sparse.csr_array,
    rewards: np.ndarray,
    discount: float,
    start: np.ndarray,
    tolerance: float,
    *,
    hurry: bool = False,
) -> np.ndarray:
    """V [S] of a large problem, laid out by action: transitions [A * S, S] and rewards [A, S].

    The smallest and largest change in a sweep bound the answer on both sides (MacQueen 1966). They close in long
    before the change itself dies out, so we stop when they are within `tolerance` of each other, relative to the
    largest reward, and take the middle.

    With `hurry`, most sweeps keep the actions fixed. The bounds hold all the same, but the error is less even from
    state to state, which scrambles gaps below the tolerance. A balancing task such as CartPole is played by those.
    """
    some_end = bool(transitions.sum(axis=1).min() < 1 - 1e-5)
    reach, width = discount / (1 - discount), tolerance * np.abs(rewards).max()
    values = start
    for sweep in range(1, 1_000_000):
        q = (transitions @ (discount * values)).reshape(rewards.shape)
        q += rewards
        values, before = q.max(axis=0), values
        change = values - before
        low, high = change.min(), change.max()
        if some_end:  # the state after the end is worth 0 and never changes
            low, high = min(low, 0), max(high, 0)
        if reach * (high - low) <= width:
            return values + reach * (high + low) / 2
        if sweep % (2 if hurry else _SWEEPS_PER_CATCH_UP) == 0:
            if hurry:
                change = _follow_greedy(transitions, q.argmax(axis=0), discount, values, change)
            drift = 0.0 if some_end else float(np.median(change))
            values += reach * drift
            _catch_up(transitions, rewards, discount, values, np.abs(change - drift))
    raise DivergenceError("Value iteration did not settle. Lower --gamma.")


def _follow_greedy(
    transitions: sparse.csr_array, actions: np.ndarray, discount: float, values: np.ndarray, change: np.ndarray
) -> np.ndarray:
    """Sweep in place with the actions fixed, and return the last change. Changes are small, so float32 holds them."""
    moves = (discount * transitions[actions * len(values) + np.arange(len(values))]).astype(np.float32)
    change = change.astype(np.float32)
    for _ in range(_GREEDY_SWEEPS):
        change = moves @ change
        values += change
    return change


def _catch_up(
    transitions: sparse.csr_array, rewards: np.ndarray, discount: float, values: np.ndarray, lag: np.ndarray
) -> None:
    """Sweep, in place, only the states that lag most. A few near an equilibrium would hold up all the rest."""
    count = len(values) // _CATCH_UP_SWEEPS + 1
    states = np.sort(np.argpartition(lag, -count)[-count:])
    moves = discount * transitions[(np.arange(len(rewards))[:, None] * len(values) + states).ravel()]
    earned = rewards[:, states]
    for _ in range(_CATCH_UP_SWEEPS):
        values[states] = (earned + (moves @ values).reshape(earned.shape)).max(axis=0)
