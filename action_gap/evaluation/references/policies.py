"""Another policy's values as a reference: an oracle's, or a run's that is trusted more."""

from dataclasses import replace
from typing import Any

import numpy as np

from action_gap.data.conforming import matching_features, recoded
from action_gap.data.memory import Memory
from action_gap.data.stages import with_stage_for
from action_gap.envs.functions import without_module
from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.evaluation.near_best import best_actions
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.subject import Subject, allowed_for
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import ContinuousActions, DiscreteActions, Spec


class PolicyReference(Reference):
    """The values of `judge`, for a policy with the spec `judged`, from whose features `order` picks the judge's.

    Neither counts a stage, which is read from the rows.
    """

    def __init__(self, judge: Subject, judged: Spec, order: np.ndarray) -> None:
        self.judge, self._judged, self._order, self._reads = judge, judged, order, judge.spec
        self.gamma, self.irresolution = judge.record.gamma if judge.states_gamma else None, judge.irresolution
        self._horizon = judge.objective.horizon if judge.objective else None
        if isinstance(judge.spec.actions, DiscreteActions):
            self._actions = judge.spec.actions.values

    def __str__(self) -> str:
        return str(self.judge)

    def values(self, rows: Memory) -> np.ndarray:
        """A learner's -inf means that it has no value, not that the action is forbidden, so that row is left out."""
        allowed = allowed_for(rows, self.judge.spec)
        values = self._values(self._features(rows), allowed)
        is_whole = np.isfinite(values).all(axis=1, keepdims=True, where=True if allowed is None else allowed)
        return np.where(is_whole, values, np.nan)

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        policy, features = self.judge.policy, self._features(rows)
        if not isinstance(policy, ContinuousValuePolicy):
            raise NoTruth(f"The reference {self} does not value continuous actions.")
        return np.maximum(self._best_values(policy, features) - policy.action_values(features, actions), 0.0)

    def _best_values(self, policy: ContinuousValuePolicy, features: np.ndarray) -> np.ndarray:
        return best_actions(policy, features)[1]

    def _features(self, rows: Memory) -> np.ndarray:
        if rows.spec.picture or self.judge.spec.picture:
            return rows.conform(replace(self.judge.spec, actions=rows.spec.actions)).observations
        states = recoded(rows.observations, rows.spec.features, self.judge.spec.features, new=0)
        states = states[:, matching_features(self._judged, rows.spec.without_stage())[self._order]]
        if self.judge.spec.stages:
            return np.column_stack([states, with_stage_for(rows, self.judge.spec).observations[:, -1]])
        return states

    def _values(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        values = self.judge.plain_values(features, allowed)
        if values is None:
            raise NoTruth(f"The reference {self} has no value for each discrete action. Name a value learner's run.")
        return values


def another_policy(judge: Subject, subject: Subject, task: Task | None) -> PolicyReference:
    record = judge.record
    if record.objective and record.objective.caveat:
        raise DataError(f"The gaps of {judge} cannot stand for the true ones. {record.objective.caveat}")
    name, kwargs = (task.id, task.kwargs) if task else (subject.record.environment, subject.record.env_kwargs)
    if name and record.environment:
        pair = (without_module(record.environment), record.env_kwargs), (without_module(name), kwargs)
        refuse_differences(judge, subject, {"environment": pair})
    theirs, mine = judge.spec.actions, subject.spec.actions
    if isinstance(theirs, ContinuousActions) and isinstance(mine, ContinuousActions):
        refuse_differences(judge, subject, {"actions": (theirs.names, mine.names)})
    judge.repeat_warnings()
    judged = subject.spec.without_stage()
    return PolicyReference(judge, judged, matching_features(judge.spec.without_stage(), judged))


def refuse_differences(reference: object, subject: Subject, pairs: dict[str, tuple[Any, Any]]) -> None:
    """`pairs` has, by name, what the reference holds for and what the subject needs. None is not stated."""
    if found := [f"{name} {has} against {needs}" for name, (has, needs) in pairs.items() if has not in (None, needs)]:
        raise DataError(
            f"The reference {reference} does not match {subject}: {'; '.join(found)}. Name one that does, or leave "
            "it out to use the matching oracle."
        )
