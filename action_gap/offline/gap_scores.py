"""Scoring policies' gaps on held-out rows, with no simulator (the R-learner's loss: Nie and Wager 2021).

The outcome of a row is its reward plus the discounted value of its next state. Most of it is what all actions share,
plus noise. What is left after the shared part is taken out should follow the logged action's advantage over the
behaviour's usual choice, and the score is the share of its variance that a policy's advantages explain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.policy import ContinuousValuePolicy, Policy, ValuePolicy

_OTHER_ACTIONS = 8


class Residuals(NamedTuple):
    """For each row [N], and NaN where the policy has no value for it.

    `advantage` is the logged action's value less the behaviour's mean value in that state. `outcome` is the reward
    plus the policy's own discounted value of the next state, less that same mean.
    """

    advantage: np.ndarray
    outcome: np.ndarray


def residuals(policy: Policy, rows: Memory, gamma: float, chances: Callable[..., np.ndarray]) -> Residuals:
    """`chances(features, allowed)` gives the behaviour's chances [B, A]. It is not called for continuous actions."""
    goes_on, later = rows.usable & ~rows.terminated, np.where(rows.terminated, 0.0, np.nan)
    reached = rows.next_observations[goes_on]
    if isinstance(policy, ContinuousValuePolicy):
        taken = policy.action_values(rows.observations, rows.actions)
        usual = np.mean([policy.action_values(rows.observations, other) for other in _other_actions(rows)], axis=0)
        later[goes_on] = policy.action_values(reached, policy.decide(reached))
    else:
        assert isinstance(policy, ValuePolicy)
        values = policy.q_values(rows.observations, rows.allowed)
        weights = (chances(rows.observations, rows.allowed) + 1e-12) * np.isfinite(values)
        with np.errstate(invalid="ignore"):
            usual = np.sum(weights * np.nan_to_num(values, neginf=0), axis=1) / weights.sum(axis=1)
        taken = values[np.arange(len(rows)), rows.actions]
        allowed = None if rows.next_allowed is None else rows.next_allowed[goes_on]
        later[goes_on] = policy.q_values(reached, allowed).max(axis=1)
    with np.errstate(invalid="ignore"):
        parts = np.stack([taken, rows.rewards + gamma**rows.durations * later]) - usual
    return Residuals(*np.where(np.isfinite(parts).all(axis=0), parts, np.nan))


def explained(advantage: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Each row's part [N] in the score, which is their mean: 1 at best, and 0 for saying that no action matters."""
    outcome = outcome - outcome.mean()
    return (np.square(outcome) - np.square(outcome - advantage)) / max(float(outcome.var()), 1e-300)


def lead(first: Residuals, second: Residuals, episodes: np.ndarray) -> tuple[float, float]:
    """By how much the first policy's score beats the second's, and its standard error, clustered by `episodes` [N].

    An outcome favours the policy whose values made it, so both are scored on both policies' outcomes.
    """
    known = np.isfinite(first.outcome) & np.isfinite(second.outcome)
    if known.sum() < 2:
        return 0.0, np.inf
    outcomes = first.outcome[known], second.outcome[known]
    ours, theirs = (
        sum(explained(each.advantage[known], outcome) for outcome in outcomes) / 2 for each in (first, second)
    )
    differences, groups = np.asarray(ours - theirs), np.unique(episodes[known], return_inverse=True)[1]
    totals = np.bincount(groups, differences - differences.mean())
    variance = np.square(totals).sum() * len(totals) / (len(totals) - 1) if len(totals) > 1 else np.inf
    return float(differences.mean()), float(np.sqrt(variance) / len(differences))


def _other_actions(rows: Memory) -> list[np.ndarray]:
    """What the behaviour might have done instead: a linear rule's action, plus another row's departure from it."""
    states = np.column_stack([np.ones(len(rows)), rows.observations - rows.observations.mean(axis=0)])
    usual, rng = states @ np.linalg.lstsq(states, rows.actions)[0], np.random.default_rng(0)
    low, high = rows.actions.min(axis=0), rows.actions.max(axis=0)
    return [np.clip(usual + rng.permutation(rows.actions - usual), low, high) for _ in range(_OTHER_ACTIONS)]
