"""Several loops of one kind as one vectorised program. No number passes from one loop to another."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.with_jax.compiling import jit_for
from action_gap.nn.runtime.with_jax.devices import device_holding, placed_on
from action_gap.nn.runtime.with_jax.loop import Loop, draw_batch
from action_gap.nn.runtime.with_jax.state import store, stored


class Stack:
    """Between calls, each loop's variables hold its own values, so its fit can read and change them as usual."""

    def __init__(self, loops: Sequence[Loop]) -> None:
        self.loops, first = list(loops), loops[0]
        self._sources: list[Any] = []
        template, size = first.template, first.batch_size
        # Constants that all share stay in the program, where XLA can fold them. The rest, such as rates, are stacked.
        columns = [np.stack(each) for each in zip(*(loop.template.constants for loop in loops), strict=True)]
        varying = {place: each for place, each in enumerate(columns) if len({part.tobytes() for part in each}) > 1}
        with placed_on(first.device):
            self._constants = jax.device_put(varying)

        def one_update(assigned: list[Tensor], fixed: Any, done: Tensor) -> Any:
            own, read, data, (rows, seed, start) = fixed
            constants = [own.get(place, usual) for place, usual in enumerate(template.constants)]
            return template(constants, assigned, read, draw_batch(data, rows, size, seed, start + done))

        def run(assigned: list[Tensor], fixed: Any, updates: Tensor) -> Any:
            def add_update(done: Tensor, carried: Any) -> Any:
                values, losses = jax.vmap(one_update, (0, 0, None))(carried[0], fixed, done)
                return values, carried[1] + losses

            return jax.lax.fori_loop(0, updates, add_update, (assigned, jnp.zeros(len(loops), jnp.float32)))

        self._run = jit_for(first.device, run)

    def run(self, starts: Mapping[Loop, int], updates: int) -> dict[Loop, float]:
        """The sum of the losses of each loop in `starts`. The others are carried along, and left as they were."""
        loops = self.loops
        numbers = np.array([[loop.rows, loop.seed, starts.get(loop, 0)] for loop in loops], np.int32)
        with placed_on(loops[0].device):
            assigned = [_stacked(*each) for each in zip(*(stored(loop.update.assigns) for loop in loops), strict=True)]
            read = [_stacked(*each) for each in zip(*(stored(loop.update.reads) for loop in loops), strict=True)]
            values, totals = self._run(assigned, (self._constants, read, self._data(), numbers), np.int32(updates))
            device, sums, apart = device_holding(totals), np.asarray(totals).tolist(), list(map(_unstacked, values))
        for place, loop in enumerate(loops):
            if loop in starts:
                loop.device = device
                store(loop.update.assigns, (parts[place] for parts in apart))
        return {loop: total for loop, total in zip(loops, sums, strict=True) if loop in starts}

    def _data(self) -> Any:
        """Padded to the longest. It is stacked again only after a loop has loaded other rows."""
        sources = [loop.data for loop in self.loops]
        if list(map(id, sources)) != list(map(id, self._sources)):
            self._sources, self._stacked_data = sources, jax.tree.map(_padded_and_stacked, *sources)
        return self._stacked_data


@jax.jit
def _stacked(*parts: Tensor) -> Tensor:
    return jnp.stack(parts)


@jax.jit
def _unstacked(whole: Tensor) -> list[Tensor]:
    return list(whole)


def _padded_and_stacked(*columns: Tensor) -> Tensor:
    whole = np.zeros((len(columns), max(map(len, columns)), *columns[0].shape[1:]), columns[0].dtype)
    for place, column in zip(whole, columns, strict=True):
        place[: len(column)] = column
    return jax.device_put(whole)
