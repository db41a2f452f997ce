"""Random numbers inside a compiled update."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from action_gap.nn.runtime import Tensor


class RandomStream:
    """Each draw depends only on the seed and on how many draws came before it. Make it before the update is traced."""

    def __init__(self, seed: int) -> None:
        start = np.array([np.random.SeedSequence(seed).generate_state(1)[0], 0], np.int64)
        self._state = keras.Variable(start, dtype="int64", trainable=False, name="random_stream")

    def normal(self, shape: Any) -> Tensor:
        return tf.random.stateless_normal(shape, self._next_key())

    def uniform(self, shape: Any) -> Tensor:
        """From 0 up to, but not including, 1."""
        return tf.random.stateless_uniform(shape, self._next_key())

    def integers(self, shape: Any, stop: Any) -> Tensor:
        """int32, from 0 up to, but not including, `stop`. `shape` may be a plain count."""
        shape = [shape] if isinstance(shape, int) else shape
        return tf.random.stateless_uniform(shape, self._next_key(), 0, stop, tf.int32)

    def minibatches(self, rows: int, size: int, epochs: int) -> Tensor:
        """Indices [batches, size] that go through the rows in a new order each epoch, less any remainder."""
        size = min(size, rows)
        orders = tf.argsort(self.uniform([epochs, rows]))
        return tf.reshape(orders[:, : rows - rows % size], [-1, size])

    def _next_key(self) -> Tensor:
        return self._state.value.assign_add(tf.constant([0, 1], tf.int64))
