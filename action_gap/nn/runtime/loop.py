"""The one training loop: the data stays on the device, and many updates run in each XLA-compiled call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.errors import DataError, DivergenceError
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.devices import short_name
from action_gap.nn.runtime.gradients import quick_gradients
from action_gap.nn.runtime.sharing import padded_length, shared


class CompiledLoop:
    """Runs `update(batch)`, which returns a loss, on batches drawn with replacement from `data`.

    `data` is a tuple, named or not, of arrays with equal lengths. It goes to the device whose scope is open.
    A batch depends only on the seed and the step, so grouping steps into calls differently changes nothing.
    Optimizers must be built beforehand, since XLA cannot create variables.
    """

    def __init__(self, update: Callable[[Any], Tensor], data: Any, batch_size: int, seed: int) -> None:
        self.rows = len(data[0])
        self.batch_size = batch_size
        if self.rows == 0:
            raise DataError("No row can be learned from: each lacks its next observation or the rewards it needs.")
        self.step = 0
        self._data = tf.nest.map_structure(lambda column: _on_device(_padded(column)), data)
        self.device = short_name(self._data[0].device)

        def one_update(data: Any, rows: Tensor, seed: Tensor, step: Tensor) -> Tensor:
            drawn = tf.random.stateless_uniform([batch_size], tf.stack([seed, step]), 0, rows, tf.int32)
            return update(tf.nest.map_structure(lambda column: tf.gather(column, drawn), data))

        def run(data: Any, rows: Tensor, seed: Tensor, start: Tensor, stop: Tensor) -> Tensor:
            return tf.while_loop(
                lambda step, total: step < stop,
                lambda step, total: (step + 1, total + one_update(data, rows, seed, step)),
                (start, tf.zeros([])),
            )[1]

        self._one_update = one_update
        # The seed and the data are arguments, as XLA would copy captured constants into the program.
        self._seed = np.random.SeedSequence(seed).generate_state(1).view(np.int32)[0]
        compiled, scalar = tf.function(run, jit_compile=True, autograph=False), tf.TensorSpec([], tf.int32)
        with quick_gradients(self.device):
            self._run = shared(compiled.get_concrete_function(self._data, *[scalar] * 4))

    def load(self, data: Any) -> None:
        """Put other rows, as many as before, in place of the data."""
        with tf.device(self.device):
            self._data = tf.nest.map_structure(_on_device, data)

    def run(self, updates: int) -> float:
        """Take `updates` steps and return their mean loss. Zero steps only compiles."""
        with tf.device(self.device):
            scalars = self.rows, self._seed, self.step, self.step + updates
            total = self._run(self._data, *(tf.constant(value, tf.int32) for value in scalars))
        self.device = short_name(total.device)
        self.step += updates
        if not math.isfinite(total):  # XLA drops assertions, so the check is here
            raise DivergenceError(f"Training diverged: the loss was not finite by step {self.step:,}. Lower --lr.")
        return float(total) / max(updates, 1)

    def run_eagerly(self, updates: int) -> float:
        """The same update with no graph, for a debugger or a benchmark. Its batches differ from the compiled ones."""
        with tf.device(self.device):
            losses = [self._one_update(self._data, self.rows, self._seed, self.step + n) for n in range(updates)]
        self.step += updates
        return float(np.mean(losses))


def _padded(column: np.ndarray) -> np.ndarray:
    added = padded_length(len(column)) - len(column)
    return np.pad(column, [(0, added), *[(0, 0)] * (column.ndim - 1)]) if added else column


def _on_device(array: np.ndarray) -> Tensor:
    dtype = {"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind]
    return tf.identity(np.ascontiguousarray(array, dtype))  # a constant would stay on the host
