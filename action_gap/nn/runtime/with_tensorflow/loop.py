"""The program behind a `CompiledLoop`."""

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.with_tensorflow.devices import device_holding
from action_gap.nn.runtime.with_tensorflow.randomness import integers
from action_gap.nn.runtime.with_tensorflow.reusing import reused


class Loop:
    """`data` is columns, of whose first `rows` the batches are drawn, and frames, which each update is given whole.

    `reuse` has the key and the variables that `reused` takes.
    """

    def __init__(
        self,
        update: Callable[[Any, Any], Tensor],
        data: Any,
        rows: int,
        batch_size: int,
        seed: int,
        reuse: tuple[Hashable, list[Any]] | None,
    ) -> None:
        self._data, self._rows, self._seed = _on_device(data), rows, seed
        self.device = device_holding(self._data[0][0])

        def one_update(data: Any, rows: Tensor, seed: Tensor, step: Tensor) -> Tensor:
            drawn = integers([batch_size], tf.stack([seed, step]), rows)
            return update(tf.nest.map_structure(lambda column: tf.gather(column, drawn), data[0]), data[1])

        # The seed and the data are arguments, as XLA would copy captured constants into the program.
        def run(data: Any, rows: Tensor, seed: Tensor, start: Tensor, stop: Tensor) -> Tensor:
            return tf.while_loop(
                lambda step, total: step < stop,
                lambda step, total: (step + 1, total + one_update(data, rows, seed, step)),
                (start, tf.zeros([])),
            )[1]

        def trace() -> Any:
            compiled, scalar = tf.function(run, jit_compile=True, autograph=False), tf.TensorSpec([], tf.int32)
            frames = tuple(tf.TensorSpec([None, part.shape[1]], part.dtype) for part in self._data[1])  # shards differ
            return compiled.get_concrete_function((self._data[0], frames), *[scalar] * 4)

        self._one_update = one_update
        self._run = reused(trace, (self.device, reuse[0]), reuse[1]) if reuse else trace()

    def load(self, data: Any) -> None:
        with tf.device(self.device):
            self._data = _on_device(data)

    def run(self, start: int, updates: int) -> float:
        """The sum of the losses."""
        with tf.device(self.device):
            scalars = self._rows, self._seed, start, start + updates
            total = self._run(self._data, *(tf.constant(value, tf.int32) for value in scalars))
        self.device = device_holding(total)
        return float(total)

    def update_eagerly(self, step: int) -> Tensor:
        with tf.device(self.device):
            return self._one_update(self._data, self._rows, self._seed, step)


def _on_device(data: Any) -> Any:
    return tf.nest.map_structure(tf.identity, data)  # a constant would stay on the host
