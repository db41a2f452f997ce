"""Running a learner's loops: progress, timing, the trace of errors, checkpoints and the last good weights."""

import copy
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DivergenceError
from action_gap.metrics import l1_l2
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Rows
from action_gap.progress import progress_bar
from action_gap.runs.alignment import held_windows
from action_gap.runs.workspace import Workspace
from action_gap.training.preparation import Prepared

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")
_Samples = dict[str, tuple[Memory, np.ndarray]]
_TRACED_ROWS = 5_000
# A compiled call cannot be interrupted, so each is kept about this short.
_SECONDS_PER_CALL = 0.5
# Weights count as good while their error is within this multiple of the untrained network's.
_GOOD_ERROR = 10


@dataclass
class Progress:
    """With the variables, all that a fit needs to resume. `loss` is summed since the last row."""

    phase: int = 0
    step: int = 0
    loss: float = 0.0
    steps: int = 0
    update_seconds: float = 0.0
    rows: list[dict[str, Any]] = field(default_factory=list)
    remembered: list[Any] = field(default_factory=list)
    divergences: dict[str, str] = field(default_factory=dict)


class Monitor:
    """Runs the phases of one fit. The caller collects the learner's `variables`. With no `space`, nothing is saved.

    To resume, the learner runs again from its start. Each phase that had ended gets its final variables at once.
    """

    def __init__(self, data: Prepared, config: FitConfig, space: Workspace | None) -> None:
        self._data, self._config, self._space = data, config, space
        self._saved = space.saved if space else None
        self.progress = Progress(**self._saved["progress"]) if self._saved else Progress()
        self.variables: list[Any] = []
        self.device: str | None = None
        self._phases, self._recalled, self._per_call = 0, 0, 1
        self._untrained: dict[str, float] = {}
        self._good: tuple[Fitted, list[np.ndarray], int] | None = None

    def run_phase(
        self, phase: str, loop: "CompiledLoop", steps: int, every: int, watch: Fitted | None, rows: Rows | None
    ) -> None:
        """`steps` more updates from where the loop stands, with a row of the trace after `every` of them."""
        self._phases, self.device, progress = self._phases + 1, loop.device, self.progress
        start, samples = loop.step, self._samples(watch)
        if start == 0:
            self._untrained, self._per_call = _errors(watch, samples), 1
        if self._phases > progress.phase:
            progress.phase, progress.step, progress.loss = self._phases, start, 0.0
            if start == 0:
                progress.rows.append({"phase": phase, "step": 0, "loss": None, **self._untrained})
        else:
            self._restore()
            if message := progress.divergences.get(str(self._phases)):
                raise DivergenceError(message)
            if self._phases < progress.phase:
                loop.step += steps
                return
        loop.step = progress.step
        try:
            loop.run(0)
            with progress_bar(f"Fitting {phase}", start + steps - loop.step) as advance:
                while loop.step < start + steps:
                    first = loop.step - (loop.step - start) % every
                    last = min(first + every, start + steps)
                    advance(self._run(loop, last, rows))
                    if loop.step == last:
                        self._trace(phase, first, last, watch, samples)
                    if self._space and self._space.is_due():
                        self._save(self._space)
        except DivergenceError as error:  # a learner that tries several others may go on
            progress.divergences[str(self._phases)] = str(error)
            raise

    def remember(self, compute: Callable[[], T]) -> T:
        if self._recalled == len(self.progress.remembered):
            self.progress.remembered.append(compute())
        self._recalled += 1
        return copy.deepcopy(self.progress.remembered[self._recalled - 1])  # which the learner may go on to change

    def _trace(self, phase: str, first: int, last: int, watch: Fitted | None, samples: _Samples) -> None:
        errors, progress = _errors(watch, samples), self.progress
        progress.rows.append({"phase": phase, "step": last, "loss": progress.loss / (last - first), **errors})
        progress.loss = 0.0
        if watch:
            # Values that overflow leave no error to compare, which is not the same as a small one.
            self._check(watch, last, errors.get("train_l1", np.inf), self._untrained.get("train_l1", np.inf))

    def last_good(self) -> tuple[Fitted, int] | None:
        """The watched policy, put back to its last good weights, and their step."""
        if self._good is None:
            return None
        fitted, weights, step = self._good
        _model(fitted).set_weights(weights)
        return fitted, step

    def _run(self, loop: "CompiledLoop", last: int, rows: Rows | None) -> int:
        """One compiled call. Any wait for a streamed shard counts as time spent on updates."""
        progress, start = self.progress, time.perf_counter()
        if feed := self._data.feed:
            last = min(last, feed.serve(loop, rows or (lambda episodes: episodes.transitions(self._config.gamma))))
        count, called = min(self._per_call, last - loop.step), time.perf_counter()
        progress.loss += count * loop.run(count)
        end = time.perf_counter()
        progress.step, progress.steps = loop.step, progress.steps + count
        progress.update_seconds += end - start
        self._per_call, self.device = max(int(_SECONDS_PER_CALL * count / (end - called)), 1), loop.device
        return count

    def _save(self, space: Workspace) -> None:
        from action_gap.nn.runtime.variables import values_of

        space.save({"progress": asdict(self.progress), "variables": values_of(self.variables)})

    def _restore(self) -> None:
        from action_gap.nn.runtime.variables import restore

        assert self._saved is not None
        restore(self.variables, self._saved["variables"], more_to_come=True)

    def _check(self, watch: Fitted, step: int, error: float, untrained_error: float) -> None:
        weights = _model(watch).get_weights()
        if not all(np.isfinite(array).all() for array in weights):
            raise DivergenceError(f"Training diverged: the weights were not finite by step {step:,}. Lower --lr.")
        if error <= _GOOD_ERROR * untrained_error:
            self._good = watch, weights, step

    def _samples(self, watch: Fitted | None) -> _Samples:
        if watch is None or watch.objective is None:
            return {}
        samples = {}
        for name, memory in self._data.traced.items():
            if windows := held_windows(memory, watch.policy.irresolution, watch.objective.gamma, self._config.mixed):
                rows = np.random.default_rng(0).choice(len(windows), min(len(windows), _TRACED_ROWS), replace=False)
                samples[name] = windows, rows
        return samples


def _model(fitted: Fitted) -> Any:
    return fitted.policy.model  # type: ignore[attr-defined]


def _errors(watch: Any, samples: _Samples) -> dict[str, float]:
    errors: dict[str, float] = {}
    for name, (memory, rows) in samples.items():
        with np.errstate(invalid="ignore"):
            residuals = np.subtract(*watch.objective.predictions_and_targets(watch.policy, memory, rows))
        if len(residuals := residuals[~np.isnan(residuals)]):
            (l1, l2), scale = l1_l2(residuals), watch.objective.scale
            errors |= {f"{name}_l1": l1, f"{name}_l2": l2}
            errors |= {f"{name}_l1_scaled": l1 * scale, f"{name}_l2_scaled": l2 * scale**2}
    return errors
