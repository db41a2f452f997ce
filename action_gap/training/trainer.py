"""Calling a learner, and the `Train` that it is given."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from action_gap.data.dataset import downsampled
from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap, Support
from action_gap.offline import LEARNERS, refuse_ignored_masks, refuse_unsuitable
from action_gap.offline.configs import FitConfig, RegressionConfig
from action_gap.offline.interface import Fitted, Rows
from action_gap.offline.objective import Objective
from action_gap.offline.setting_aside import set_aside
from action_gap.options import plain_json
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.training.audience import Stopped
from action_gap.training.centering import Centering, centering_for, precision_warnings
from action_gap.training.choices import learner_config
from action_gap.training.guarding import CHECKED_ROWS, guarded
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, windows_for
from action_gap.training.supporting import apply_support, nuisances_at, overlap_of, places_among
from action_gap.training.watching import Kept, Watch

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")
_TRACED_ROWS = 5_000
# A row of the trace costs as much as fifty updates on pictures, even with this many times fewer of them.
_FEWER_PICTURES, _LEAST_PICTURE_UPDATES = 5, 250


@dataclass(frozen=True)
class Trainer:
    """The `Train` of one learner. Those that it calls get their own, with the same monitor and a longer `prefix`.

    It learns from `memory`, steers by `held_out`, and only reports on the `reported` episodes. All have been through
    the `centerings`, its own and its callers'. `overlap` gives the run's, which is estimated at most once.
    """

    algo: str
    config: FitConfig
    memory: Memory
    data: Prepared
    monitor: Monitor
    overlap: Callable[[], Overlap]
    reported: Memory | None
    held_out: Memory | None = None
    prefix: str = ""
    centerings: tuple[Centering, ...] = ()
    whole: Memory | None = None
    _watched: list[tuple[Policy, Kept]] = field(default_factory=list, init=False)
    _called: list[Policy] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, algo: str, config: FitConfig, data: Prepared, monitor: Monitor) -> Self:
        rows = data.traced["train"]
        overlap = cache(lambda: data.overlap or overlap_of(rows, config))
        return cls(algo, config, rows, data, monitor, overlap, data.traced.get("held_out"))

    def as_member(self, chosen: np.ndarray) -> Self:
        """For those of the rows [N]. It reports on the others."""
        rows, rest = self.memory.select(chosen), self.reported if chosen.all() else self.memory.select(~chosen)
        is_alike = rows.terminated.any() == self.memory.terminated.any()  # or the whole's scales would not suit them
        return replace(self, memory=rows, reported=rest, whole=self.memory if is_alike else None)

    def run(self) -> Fitted:
        horizon = self.config.horizon if isinstance(self.config, RegressionConfig) else None
        # A stream leaves out only whole episodes, and a sum to an episode's end needs all of it.
        return self._with_rows_set_aside(may_cut=not self.data.feed and horizon != math.inf)._centered_fit(horizon)

    def _with_rows_set_aside(self, may_cut: bool) -> Self:
        learner, config, memory = LEARNERS[self.algo], self.config, self.memory
        may_steer = config.guards and (bool(config.members) or not self.data.learns_from_all)
        if not (learner.needs_held_out or (learner.uses_held_out and may_steer)):
            return self
        rows = set_aside(memory, config.gamma, config.seed, must=learner.needs_held_out, may_cut=may_cut)
        if rows.any():
            learned = memory.select(~rows)
            if self.data.feed:
                self.data.feed.keep_to(learned)
            return replace(self, memory=learned, held_out=memory.select(rows))
        if learner.needs_held_out:
            raise DataError(
                f"--algo {self.algo} sets some rows aside, and these {len(memory):,} are too few. Log more."
            )
        return self

    def _centered_fit(self, horizon: float | None) -> Fitted:
        learner = LEARNERS[self.algo]
        centering = centering_for(self.whole or self.memory, self.config.gamma, horizon)
        # A user's operator is promised the rewards as they are.
        if centering and learner.centers and self.config.guards and not getattr(self.config, "operator", None):
            fitted, warnings = self._centered(centering)._checked_fit(), list(centering.caveats)
            fitted.policy._raise_values(centering.offset)
        else:
            fitted = self._checked_fit()
            is_at_risk = learner.neural and fitted.objective and not self._was_called_for(fitted)
            warnings = precision_warnings(self.memory, centering) if centering and is_at_risk else []
        return apply_support(replace(fitted, warnings=fitted.warnings + warnings), self.data)

    def _centered(self, centering: Centering) -> Self:
        return replace(
            self,
            memory=centering(self.memory),
            held_out=self.held_out and centering(self.held_out),
            reported=self.reported and centering(self.reported),
            whole=self.whole and centering(self.whole),
            centerings=(*self.centerings, centering),
        )

    def _checked_fit(self) -> Fitted:
        try:
            fitted = LEARNERS[self.algo]._function()(self.config, self.memory, self)
        except Stopped as undone:
            assert self.monitor.stop is not None
            fitted = self.monitor.stop.fitted
            fitted = replace(fitted, warnings=[*fitted.warnings, f"A callback stopped {self.algo} before {undone}."])
        self._refuse_malformed(fitted)
        stop = {"stopped_at": self.monitor.stop.step} if self.monitor.stop else {}
        fitted = replace(fitted, details=plain_json(fitted.details) | stop, learner=fitted.learner or self.algo)
        if self._was_called_for(fitted):
            return fitted
        kept = next((kept for policy, kept in reversed(self._watched) if policy is fitted.policy), None)
        is_strict = self.config.guards and not stop  # whoever stops a fit gets its policy, if with a warning
        return guarded(self._watch(fitted, CHECKED_ROWS), kept, LEARNERS[self.algo].neural, is_strict)

    def _was_called_for(self, fitted: Fitted) -> bool:
        """Whether another learner made the policy, which has then been checked already."""
        return any(policy is fitted.policy for policy in self._called)

    def _watch(self, fitted: Fitted, most_rows: int) -> Watch:
        most_rows //= _FEWER_PICTURES if self.memory.spec.picture else 1
        parts = {"train": self.memory, "set_aside": self.held_out, "held_out": self.reported}
        return Watch(
            fitted, {name: part for name, part in parts.items() if part}, self.config, self.value_offset, most_rows
        )

    @property
    def value_offset(self) -> float:
        return sum((centering.offset for centering in self.centerings), 0.0)

    @property
    def behaviour(self) -> Support:
        return self.data.support or self.overlap().support

    def _nuisances(self, rows: Memory) -> Nuisances:
        is_alike = rows.irresolution == self.data.traced["train"].irresolution
        found = nuisances_at(self.overlap().nuisances, rows) if is_alike else None
        return found or overlap_of(rows, self.config).nuisances

    def progress(self, description: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        return progress_bar(self.prefix + description, total)

    def fit(self, learner: str, memory: Memory, **options: Any) -> Fitted:
        if self.data.feed or (LEARNERS[learner].neural and not LEARNERS[self.algo].neural):
            raise UsageError(f"To call {learner}, the learner {self.algo} must not stream, and be neural if that is.")
        if self.monitor.stop:
            raise Stopped(f"it had fitted {learner}")
        inherited = {each.name: getattr(self.config, each.name) for each in fields(FitConfig)}
        config = learner_config(learner, inherited | options, memory.spec)
        (rows,) = downsampled([memory], windows_for(learner, config, memory.metadata))
        refuse_unsuitable(learner, rows)
        refuse_ignored_masks(learner, self.data.source.memory)  # as logged: `rows` may have masks from support alone
        whole = self.whole if memory is self.memory and rows.irresolution == memory.irresolution else None
        called = replace(self, algo=learner, config=config, memory=rows, whole=whole)
        reported = self._kept_from(memory)
        fitted = replace(called, held_out=None, reported=reported, prefix=f"{self.prefix}{learner}: ").run()
        self._called.append(fitted.policy)
        if self.monitor.stop:
            self.monitor.stop.fitted = fitted
            raise Stopped(f"its end, so this is its fit of {learner} to {len(memory):,} of {len(self.memory):,} rows")
        return fitted

    def _kept_from(self, memory: Memory) -> Memory | None:
        """What a called learner reports on. Its warnings may sway its caller, so the run's own set comes last."""
        is_part = len(memory) < len(self.memory) and memory.irresolution == self.memory.irresolution
        if is_part:
            return self.memory.select(places_among(memory.episode_ids, memory.steps, self.memory) < 0)
        return self.held_out or self.reported

    def __call__(
        self,
        phase: str,
        loop: "CompiledLoop",
        steps: int,
        watch: Fitted | None = None,
        rows: Rows | None = None,
        *,
        points: int = 40,
        check: Callable[[int], None] | None = None,
    ) -> None:
        if self.monitor.stop:
            raise Stopped(f"its next phase, {phase!r}")
        least = min(_LEAST_PICTURE_UPDATES, steps) if self.memory.spec.picture else 1
        every = getattr(self.config, "trace_every", None) or max(steps // points, least, 1)

        def streamed_rows(episodes: Memory) -> Any:
            for centering in self.centerings:
                episodes = centering(episodes)
            return rows(episodes) if rows else episodes.transitions(self.config.gamma)

        watched = self._watch(watch, _TRACED_ROWS) if watch else None
        kept = self.monitor.run_phase(
            self.prefix + phase, loop, steps, every, watched, streamed_rows, self.config.guards, check
        )
        if watch:
            self._watched.append((watch.policy, kept))

    def remember(self, compute: Callable[[], T]) -> T:
        return self.monitor.remember(compute)

    def _refuse_malformed(self, fitted: Any) -> None:
        """A wrong spec or irresolution would make every later number wrong, and show nowhere else."""
        if not isinstance(fitted, Fitted) or not isinstance(fitted.policy, Policy):
            raise UsageError(f"The learner {self.algo} must return action_gap.Fitted(policy), with a Policy.")
        if fitted.objective is not None and not isinstance(fitted.objective, Objective):
            raise UsageError(f"The learner {self.algo} must give an action_gap.Objective as its objective, or None.")
        if not isinstance(fitted.details, dict) or not _is_list_of_text(fitted.warnings):
            raise UsageError(f"The learner {self.algo} must give a dict as details, and a list of text as warnings.")
        if getattr(fitted.policy, "spec", None) != self.memory.spec:
            raise UsageError(f"The learner {self.algo} must set its policy's spec to memory.spec.")
        if self.config.irresolution not in ("auto", getattr(fitted.policy, "irresolution", None)):
            raise UsageError(f"The learner {self.algo} must set its policy's irresolution to config.irresolution.")


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
