"""The program behind a `CompiledLoop`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.quick_dense import quick_gradients
from action_gap.nn.runtime.with_jax.compiling import jit_for
from action_gap.nn.runtime.with_jax.devices import device_holding, placed_on
from action_gap.nn.runtime.with_jax.randomness import integers
from action_gap.nn.runtime.with_jax.state import Stateful, store, stored
from action_gap.nn.runtime.with_jax.templates import Template


class Loop:
    """Batches come from the first `rows` of `data`. Whether it `shares` or not, the cache finds an earlier twin."""

    def __init__(
        self, update: Callable[[Any], Tensor], data: Any, rows: int, batch_size: int, seed: int, shares: bool
    ) -> None:
        self.data, self.rows, self.batch_size, self.seed = jax.device_put(data, may_alias=False), rows, batch_size, seed
        self.device = device_holding(self.data[0])
        batch = jax.tree.map(lambda part: jax.ShapeDtypeStruct((batch_size, *part.shape[1:]), part.dtype), data)
        self.update = _, assigns, reads = Stateful.of(update, batch)
        with quick_gradients(self.device):
            self.template = one_update = Template(self.update.pure, stored(assigns), stored(reads), batch)

        # The seed and the data are arguments, as XLA would copy captured constants into the program.
        def run(assigned: list[Tensor], read: list[Tensor], data: Any, numbers: Tensor) -> Any:
            rows, seed, start, updates = numbers

            def add_update(done: Tensor, carried: Any) -> Any:
                values, loss = one_update(
                    one_update.constants, carried[0], read, draw_batch(data, rows, batch_size, seed, start + done)
                )
                return values, carried[1] + loss

            return jax.lax.fori_loop(0, updates, add_update, (assigned, np.float32(0)))

        self._run = jit_for(self.device, run)

    @property
    def kind(self) -> Any:
        """Loops of one kind can run in a `Stack`."""
        return self.device, self.template.key

    def load(self, data: Any) -> None:
        with placed_on(self.device):
            self.data = jax.device_put(data, may_alias=False)

    def run(self, start: int, updates: int) -> float:
        """The sum of the losses."""
        _, assigns, reads = self.update
        with placed_on(self.device):
            numbers = np.array([self.rows, self.seed, start, updates], np.int32)
            values, total = self._run(stored(assigns), stored(reads), self.data, numbers)
        self.device, found = device_holding(total), float(total)
        store(assigns, values)
        return found

    def update_eagerly(self, step: int) -> Tensor:
        with placed_on(self.device):
            return self.update.function(draw_batch(self.data, self.rows, self.batch_size, self.seed, step))


def draw_batch(data: Any, rows: Tensor, size: int, seed: Tensor, step: Tensor) -> Any:
    drawn = integers([size], jnp.array([seed, step], jnp.int32), rows)
    return jax.tree.map(lambda column: jnp.take(column, drawn, axis=0, mode="clip"), data)
