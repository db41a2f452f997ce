"""Scoring policies' gaps on held-out rows, with no simulator (the R-learner's loss: Nie and Wager 2021).

The outcome of a row is its reward plus the discounted value of its next state. Most of it is what all actions share,
plus noise. What is left after the shared part is taken out should follow the logged action's advantage over the
behaviour's usual choice, and the score is the share of its variance that a policy's advantages explain.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.inference.checks import usual_values
from action_gap.inference.estimate import Estimate, clustered_ratio
from action_gap.metrics.gaps import unwidened
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import Objective, bellman_targets
from action_gap.policy import ContinuousValuePolicy, ValuePolicy

NOT_SCORED = "It does not estimate the optimal values, so its gaps cannot be scored."
_OTHER_ACTIONS = 8


class Residuals(NamedTuple):
    """For each row [N], less the mean value in its state of what the behaviour does there.

    `advantage` is the logged action's value, or 0 where the policy has none. `outcome` is the reward plus the policy's
    own discounted value of the next state, or NaN where that is unknown.
    """

    advantage: np.ndarray
    outcome: np.ndarray

    @classmethod
    def of(cls, taken: np.ndarray, outcomes: np.ndarray, usual: np.ndarray) -> Self:
        with np.errstate(invalid="ignore"):
            advantage, outcome = np.stack([taken, outcomes]) - usual
        return cls(np.where(np.isfinite(advantage), advantage, 0), np.where(np.isfinite(outcome), outcome, np.nan))


def is_scorable(objective: Objective) -> bool:
    return objective.horizon is None and not objective.caveat


def residuals(fitted: Fitted, rows: Memory, gamma: float, chances: Callable[..., np.ndarray]) -> Residuals:
    """`chances(features, allowed)` gives the behaviour's chances [B, A]. It is not called for continuous actions."""
    policy, objective = fitted.policy, fitted.objective
    if isinstance(policy, ContinuousValuePolicy):
        taken = policy.action_values(rows.observations, rows.actions)
        usual = np.mean([policy.action_values(rows.observations, other) for other in _other_actions(rows)], axis=0)
    elif isinstance(policy, ValuePolicy) and objective and is_scorable(objective):
        values = unwidened(policy.q_values(rows.observations, rows.allowed), objective.alpha, objective.clip)
        usual = usual_values(values, chances(rows.observations, rows.allowed))[1]
        taken = values[np.arange(len(rows)), rows.actions]
    else:
        raise DataError(NOT_SCORED)
    return Residuals.of(taken, bellman_targets(policy, rows, gamma), usual)


def score(found: Residuals) -> float:
    """On the policy's own outcomes. It is 0 for saying that no action matters, and 1 only where there is no noise."""
    outcome = _centred(found.outcome)
    return float(_explained(found.advantage, outcome).mean() / _variance(outcome))


def lead(first: Residuals, second: Residuals, clusters: np.ndarray) -> Estimate:
    """By how much the first policy's score beats the second's, on rows of those `clusters` [N].

    An outcome favours the policy whose values made it, so both are scored on both policies' outcomes, in the same
    units. The true values then beat any others whose gaps one exact backup would improve.
    """
    outcomes = np.stack([_centred(first.outcome), _centred(second.outcome)])
    differences = (_explained(first.advantage, outcomes) - _explained(second.advantage, outcomes)).mean(axis=0)
    return clustered_ratio(differences, np.square(np.nan_to_num(outcomes)).mean(axis=0) + 1e-300, clusters)


def _centred(outcome: np.ndarray) -> np.ndarray:
    return outcome - np.nansum(outcome) / max(np.isfinite(outcome).sum(), 1)


def _explained(advantage: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.square(outcome) - np.square(outcome - advantage))


def _variance(outcome: np.ndarray) -> float:
    return float(np.square(np.nan_to_num(outcome)).mean()) or 1.0


def _other_actions(rows: Memory) -> list[np.ndarray]:
    """What the behaviour might have done instead: a linear rule's action, plus another row's departure from it."""
    states = np.column_stack([np.ones(len(rows)), rows.observations - rows.observations.mean(axis=0)])
    usual, rng = states @ np.linalg.lstsq(states, rows.actions)[0], np.random.default_rng(0)
    low, high = rows.actions.min(axis=0), rows.actions.max(axis=0)
    return [np.clip(usual + rng.permutation(rows.actions - usual), low, high) for _ in range(_OTHER_ACTIONS)]
