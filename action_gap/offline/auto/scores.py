"""Scoring policies' gaps on rows that they never saw, with no simulator (the R-learner's loss: Nie and Wager 2021).

The outcome of a row is its reward plus the discounted value of its next state. Most of it is what all actions share,
plus noise. What is left after the shared part is taken out should follow the logged action's advantage over the
behaviour's usual choice, and the score is the share of its variance that a policy's advantages explain.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.inference.checks import modelled_over_logged, usual_values
from action_gap.inference.estimate import Estimate, clustered_ratio
from action_gap.inference.folds import stretches
from action_gap.inference.nuisances import Nuisances
from action_gap.metrics.gaps import unwidened
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import Objective, bellman_targets
from action_gap.policy import ContinuousValuePolicy, ValuePolicy

NOT_SCORED = "It does not estimate the optimal values, so its gaps cannot be scored."
_OTHER_ACTIONS = 8


class Residuals(NamedTuple):
    """For each row [N], less the mean value in its state of what the behaviour does there.

    `advantage` is the logged action's value, or 0 where the policy has none. `outcome` is the reward plus the policy's
    own discounted value of the next state, or NaN where that is unknown. Rows count by their `weights`.
    """

    advantage: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray | float = 1.0

    @classmethod
    def of(cls, taken: np.ndarray, outcomes: np.ndarray, usual: np.ndarray) -> Self:
        with np.errstate(invalid="ignore"):
            advantage, outcome = np.stack([taken, outcomes]) - usual
        return cls(np.where(np.isfinite(advantage), advantage, 0), np.where(np.isfinite(outcome), outcome, np.nan))

    @classmethod
    def of_values(cls, logs: Nuisances, values: np.ndarray, outcomes: np.ndarray) -> Self:
        """From `values` [N, A] at the rows of `logs`, with the chances and weights that the checks use."""
        usual = usual_values(values, logs.behaviour.chances)[1]
        return cls.of(logs.decisions.of_taken(values), outcomes, usual)._replace(weights=modelled_over_logged(logs))


def is_scorable(objective: Objective) -> bool:
    return objective.horizon is None and not objective.caveat


def residuals(fitted: Fitted, rows: Memory, logs: Nuisances | None, gamma: float, seed: int) -> Residuals:
    """`logs` are of those rows, or None for continuous actions."""
    policy, objective = fitted.policy, fitted.objective
    if isinstance(policy, ContinuousValuePolicy):
        others = [policy.action_values(rows.observations, other) for other in _other_actions(rows, seed)]
        taken = policy.action_values(rows.observations, rows.actions)
        return Residuals.of(taken, bellman_targets(policy, rows, gamma), np.mean(others, axis=0))
    if not (logs and isinstance(policy, ValuePolicy) and objective and is_scorable(objective)):
        raise DataError(NOT_SCORED)
    values = unwidened(policy.q_values(rows.observations, rows.allowed), objective.alpha, objective.clip)
    return Residuals.of_values(logs, values, bellman_targets(policy, rows, gamma))


def score(found: Residuals) -> float:
    """On the policy's own outcomes. It is 0 for saying that no action matters, and 1 only where there is no noise."""
    outcome = _centred(found)
    variance = np.sum(found.weights * np.square(np.nan_to_num(outcome)))
    return float(np.sum(found.weights * _explained(found.advantage, outcome)) / (variance or 1.0))


def lead(first: Residuals, second: Residuals, clusters: np.ndarray) -> Estimate:
    """By how much the first policy's score beats the second's, on rows of those `clusters` [N].

    An outcome favours the policy whose values made it, so both are scored on both policies' outcomes, in the same
    units. The true values then beat any others whose gaps one exact backup would improve.
    """
    outcomes = np.stack([_centred(first), _centred(second)])
    differences = (_explained(first.advantage, outcomes) - _explained(second.advantage, outcomes)).mean(axis=0)
    squares = np.square(np.nan_to_num(outcomes)).mean(axis=0) + 1e-300
    return clustered_ratio(first.weights * differences, first.weights * squares, stretches(clusters))


def _centred(found: Residuals) -> np.ndarray:
    counted = found.weights * np.isfinite(found.outcome)
    return found.outcome - np.nansum(counted * found.outcome) / (counted.sum() or 1.0)


def _explained(advantage: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.square(outcome) - np.square(outcome - advantage))


def _other_actions(rows: Memory, seed: int) -> list[np.ndarray]:
    """What the behaviour might have done instead: a linear rule's action, plus another row's departure from it."""
    states = np.column_stack([np.ones(len(rows)), rows.observations - rows.observations.mean(axis=0)])
    usual, rng = states @ np.linalg.lstsq(states, rows.actions)[0], np.random.default_rng(seed)
    low, high = rows.actions.min(axis=0), rows.actions.max(axis=0)
    return [np.clip(usual + rng.permutation(rows.actions - usual), low, high) for _ in range(_OTHER_ACTIONS)]
