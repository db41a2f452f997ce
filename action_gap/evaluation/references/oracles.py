"""The optimal values of a built-in task as a reference."""

from dataclasses import replace
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.envs.matching import check_fit
from action_gap.envs.oracles import OracleProblem, grid_error, oracle_task
from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.evaluation.references.interface import NoTruth
from action_gap.evaluation.references.policies import PolicyReference, refuse_differences
from action_gap.evaluation.subject import Subject
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import ContinuousActions, DiscreteActions
from action_gap.training.oracle import solved


class Oracle(PolicyReference):
    def __str__(self) -> str:
        return "oracle"

    def values(self, rows: Memory) -> np.ndarray:
        values = self._values(self._features(rows))
        if not np.isfinite(values).any(axis=1).all():
            raise NoTruth("The dataset has states that the environment lacks, so the oracle does not apply.")
        return values

    def values_at(self, features: np.ndarray) -> np.ndarray:
        """Values [B, A] at features in the judged policy's order."""
        return self._values(features[:, self._order])

    def _best_values(self, policy: ContinuousValuePolicy, features: np.ndarray) -> np.ndarray:
        return policy.action_values(features, policy.decide(features))

    def _accuracy(self, rows: Memory) -> dict[str, Any]:
        policy: Any = self.judge.policy
        return {"oracle_error": grid_error(policy, self._features(rows))}


def find_oracle(subject: Subject, task: Task | None, named: Subject | None = None) -> Oracle:
    """The oracle with the subject's environment, gamma, irresolution and actions. A `named` one must match in all."""
    record = subject.record
    if not (played := task or (named.task if named and not record.environment else None)):
        way_out = f" {subject.how_to_name()}" if named else ""
        raise NoTruth(
            f"No environment is {'at hand' if record.environment else 'known'}, so there is no oracle.{way_out}"
        )
    if not (task := oracle_task(played)):
        raise NoTruth(f"There is no oracle for {played.id}.")
    if subject.spec.stages:
        raise NoTruth("The policy reads the stage of an episode, which the oracle's states do not hold.")
    if record.dataset and record.dataset["window_gamma"] not in (None, record.gamma):
        raise NoTruth("The run was fitted to undiscounted windows, which no oracle with its gamma matches.")
    order = check_fit(subject.spec, task)
    spec = task.spec if task.spec.discrete else replace(task.spec, actions=subject.spec.actions)
    if spec.discrete and spec.discrete_actions("An oracle").count < 2:
        raise NoTruth("There is only one action, so there is no gap.")
    problem = OracleProblem(task, spec, record.gamma, subject.irresolution)
    if reason := problem.refusal():
        raise NoTruth(reason)
    if named:
        _refuse_mismatch(named, subject, problem)
    elif record.is_oracle:
        problem = replace(problem, grid=record.options["grid"])
    if not named and (reason := problem.too_large()):
        raise NoTruth(f"{reason} Solve a coarser one with `actiongap oracle --grid`, and pass it as --oracle.")
    return Oracle(named or Subject.of(solved(problem)[0]).with_gamma(record.gamma), subject.spec, np.argsort(order))


def _refuse_mismatch(named: Subject, subject: Subject, wanted: OracleProblem) -> None:
    record = named.record
    if not record.is_oracle:
        raise DataError(f"{named} is not an oracle. Make one with `actiongap oracle`, or pass this run as --truth.")
    pairs = {
        "environment": ((record.environment, record.env_kwargs), (wanted.task.id, wanted.task.kwargs)),
        "gamma": (record.gamma, wanted.gamma),
        "irresolution": (named.irresolution, wanted.irresolution),
        "actions": (_levels(named.spec.actions), _levels(wanted.spec.actions)),
    }
    refuse_differences(named, subject, pairs)


def _levels(actions: DiscreteActions | ContinuousActions) -> list[float] | str:
    if isinstance(actions, ContinuousActions):
        return "continuous"
    return sorted(np.ravel(actions.values).astype(np.float32).tolist())
