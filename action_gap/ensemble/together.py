"""Members whose updates run as one program on an accelerator, under JAX.

1. Each member's learner runs until it asks for its first updates, and is stopped there.
2. Loops of one kind are stacked and run, and their variables are recorded at each step where a fit looks at them.
3. Each member is fitted as usual, with all its checks, but its first loop replays that recording.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from action_gap.backends import current_backend, device_kind, is_installed
from action_gap.ensemble.jobs import Member, MemberJob, Refusal, fit_member
from action_gap.errors import UsageError
from action_gap.gpus import usable_gpus
from action_gap.options import whole
from action_gap.runs.storage import on_device
from action_gap.training.monitor import Monitor, checked_steps
from action_gap.training.watching import Kept

if TYPE_CHECKING:
    from action_gap.nn.runtime.loop import CompiledLoop
    from action_gap.nn.runtime.with_jax.stacking import Recording

# Their first loop is the whole of a usual fit, and lists its constants.
_LEARNERS = ("fqi", "al", "pal", "munchausen", "dau")
_VARIABLE = "ACTIONGAP_TOGETHER"
_ON_AN_ACCELERATOR = 64
_MOST_BYTES = 4e9


def most_together(jobs: Mapping[str, MemberJob]) -> int:
    """How many of them may be one program. On a CPU it is 1, as a process for each core is quicker."""
    if asked := os.environ.get(_VARIABLE):
        most = whole(1, 1024).check(_VARIABLE, int(asked) if asked.isdecimal() else asked)
    learners = {job.learner for job in jobs.values()}
    if len(learners) != 1 or not learners.issubset(_LEARNERS):
        return 1
    if current_backend() != "jax":
        if asked and most > 1:
            raise UsageError(f"{_VARIABLE} trains members as one program, which needs --backend jax.")
        return 1
    return most if asked else _ON_AN_ACCELERATOR if _is_accelerator(next(iter(jobs.values())).device) else 1


def fit_together(jobs: Mapping[str, MemberJob], packs: bool) -> Iterator[tuple[str, Member | Refusal]]:
    """A member whose loop is like no other's is fitted alone."""
    waiting = dict(jobs)
    while waiting:
        for name, recording in _recorded(waiting).items():
            job = waiting.pop(name)
            yield name, fit_member(job, packs, Monitor if recording is None else _replaying(recording))


def _recorded(jobs: Mapping[str, MemberJob]) -> dict[str, "Recording | None"]:
    """Of the first few jobs, as many as memory holds."""
    recordings: dict[str, Recording | None] = {}
    with on_device(next(iter(jobs.values())).device):
        from action_gap.nn.runtime.with_jax.stacking import recorded_bytes, run_stacked

        kinds, size = defaultdict[Any, dict[str, Any]](dict), 0
        for name, job in jobs.items():
            recordings[name] = None
            if (first := _first_loop(job)) and first.loop.kind is not None:
                kinds[first.loop.kind, first.stops][name] = first.loop.program
                size += recorded_bytes(first.loop.program, len(first.stops))
            if size > _MOST_BYTES:
                break
        for (_, stops), loops in kinds.items():
            if len(loops) > 1:
                recordings |= zip(loops, run_stacked(list(loops.values()), stops), strict=True)
    return recordings


class _FirstLoop(Exception):
    def __init__(self, loop: "CompiledLoop", stops: tuple[int, ...]) -> None:
        self.loop, self.stops = loop, stops


class _Stopping(Monitor):
    def run_phase(self, phase: str, loop: "CompiledLoop", steps: int, every: int, *_: Any, **__: Any) -> Kept:
        raise _FirstLoop(loop, tuple(checked_steps(steps, every, early=True)))


def _first_loop(job: MemberJob) -> _FirstLoop | None:
    """None if the member is refused before that."""
    try:
        fit_member(job, False, _Stopping)
    except _FirstLoop as reached:
        return reached.with_traceback(None)
    return None


def _replaying(recording: "Recording") -> type[Monitor]:
    from action_gap.nn.runtime.with_jax.stacking import Replay

    class Replaying(Monitor):
        def run_phase(self, phase: str, loop: "CompiledLoop", *more: Any, **named: Any) -> Kept:
            if self.progress.phase == 0:
                loop.program = Replay(loop.program, recording)
                self.progress.update_seconds += recording.seconds
            return super().run_phase(phase, loop, *more, **named)

    return Replaying


def _is_accelerator(device: str) -> bool:
    """JAX has no GPU without a plugin."""
    kind = device_kind(device)
    return kind != "CPU" if kind else is_installed("jax_plugins") and bool(usable_gpus())
