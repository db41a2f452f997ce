"""The program behind a `CompiledLoop`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.with_jax.devices import device_holding, placed_on
from action_gap.nn.runtime.with_jax.randomness import integers
from action_gap.nn.runtime.with_jax.state import current
from action_gap.nn.runtime.with_jax.variables import collected_update


class Loop:
    """`data` is columns, of whose first `rows` the batches are drawn, and frames, which each update is given whole.

    It needs no `reuse`, as JAX's cache finds an equal program.
    """

    def __init__(
        self, update: Callable[[Any, Any], Tensor], data: Any, rows: int, batch_size: int, seed: int, reuse: object
    ) -> None:
        self.data, self.rows, self.batch_size, self.seed = jax.device_put(data, may_alias=False), rows, batch_size, seed
        self.device = device_holding(self.data[0][0])
        batch = jax.tree.map(lambda part: jax.ShapeDtypeStruct((batch_size, *part.shape[1:]), part.dtype), data[0])
        frames = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), data[1])
        self.update = collected_update(lambda given: update(*given), (batch, frames))
        self._run = jax.jit(self.pure_run)

    def pure_run(
        self, assigned: list[Tensor], read: list[Tensor], data: Any, rows: Tensor, seed: Tensor, steps: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """The assigned variables' values after the `steps` (start, stop), and the sum of the losses.

        The seed and the data are arguments, as XLA would copy captured constants into the program.
        """

        def add_update(step: Tensor, carried: Any) -> Any:
            values, loss = self.update.pure(carried[0], read, self._batch(data, rows, seed, step))
            return values, carried[1] + loss

        return jax.lax.fori_loop(steps[0], steps[1], add_update, (assigned, np.float32(0)))

    def load(self, data: Any) -> None:
        with placed_on(self.device):
            self.data = jax.device_put(data, may_alias=False)

    def run(self, start: int, updates: int) -> float:
        """The sum of the losses."""
        _, assigns, reads = self.update
        with placed_on(self.device):
            steps = np.array([start, start + updates], np.int32)
            values, total = self._run(current(assigns), current(reads), self.data, self.rows, self.seed, steps)
        self.device, found = device_holding(total), float(total)
        assign_each(assigns, values)
        return found

    def update_eagerly(self, step: int) -> Tensor:
        with placed_on(self.device):
            return self.update.function(self._batch(self.data, self.rows, self.seed, step))

    def _batch(self, data: Any, rows: Tensor, seed: Tensor, step: Tensor) -> Any:
        drawn = integers([self.batch_size], jnp.array([seed, step], jnp.int32), rows)
        return jax.tree.map(lambda column: jnp.take(column, drawn, axis=0, mode="clip"), data[0]), data[1]
