"""Running a learner's loops: progress, timing, the trace of errors, checkpoints, and which weights to keep."""

import copy
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from action_gap.backends import current_backend
from action_gap.errors import DivergenceError, with_flags
from action_gap.offline.interface import Fitted, Rows, RunawayError
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.runs.folder import FINAL
from action_gap.runs.workspace import Workspace
from action_gap.training.audience import Audience, Stop, past_the_learner
from action_gap.training.callbacks import Snapshot, asks_to_stop, latest_metrics
from action_gap.training.preparation import Prepared
from action_gap.training.watching import BestWeights, Kept, Outcomes, Watch

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop

T = TypeVar("T")
# A small log can be memorised before the trace has its first row.
_EARLY_CHECKS = (50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 1600)
# A compiled call cannot be interrupted, so each is kept about this short.
_SECONDS_PER_CALL = 0.5
# Weights count as good while their error is within this multiple of the untrained network's.
_GOOD_ERROR = 10


@dataclass
class Progress:
    """With the variables, all that a fit needs to resume. `loss` is summed since the last row.

    `best` holds this phase's best weights so far, and `kept` which step each earlier phase kept.
    """

    phase: int = 0
    step: int = 0
    loss: float = 0.0
    steps: int = 0
    update_seconds: float = 0.0
    rows: list[dict[str, Any]] = field(default_factory=list)
    remembered: list[Any] = field(default_factory=list)
    divergences: dict[str, str] = field(default_factory=dict)
    runaways: list[str] = field(default_factory=list)
    best: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, dict[str, Any]] = field(default_factory=dict)


