"""Calling a learner, and the `Train` that it is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from action_gap.data.dataset import downsampled
from action_gap.data.memory import Memory
from action_gap.data.support import Support
from action_gap.errors import DataError, UsageError
from action_gap.offline import LEARNERS, refuse_ignored_masks, refuse_unsuitable
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Rows
from action_gap.offline.objective import Objective
from action_gap.options import plain_json
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.runs.alignment import held_windows
from action_gap.training.choices import learner_config
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, windows_for
from action_gap.training.supporting import apply_support

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")


@dataclass(frozen=True)
class Trainer:
    """The `Train` of one learner. Those that it calls get their own, with the same monitor and a longer `prefix`."""

    algo: str
    config: FitConfig
    memory: Memory
    data: Prepared
    monitor: Monitor
    prefix: str = ""

    def run(self) -> Fitted:
        learner = LEARNERS[self.algo]
        if learner.needs_held_out and self.held_out is None:
            raise DataError(
                f"--algo {self.algo} needs held-out episodes, and there is none that holds an action for "
                f"{self.memory.irresolution} step(s). Name others with --eval-dataset."
            )
        fitted = learner._function()(self.config, self.memory, self)
        self._refuse_malformed(fitted)
        fitted = replace(fitted, details=plain_json(fitted.details), learner=fitted.learner or self.algo)
        return apply_support(fitted, self.data)

    @cached_property
    def held_out(self) -> Memory | None:
        if (episodes := self.data.traced.get("held_out")) is None:
            return None
        return held_windows(episodes, self.memory.irresolution, self.config.gamma, self.config.mixed)

    @cached_property
    def behaviour(self) -> Support:
        return self.data.support or Support.fit(self.data.traced["train"], 0.0)

    def progress(self, description: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        return progress_bar(self.prefix + description, total)

    def fit(self, learner: str, memory: Memory, **options: Any) -> Fitted:
        if self.data.feed or (LEARNERS[learner].neural and not LEARNERS[self.algo].neural):
            raise UsageError(f"To call {learner}, the learner {self.algo} must not stream, and be neural if that is.")
        inherited = {field.name: getattr(self.config, field.name) for field in fields(FitConfig)}
        config = learner_config(learner, inherited | options)
        (rows,) = downsampled([memory], windows_for(learner, config, memory.metadata))
        refuse_unsuitable(learner, rows)
        refuse_ignored_masks(learner, self.data.source.memory)  # as logged: `rows` may have masks from support alone
        return Trainer(learner, config, rows, self.data, self.monitor, f"{self.prefix}{learner}: ").run()

    def __call__(
        self,
        phase: str,
        loop: "CompiledLoop",
        steps: int,
        watch: Fitted | None = None,
        rows: Rows | None = None,
        *,
        points: int = 40,
    ) -> None:
        every = getattr(self.config, "trace_every", None) or max(steps // points, 1)
        self.monitor.run_phase(self.prefix + phase, loop, steps, every, watch, rows)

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
