"""Several loops as one program, in which every variable has a leading axis. No number passes between them."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.with_jax.devices import device_holding, placed_on
from action_gap.nn.runtime.with_jax.loop import Loop
from action_gap.nn.runtime.with_jax.state import current


class Recording(NamedTuple):
    """What one loop did. `stops` has, by step, its assigned variables' values and its losses' sum since the last."""

    stops: dict[int, tuple[list[np.ndarray], float]]
    device: str
    seconds: float


def run_stacked(loops: Sequence[Loop], stops: Sequence[int]) -> list[Recording]:
    """The first loop's update serves all, from step 0. Their own variables stay as they are, and share the seconds."""
    first = loops[0]
    run = jax.jit(jax.vmap(first.pure_run, (0, 0, 0, 0, 0, None)))
    with placed_on(first.device):
        own = [
            (*map(current, (loop.update.assigns, loop.update.reads)), loop.data, loop.rows, loop.seed) for loop in loops
        ]
        assigned, *fixed = jax.device_put(jax.tree.map(lambda *parts: np.stack(parts), *own))
        device = device_holding(run(assigned, *fixed, np.zeros(2, np.int32))[1])  # it only compiles
        started, reached = time.perf_counter(), dict[int, Any]()
        for start, stop in zip([0, *stops], stops, strict=False):
            assigned, totals = run(assigned, *fixed, np.array([start, stop], np.int32))
            reached[stop] = jax.device_get((assigned, totals))
    seconds = (time.perf_counter() - started) / len(loops)
    return [
        Recording(
            {
                step: ([each[place] for each in values], float(totals[place]))
                for step, (values, totals) in reached.items()
            },
            device,
            seconds,
        )
        for place in range(len(loops))
    ]


def recorded_bytes(loop: Loop, stops: int) -> int:
    """What a loop adds to the memory of a stack: its rows, and its variables at each stop."""
    rows = sum(part.nbytes for part in jax.tree.leaves(loop.data))
    return rows + stops * sum(part.nbytes for part in current(loop.update.assigns))


class Replay:
    """Stands in for a `loop` that was made just as the recorded one was. Its variables are right only at the stops."""

    def __init__(self, loop: Loop, recording: Recording) -> None:
        self._variables, self._stops, self.device = loop.update.assigns, recording.stops, recording.device

    def run(self, start: int, updates: int) -> float:
        if not updates or start + updates not in self._stops:
            return 0.0
        values, total = self._stops[start + updates]
        with placed_on(self.device):
            assign_each(self._variables, values)
        return total
