"""Fitting members, here or in a worker."""

import time
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.ensemble.packing import Packed
from action_gap.ensemble.policy import view_of
from action_gap.errors import ActionGapWarning, DataError, DivergenceError, UsageError, with_flags
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.objective import Objective
from action_gap.policy import ValuePolicy
from action_gap.runs.storage import POLICY_KINDS, on_device
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared
from action_gap.training.trainer import Trainer

_REFUSALS = {kind.__name__: kind for kind in (DivergenceError, UsageError, DataError)}


class Member(NamedTuple):
    """`view` is the policy's `view_of` the job's states."""

    policy: ValuePolicy | Packed
    objective: Objective
    view: np.ndarray
    details: dict[str, Any]
    warnings: list[str]
    trace: list[dict[str, Any]]
    device: str
    steps: int
    update_seconds: float
    seconds: float

    def to_state(self) -> dict[str, Any]:
        return self._asdict() | {"objective": vars(self.objective)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)._replace(policy=Packed(*state["policy"]), objective=Objective(**state["objective"]))


class Refusal(NamedTuple):
    """Why a member could not be fitted, and the name of the error's class."""

    kind: str
    message: str

    def error(self, context: str) -> Exception:
        return _REFUSALS.get(self.kind, DataError)(self.message + context)

    def to_state(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True)
class MemberJob:
    """Fit `learner` to the `chosen` training rows, and value the `states`. `algo` differs if it chooses a learner."""

    algo: str
    learner: str
    config: FitConfig
    data: Prepared
    chosen: np.ndarray
    states: np.ndarray
    allowed: np.ndarray | None
    device: str
    learners: dict[str, Any] = field(default_factory=lambda: LEARNERS.registered)
    policy_kinds: dict[str, Any] = field(default_factory=lambda: POLICY_KINDS.registered)


def fit_member(job: MemberJob, packs: bool, monitor_class: type[Monitor] = Monitor) -> Member | Refusal:
    LEARNERS.registered.update(job.learners)
    POLICY_KINDS.registered.update(job.policy_kinds)
    with ExitStack() as stack:
        stack.enter_context(on_device(job.device, LEARNERS[job.learner].neural))
        if LEARNERS[job.learner].neural:
            from action_gap.nn.runtime.loop import reusing_programs

            stack.enter_context(reusing_programs())
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", ActionGapWarning)
        try:
            member = _fitted(job, monitor_class)
        except (DataError, DivergenceError, UsageError) as error:
            return Refusal(next(name for name, kind in _REFUSALS.items() if isinstance(error, kind)), with_flags(error))
        assert isinstance(member.policy, ValuePolicy)
        issued = [with_flags(each.message) for each in caught if each.category is ActionGapWarning]
        stored = Packed.of(member.policy) if packs else member.policy
    return member._replace(policy=stored, warnings=issued + member.warnings)


def _fitted(job: MemberJob, monitor_class: type[Monitor]) -> Member:
    started, monitor = time.perf_counter(), monitor_class(job.data, None)
    trainer = Trainer.of(job.algo, job.config, job.data, monitor).as_member(job.chosen)
    fitted = trainer.run() if job.learner == job.algo else trainer.fit(job.learner, trainer.memory)
    if not isinstance(policy := fitted.policy, ValuePolicy) or fitted.objective is None:
        raise UsageError(f"{job.learner} does not learn action values, so it has no gaps. Fit a value learner.")
    object.__setattr__(policy, "_support", None)  # the policy that the members make up applies it once
    view, progress = view_of(policy, job.states, job.allowed), monitor.progress
    return Member(
        *(policy, fitted.objective, view, fitted.details, fitted.warnings, progress.rows),
        *(monitor.device or "/CPU:0", progress.steps, progress.update_seconds, time.perf_counter() - started),
    )


def lightened(data: Prepared) -> Prepared:
    """As little as a worker needs. Its one row of the source says whether rows had masks."""
    source = replace(data.source, memory=data.source.memory.select(np.arange(1)))
    return replace(data, source=source, held_out=None, unrestricted=None)
