"""Several fits at once, whose loops run as one vectorised program wherever they are of one kind.

A learner is written for one fit. So each fit has a thread, and the threads take turns: one runs until it asks its loop
for updates, and then the next. Once all are waiting, their updates are made together. Only JAX can do that.
"""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeVar

from keras.src.backend.common import global_state

from action_gap.nn.runtime.active import backend

T = TypeVar("T")
# Keras keeps these for each thread.
_KERAS_SETTINGS = ("custom_objects_scope_dict", "safe_mode_saving")
_own_fit: ContextVar["_Fit | None"] = ContextVar("lockstep", default=None)


def is_on() -> bool:
    return _own_fit.get() is not None


def run_with_others(loop: Any, start: int, updates: int) -> tuple[float, float, int]:
    """The sum of the losses, the seconds that the updates took, and how many loops took them together."""
    fit = _own_fit.get()
    assert fit is not None
    request = fit.request = _Request(loop, start, updates)
    fit.pause()
    return request.total, request.seconds, request.company


def in_lockstep(jobs: Sequence[Callable[[], T]]) -> Generator[tuple[int, "Future[T]"], None, None]:
    """Yield each job's place and outcome as it ends. Each opens its own device's scope, and may catch its warnings."""
    fits, stacks = dict(enumerate(map(_Fit, jobs))), list[Any]()
    try:
        while fits:
            for place, fit in list(fits.items()):
                if fit.request is None:
                    fit.take_turn()
                if fit.outcome.done():
                    yield place, fits.pop(place).outcome
            kinds = defaultdict(list)
            for fit in fits.values():
                assert fit.request is not None
                kinds[fit.request.loop.kind].append(fit)
            stacks = [stack for alike in kinds.values() if (stack := _serve(alike, stacks))]
    finally:
        for fit in fits.values():
            fit.stop()


@dataclass
class _Request:
    loop: Any
    step: int
    left: int
    total: float = 0.0
    seconds: float = 0.0
    company: int = 1


def _serve(fits: list["_Fit"], stacks: list[Any]) -> Any:
    """Run until one has all that it asked for. A stack outlives those that leave it, as another would compile anew."""
    requests = {fit.request.loop: fit.request for fit in fits if fit.request}
    stack = next((stack for stack in stacks if requests.keys() <= set(stack.loops)), None)
    updates, starts = min(each.left for each in requests.values()), {key: each.step for key, each in requests.items()}
    try:
        stack = stack or (backend.Stack(list(requests)) if len(requests) > 1 else None)
        started = perf_counter()
        totals = stack.run(starts, updates) if stack else {loop: loop.run(starts[loop], updates) for loop in starts}
    except Exception as error:  # such as a lack of memory, which each fit then reports as its own
        for fit in fits:
            fit.request, fit.interruption = None, error
        return None
    seconds = perf_counter() - started
    for fit, request in zip(fits, requests.values(), strict=True):
        request.step, request.left, request.company = request.step + updates, request.left - updates, len(fits)
        request.total, request.seconds = request.total + totals[request.loop], request.seconds + seconds
        if not request.left:
            fit.request = None
    return stack


class _Fit:
    def __init__(self, job: Callable[[], Any]) -> None:
        self.outcome: Future = Future()
        self.request: _Request | None = None
        self.interruption: BaseException | None = None
        self._thread = threading.Thread(target=self._work, args=(job,), daemon=True)
        self._may_run, self._has_paused = threading.Semaphore(0), threading.Event()
        self._warning_state = _warning_state()
        self._settings = {name: global_state.get_global_attribute(name) for name in _KERAS_SETTINGS}

    def take_turn(self) -> None:
        outside = _warning_state(self._warning_state)
        self._has_paused.clear()
        self._may_run.release() if self._thread.ident else self._thread.start()
        try:
            self._has_paused.wait()
        except BaseException:  # Ctrl-C, which reaches only this thread
            self.interruption = KeyboardInterrupt()
            self._has_paused.wait()
            raise
        finally:
            self._warning_state = _warning_state(outside)

    def pause(self) -> None:
        self._has_paused.set()
        self._may_run.acquire()
        if (error := self.interruption) is not None:
            self.interruption = None
            raise error

    def stop(self) -> None:
        """As Ctrl-C would, so that it keeps its checkpoint and gives up its locks."""
        while self._thread.ident and not self.outcome.done():
            self.interruption = KeyboardInterrupt()
            self.take_turn()

    def _work(self, job: Callable[[], Any]) -> None:
        _own_fit.set(self)
        for name, value in self._settings.items():
            if value is not None:
                global_state.set_global_attribute(name, value)
        try:
            self.outcome.set_result(job())
        except BaseException as error:
            self.outcome.set_exception(error)
        finally:
            self._has_paused.set()


def _warning_state(new: dict[str, Any] | None = None) -> dict[str, Any]:
    """What `catch_warnings` replaces, which belongs to the process. Each fit has its own while it runs."""
    old = {name: getattr(warnings, name) for name in ("filters", "showwarning", "_showwarnmsg_impl")}
    vars(warnings).update(new or {})
    return old
