"""Calling a learner, and the `Train` that it is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from action_gap.data.dataset import downsampled
from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.inference.overlap import Support
from action_gap.offline import LEARNERS, refuse_ignored_masks, refuse_unsuitable
from action_gap.offline.configs import FitConfig, RegressionConfig
from action_gap.offline.interface import Fitted, Rows
from action_gap.offline.objective import Objective
from action_gap.options import plain_json
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.runs.alignment import held_windows
from action_gap.training.centering import Centering, centering_for, precision_warnings
from action_gap.training.choices import learner_config
from action_gap.training.guarding import CHECKED_ROWS, guarded
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, windows_for
from action_gap.training.supporting import apply_support, overlap_of
from action_gap.training.watching import Kept, Watch

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")
_TRACED_ROWS = 5_000


@dataclass(frozen=True)
class Trainer:
    """The `Train` of one learner. Those that it calls get their own, with the same monitor and a longer `prefix`.

    Its rows have been through the `centerings`, its own and its callers'.
    """

    algo: str
    config: FitConfig
    memory: Memory
    data: Prepared
    monitor: Monitor
    prefix: str = ""
    centerings: tuple[Centering, ...] = ()
    whole: Memory | None = None
    _watched: list[tuple[Policy, Kept]] = field(default_factory=list, init=False)
    _called: list[Policy] = field(default_factory=list, init=False)

    def run(self) -> Fitted:
        learner = LEARNERS[self.algo]
        if learner.needs_held_out and self.held_out is None:
            raise DataError(
                f"--algo {self.algo} needs held-out episodes, and there is none that holds an action for "
                f"{self.memory.irresolution} step(s). Name others with --eval-dataset."
            )
        horizon = self.config.horizon if isinstance(self.config, RegressionConfig) else None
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

    def _centered(self, centering: Centering) -> "Trainer":
        rows = centering(self.memory)
        traced = {name: rows if part is self.memory else centering(part) for name, part in self.data.traced.items()}
        data, whole = replace(self.data, traced=traced), self.whole and centering(self.whole)
        return replace(self, memory=rows, data=data, centerings=(*self.centerings, centering), whole=whole)

    def _checked_fit(self) -> Fitted:
        fitted = LEARNERS[self.algo]._function()(self.config, self.memory, self)
        self._refuse_malformed(fitted)
        fitted = replace(fitted, details=plain_json(fitted.details), learner=fitted.learner or self.algo)
        if self._was_called_for(fitted):
            return fitted
        kept = next((kept for policy, kept in reversed(self._watched) if policy is fitted.policy), None)
        return guarded(self._watch(fitted, CHECKED_ROWS), kept, LEARNERS[self.algo].neural, self.config.guards)

    def _was_called_for(self, fitted: Fitted) -> bool:
        """Whether another learner made the policy, which has then been checked already."""
        return any(policy is fitted.policy for policy in self._called)

    def _watch(self, fitted: Fitted, most_rows: int) -> Watch:
        return Watch(fitted, self.data.traced | {"train": self.memory}, self.config, self.value_offset, most_rows)

    @property
    def value_offset(self) -> float:
        return sum((centering.offset for centering in self.centerings), 0.0)

    @cached_property
    def held_out(self) -> Memory | None:
        if (episodes := self.data.traced.get("held_out")) is None:
            return None
        return held_windows(episodes, self.memory.irresolution, self.config.gamma, self.config.mixed)

    @cached_property
    def behaviour(self) -> Support:
        return self.data.support or overlap_of(self.data.traced["train"], self.config).support

    def progress(self, description: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        return progress_bar(self.prefix + description, total)

    def fit(self, learner: str, memory: Memory, **options: Any) -> Fitted:
        if self.data.feed or (LEARNERS[learner].neural and not LEARNERS[self.algo].neural):
            raise UsageError(f"To call {learner}, the learner {self.algo} must not stream, and be neural if that is.")
        inherited = {each.name: getattr(self.config, each.name) for each in fields(FitConfig)}
        config = learner_config(learner, inherited | options)
        (rows,) = downsampled([memory], windows_for(learner, config, memory.metadata))
        refuse_unsuitable(learner, rows)
        refuse_ignored_masks(learner, self.data.source.memory)  # as logged: `rows` may have masks from support alone
        whole = self.whole if memory is self.memory and rows.irresolution == memory.irresolution else None
        called = replace(self, algo=learner, config=config, memory=rows, whole=whole)
        fitted = replace(called, prefix=f"{self.prefix}{learner}: ").run()
        self._called.append(fitted.policy)
        return fitted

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
        every = getattr(self.config, "trace_every", None) or max(steps // points, 1)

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
