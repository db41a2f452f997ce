"""Random numbers inside a compiled update."""

from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.active import backend
from action_gap.nn.runtime.variables import COUNTER


class RandomStream:
    """Each draw depends only on the seed and on how many draws came before it. Make it before the update is traced."""

    def __init__(self, seed: int) -> None:
        start = np.array([np.random.SeedSequence(seed).generate_state(1)[0], 0]).astype(COUNTER)
        self._state = keras.Variable(start, dtype=COUNTER, trainable=False, name="random_stream")

    def normal(self, shape: Any) -> Tensor:
        return backend.normal(shape, self._next_key())

    def uniform(self, shape: Any) -> Tensor:
        """From 0 up to, but not including, 1."""
        return backend.uniform(shape, self._next_key())

    def integers(self, shape: Any, stop: Any) -> Tensor:
        """int32, from 0 up to, but not including, `stop`. `shape` may be a plain count."""
        return backend.integers([shape] if isinstance(shape, int) else shape, self._next_key(), stop)

    def minibatches(self, rows: int, size: int, epochs: int) -> Tensor:
        """Indices [batches, size] that go through the rows in a new order each epoch, less any remainder."""
        size = min(size, rows)
        orders = ops.argsort(self.uniform([epochs, rows]))
        return ops.reshape(orders[:, : rows - rows % size], [-1, size])

    def _next_key(self) -> Tensor:
        key = self._state.value + np.array([0, 1], COUNTER)
        self._state.assign(key)
        return key
