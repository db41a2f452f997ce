"""What is being evaluated: a policy with the facts that say what its values mean, from a run or from memory."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from action_gap.data.dataset import Dataset
from action_gap.data.masks import reordered
from action_gap.data.memory import Memory
from action_gap.ensemble.policy import MembersPolicy
from action_gap.envs.recorded import how_to_name
from action_gap.envs.tasks import DEFAULT_GAMMA, Task
from action_gap.errors import UsageError, warn
from action_gap.files import PathLike
from action_gap.metrics import unwidened
from action_gap.offline.objective import Objective
from action_gap.policy import Policy, ValuePolicy
from action_gap.runs.alignment import aligned, refuse_other_import, refuse_without_masks
from action_gap.runs.folder import Record, Run, record_of
from action_gap.spec import Spec


@dataclass(frozen=True)
class Subject:
    """A run's policy loads on first use, so that bad input fails before a backend starts."""

    source: Run | Policy
    record: Record
    device: str = "auto"
    states_gamma: bool = True
    cautious_seed: int | None = None

    @classmethod
    def of(cls, source: PathLike | Policy, device: str = "auto") -> Self:
        """A policy that no learner made has no record. Its values, if any, are taken to estimate the optimal ones."""
        if not isinstance(source, Policy):
            run = Run(source)
            return cls(run, record_of(run), device)
        if lacking := [name for name in ("spec", "irresolution") if not hasattr(source, name)]:
            raise UsageError(f"{type(source).__name__} must set `{lacking[0]}`, as every Policy does.")
        if isinstance(record := getattr(source, "record", None), Record):
            return cls(source, record, device)
        objective = Objective(operator="bellman", gamma=DEFAULT_GAMMA) if isinstance(source, ValuePolicy) else None
        record = Record(algo=type(source).__name__, gamma=DEFAULT_GAMMA, objective=objective)
        return cls(source, record, device, states_gamma=False)

    def with_gamma(self, gamma: float) -> Self:
        if self.states_gamma:
            if gamma != self.record.gamma:
                raise UsageError(f"{self} was fitted with gamma {self.record.gamma:g}, not {gamma:g}. Leave gamma out.")
            return self
        objective = self.record.objective and replace(self.record.objective, gamma=gamma)
        return replace(self, record=replace(self.record, gamma=gamma, objective=objective), states_gamma=True)

    def cautious(self, seed: int) -> Self:
        """Its cautious policy, which has no values."""
        if not isinstance(self.policy, MembersPolicy):
            raise UsageError(f"{self} has no members, so it has no cautious policy. Fit it with --members 8.")
        algo = f"cautious {self.record.learner or self.record.algo}"
        return replace(self, record=replace(self.record, objective=None, algo=algo, learner=algo), cautious_seed=seed)

    def __str__(self) -> str:
        return str(self.run) if self.run else f"the {self.record.algo} policy"

    @property
    def run(self) -> Run | None:
        return self.source if isinstance(self.source, Run) else None

    @property
    def spec(self) -> Spec:
        return self.source.spec

    @property
    def irresolution(self) -> int:
        return self.source.irresolution

    @property
    def task(self) -> Task | None:
        return Task.recorded(self.record.environment, self.record.env_kwargs)

    def how_to_name(self) -> str:
        """How to give its environment, if `task` is None."""
        return how_to_name(self.record, shlex.join(["actiongap", "eval", str(self.run)]) if self.run else None)

    @property
    def objective(self) -> Objective | None:
        """What its value for each discrete action means. None if it has no such values."""
        return self.record.objective if self.spec.discrete else None

    @cached_property
    def policy(self) -> Policy:
        policy: Any = self.source.policy(self.device) if isinstance(self.source, Run) else self.source
        return policy if self.cautious_seed is None else policy.cautious(seed=self.cautious_seed)

    @property
    def caveat(self) -> str | None:
        """Why its gaps do not estimate the true ones, if they do not."""
        return self.record.objective.caveat if self.record.objective else getattr(self.policy, "caveat", None)

    def reads(self, memory: Memory) -> Memory:
        """`memory` with this policy's order of features and numbering of actions."""
        self.refuse_other_import(memory)
        refuse_without_masks(self.record.needs_masks, memory)
        return aligned(memory, self.spec, None, bool(self.record.options.get("bins")))

    def refuse_other_import(self, data: Memory | Dataset) -> None:
        """A policy that was not fitted to a dataset has no unit of time, and takes the data's."""
        record = self.record
        refuse_other_import(
            self.spec, record.reading, record.time_unit if record.dataset else data.metadata.time_unit, data
        )

    def values(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray | None:
        """Its values [B, A] as learned, with -inf for an action that is not `allowed`. None if it has none."""
        if not (self.objective and isinstance(self.policy, ValuePolicy)):
            return None
        return self.policy.q_values(features, allowed)

    def plain_values(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray | None:
        """The same with the operator's known widening taken out, to set beside true values."""
        values, objective = self.values(features, allowed), self.objective
        return None if values is None or objective is None else unwidened(values, objective.alpha, objective.clip)

    def repeat_warnings(self) -> None:
        for message in self.record.warnings:
            warn(f"{self}: {message}")


def allowed_for(memory: Memory, spec: Spec) -> np.ndarray | None:
    """Which of the actions of `spec` [N, A] each row allows. None if the dataset does not say."""
    if memory.allowed is None:
        return None
    return reordered(memory.allowed, memory.spec.discrete_actions("A mask"), spec.discrete_actions("A mask"))