class Monitor:
    """Runs the phases of one fit. The caller collects the learner's `variables`. With no `space`, nothing is saved.

    To resume, the learner runs again from its start. Each phase that had ended gets its final variables at once.
    Each policy that is fitted from step 0 before an `audience` is an attempt, and they are numbered from 1.
    """

    def __init__(self, data: Prepared, space: Workspace | None, audience: Audience | None = None) -> None:
        self._data, self._space, self.audience = data, space, audience
        self.attempts: list[Policy] = []
        self.stop: Stop | None = None
        self._saved = space.saved if space else None
        self.progress = Progress(**self._saved["progress"]) if self._saved else Progress()
        self.variables: list[Any] = []
        self.device: str | None = None
        self._phases, self._recalled = 0, 0
        self._untrained: dict[str, float] = {}
        self._good: tuple[Watch, list[list[np.ndarray]], int] | None = None

    def run_phase(
        self,
        phase: str,
        loop: "CompiledLoop",
        steps: int,
        every: int,
        watch: Watch | None,
        rows: Rows,
        keeps_best: bool,
        check: Callable[[int], None] | None = None,
    ) -> Kept:
        """`steps` more updates from where the loop stands, with a row of the trace after `every` of them."""
        self._phases, self.device, progress = self._phases + 1, loop.device, self.progress
        start, end, number = loop.step, loop.step + steps, str(self._phases)
        if start == 0:
            self._untrained = _traced_errors(watch)
        if self.audience and watch and (start == 0 or not self.attempts):
            self.attempts.append(watch.policy)
        if self._phases > progress.phase:
            progress.phase, progress.step, progress.loss, progress.best = self._phases, start, 0.0, {}
            if start == 0:
                progress.rows.append({"phase": phase, "step": 0, "loss": None, **self._untrained})
        else:
            self._restore()
            if message := progress.divergences.get(number):
                raise (RunawayError if number in progress.runaways else DivergenceError)(message)
            if self._phases < progress.phase:
                loop.step = end
                return Kept(**progress.kept[number]) if number in progress.kept else Kept(end, end)
        loop.step = progress.step
        best = (
            BestWeights(watch, progress.best) if keeps_best and watch and watch.can_steer and watch.weights() else None
        )
        checks = {start + step for step in checked_steps(steps, every, early=best is not None)}
        showings: set[int] = set()
        if self.audience and watch:
            show = partial(self._show, self.audience, self.audience.as_stored(watch.fitted, self._data, watch.offset))
            showings = {start + step for step in checked_steps(steps, self.audience.every or every, early=False)}
        stops = sorted(checks | showings)
        try:
            with progress_bar("Compiling"):
                loop.run(0)
            with progress_bar(f"Fitting {phase}", end - loop.step) as advance:
                while loop.step < end:
                    first = loop.step - (loop.step - start) % every
                    last = min(first + every, end)
                    stop = stops[bisect_right(stops, loop.step)]
                    advance(self._run(loop, stop, rows))
                    outcomes = cache(watch.outcomes) if watch else None
                    if loop.step == last:
                        self._trace(phase, first, last, watch, outcomes)
                        if check:
                            check(last)
                    if best and outcomes and loop.step in checks:
                        best.consider(stop, outcomes)
                    if watch and loop.step in showings and show(phase, stop, end):
                        self.stop = Stop(stop, watch.fitted)
                        return Kept(stop, stop)
                    if self._space and self._space.is_due():
                        self._save(self._space)
        except DivergenceError as error:  # a learner that tries several others may go on
            progress.divergences[number] = with_flags(error)
            if isinstance(error, RunawayError):
                progress.runaways.append(number)
            raise
        if not best:
            return Kept(end, end)
        kept = best.settle(end)
        progress.kept[number] = asdict(kept)
        return kept

    def _show(self, audience: Audience, policy: Policy, phase: str, step: int, end: int) -> bool:
        """Whether a callback asks to stop. If one raises, the fit can be resumed from this very step."""
        rows = self.progress.rows
        if audience.measure:
            with past_the_learner():
                figures = audience.measure(policy)
            if (rows[-1]["phase"], rows[-1]["step"]) != (phase, step):
                rows.append({"phase": phase, "step": step})
            rows[-1] |= {"attempt": len(self.attempts), **figures}
        first = next(place for place in reversed(range(len(rows))) if rows[place]["step"] == 0 or not place)
        snapshot = Snapshot(step, end, phase, latest_metrics(rows[first:]) | {"step": step}, policy)
        count, is_done = len(self.variables), False
        try:
            with past_the_learner():
                wanted, is_done = asks_to_stop(audience.callbacks, snapshot), True
        finally:
            del self.variables[count:]  # a callback's own networks are no part of a checkpoint
            if self._space and not is_done:
                self._save(self._space)
        return wanted

    def show_result(self, fitted: Fitted, is_chosen: bool) -> None:
        """Measure the finished policy, which may have gone back to earlier weights, or be another learner's.

        Callbacks are shown it only if they have seen no other. Unless it `is_chosen` among learners' results, a policy
        that was never shown is taken to be made of the last attempt.
        """
        assert self.audience is not None
        policy, step = self.audience.as_stored(fitted, self._data), fitted.details.get("kept_step", 0)
        own = [number for number, each in enumerate(self.attempts, 1) if each is fitted.policy]
        row = {"phase": FINAL, "step": step, "attempt": own[-1] if own else 0 if is_chosen else len(self.attempts)}
        if self.audience.measure:
            self.progress.rows.append(row := row | self.audience.measure(policy))
        if not self.attempts:
            asks_to_stop(self.audience.callbacks, Snapshot(step, step, FINAL, row, policy))

    def remember(self, compute: Callable[[], T]) -> T:
        if self._recalled == len(self.progress.remembered):
            self.progress.remembered.append(compute())
        self._recalled += 1
        return copy.deepcopy(self.progress.remembered[self._recalled - 1])  # which the learner may go on to change

    def _trace(self, phase: str, first: int, last: int, watch: Watch | None, outcomes: Outcomes | None) -> None:
        errors, progress = _traced_errors(watch, outcomes), self.progress
        progress.rows.append({"phase": phase, "step": last, "loss": progress.loss / (last - first), **errors})
        progress.loss = 0.0
        if watch:
            # Values that overflow leave no error to compare, which is not the same as a small one.
            self._check(watch, last, errors.get("train_l1", np.inf), self._untrained.get("train_l1", np.inf))

    def last_good(self) -> tuple[Fitted, int] | None:
        """The watched policy, put back to its last good weights, and their step."""
        if self._good is None:
            return None
        watch, weights, step = self._good
        watch.set_weights(weights)
        watch.policy._raise_values(watch.offset)
        return watch.fitted, step

    def _run(self, loop: "CompiledLoop", last: int, rows: Rows) -> int:
        """One compiled call. Any wait for a streamed shard counts as time spent on updates."""
        progress, start = self.progress, time.perf_counter()
        if feed := self._data.feed:
            last = min(last, feed.serve(loop, rows))
        count = min(max(int(_SECONDS_PER_CALL / loop.seconds_an_update), 1), last - loop.step)
        progress.update_seconds += time.perf_counter() - start
        progress.loss += count * loop.run(count)
        progress.step, progress.steps = loop.step, progress.steps + count
        progress.update_seconds += count * loop.seconds_an_update
        self.device = loop.device
        return count

    def _save(self, space: Workspace) -> None:
        from action_gap.nn.runtime.variables import values_of

        space.save(
            {"progress": asdict(self.progress), "variables": values_of(self.variables), "backend": current_backend()}
        )

    def _restore(self) -> None:
        from action_gap.nn.runtime.variables import restore

        assert self._saved is not None
        restore(self.variables, self._saved["variables"], more_to_come=True)

    def _check(self, watch: Watch, step: int, error: float, untrained_error: float) -> None:
        weights = watch.weights()
        if not all(np.isfinite(array).all() for arrays in weights for array in arrays):
            raise DivergenceError(f"Training diverged: the weights were not finite by step {step:,}. Lower --lr.")
        if error <= _GOOD_ERROR * untrained_error:
            self._good = watch, weights, step


def checked_steps(steps: int, every: int, early: bool) -> list[int]:
    """The only steps of a phase at which its variables are looked at, but for checkpoints."""
    first_few = [step for step in _EARLY_CHECKS if step < min(2 * every, steps)] if early else []
    return sorted({*first_few, *range(every, steps, every), steps})


def _traced_errors(watch: Watch | None, outcomes: Outcomes | None = None) -> dict[str, float]:
    return watch.errors(outcomes) if watch and watch.fitted.objective else {}
