"""Progress on standard error. It shows only on a terminal or in a notebook, and vanishes when done."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing import parent_process
from typing import Any, TypeVar

from action_gap.notebooks import in_notebook, live_output

T = TypeVar("T")

# Shorter steps would only flicker.
_UNSEEN_SECONDS = 0.5


@dataclass(eq=False)
class Step:
    """`done` of its `total` were finished by the time `advanced`."""

    description: str
    total: int | None
    started: float = field(default_factory=time.monotonic)
    done: int = 0
    advanced: float = 0.0

    def advance(self, count: int) -> None:
        self.advanced, self.done = time.monotonic(), self.done + count

    def timing(self, now: float) -> str:
        """The time left counts down between advances, which may be minutes apart."""
        spent = f"{_clock(now - self.started)} so far"
        if not (self.total and self.done):
            return f"{self.done:,}, {spent}" if self.done else spent
        left = self.started + (self.advanced - self.started) * self.total / self.done - now
        return f"{min(self.done / self.total, 1):.0%}, " + (f"{_clock(left + 1)} left" if left > 0 else spent)


_steps: list[Step] = []


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by a count. With no `total` there is only a clock.

    It also serves as a decorator. A worker shows nothing, as it would draw over its parent.
    """
    if not _steps and (parent_process() or not (sys.stderr.isatty() or in_notebook())):
        yield lambda count: None
        return
    step, is_outermost = Step(description, total), not _steps
    with _display() if is_outermost else nullcontext():
        _steps.append(step)
        try:
            yield step.advance
        finally:
            _steps[:] = [] if is_outermost else [each for each in _steps if each is not step]


def tracked(
    items: Iterable[T], description: str, total: int | None, size: Callable[[T], int] = lambda item: 1
) -> Iterator[T]:
    """The items, with a bar that each advances by its `size`.

    It shows only inside a `progress_bar`, which can end the display even if the items are never finished.
    """

    def counting() -> Iterator[T]:
        with progress_bar(description, total) as advance:
            for item in items:
                yield item
                advance(size(item))
                del item  # it may be large, and the next is about to be read

    return counting() if _steps else iter(items)


def _display() -> AbstractContextManager[Any]:
    if in_notebook():
        return live_output(lambda: [f"{step.description}: {step.timing(time.monotonic())}" for step in _shown()])
    from rich.console import Console
    from rich.live import Live

    # What is printed meanwhile goes above the bars, unchanged.
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    return Live(console=console, get_renderable=_bars, transient=True, redirect_stdout=sys.stdout.isatty())


def _shown() -> list[Step]:
    """The innermost step, and each that is counted around it."""
    seen = [step for step in tuple(_steps) if time.monotonic() - step.started > _UNSEEN_SECONDS]
    return [step for step in seen if step.total or step is seen[-1]]


def _bars() -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    now, seen = time.monotonic(), _shown()
    lines = Table.grid(Column(no_wrap=True, max_width=36), Column(), Column(no_wrap=True), padding=(0, 1))
    for step in seen:
        name = Text("".join(filter(str.isprintable, step.description)))
        lines.add_row(name, ProgressBar(step.total, step.done, width=20), step.timing(now))
    return lines if seen else ""


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds))).removeprefix("0:")
