"""The columns that `predict` gives for rows of features."""

from typing import Any

import numpy as np

from action_gap.ensemble.policy import MembersPolicy
from action_gap.errors import DataError
from action_gap.evaluation.near_best import NO_CRITIC, near_best
from action_gap.evaluation.subject import Subject
from action_gap.metrics import action_gaps
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import ContinuousActions, DiscreteActions

Named = dict[str, np.ndarray]


class Predictor:
    """`facts` describe its columns. A tolerance that was left open is set by the first rows, and holds for all."""

    def __init__(self, subject: Subject, level: float, tolerance: float | None) -> None:
        self.subject, self._level, self._tolerance, record = subject, level, tolerance, subject.record
        self.facts: dict[str, Any] = {
            "operator": record.objective.operator if record.objective else record.algo,
            "gamma": record.gamma if subject.states_gamma else None,
            "irresolution": subject.irresolution,
        }

    def values(self, features: np.ndarray, allowed: np.ndarray | None, unknown: np.ndarray) -> Named:
        """For discrete actions. A row that is `unknown` [B] gets no value. Any `advice` is an action's index."""
        subject, sureness = self.subject, {}
        if isinstance(policy := subject.policy, MembersPolicy):
            found = policy.gap_intervals(features, allowed, level=self._level).without(unknown)
            sureness = {
                "gap_low": found.low,
                "gap_high": found.high,
                "support": found.support,
                "verdict": found.verdict,
            }
            action, finding = policy._advice(features, allowed, self._level, found)
            sureness["advice"] = np.where(unknown | (action < 0), np.nan, action)
            sureness["finding"] = np.where(unknown | (finding == 0), np.nan, finding)
            self.facts |= {"level": self._level, "members": len(policy.members)}
        if (values := found.values if sureness else subject.values(features, allowed)) is None:
            raise DataError(f"{subject} does not give action values, so it has no gaps. Fit a value learner.")
        known = np.isfinite(values) & ~unknown[:, None]
        columns = {f"q_{action}": column for action, column in enumerate(np.where(known, values, np.nan).T)}
        best, has_best = values.argmax(axis=1), known.any(axis=1)
        columns["best_action"] = best if has_best.all() else np.where(has_best, best, np.nan)
        self.facts["actions"] = subject.spec.actions.decode(np.arange(values.shape[1])).tolist()
        return columns | {"gap": np.where(unknown, np.nan, action_gaps(values))} | sureness

    def shortfalls(self, features: np.ndarray, actions: np.ndarray) -> Named:
        """For continuous actions."""
        found = near_best(self._critic(), features, actions, self._tolerance)
        self._tolerance = self.facts["tolerance"] = found.tolerance
        columns = {"q_logged": found.logged_values, "q_best": found.best_values, "shortfall": found.shortfalls}
        for dimension, name in enumerate(self.facts["actions"]):
            ends = {"best": found.best, "low": found.low, "high": found.high}
            columns |= {f"{end}_action_{name}": each[:, dimension] for end, each in ends.items()}
        return columns

    def best_actions(self, features: np.ndarray, unknown: np.ndarray) -> Named:
        """For continuous actions with no logged one to compare. There is a range only if a tolerance was given."""
        policy = self._critic()
        found = near_best(policy, features, policy.decide(features), self._tolerance or 1.0)
        ends = {"best": found.best} | ({"low": found.low, "high": found.high} if self._tolerance else {})
        columns = {"q_best": found.best_values}
        for dimension, name in enumerate(self.facts["actions"]):
            columns |= {f"{end}_action_{name}": each[:, dimension] for end, each in ends.items()}
        self.facts["tolerance"] = self._tolerance
        return {name: np.where(unknown, np.nan, column) for name, column in columns.items()}

    def _critic(self) -> ContinuousValuePolicy:
        policy, space = self.subject.policy, self.subject.spec.actions
        assert isinstance(space, ContinuousActions)
        if not isinstance(policy, ContinuousValuePolicy):
            raise DataError(f"{self.subject} has no gaps: {NO_CRITIC}")
        self.facts["actions"] = list(space.names)
        return policy


def labels_of(space: DiscreteActions) -> list[Any]:
    """One plain value for each action. An action of several numbers becomes text."""

    def plain(value: Any) -> Any:
        return (
            value
            if not isinstance(value, tuple)
            else plain(value[0])
            if len(value) == 1
            else " | ".join(map(str, value))
        )

    return list(map(plain, space.values))
