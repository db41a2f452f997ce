"""Draws that depend only on a key of two whole numbers."""

from typing import Any

import tensorflow as tf

from action_gap.nn.runtime import Tensor


def normal(shape: Any, key: Tensor) -> Tensor:
    return tf.random.stateless_normal(shape, key)


def uniform(shape: Any, key: Tensor) -> Tensor:
    return tf.random.stateless_uniform(shape, key)


def integers(shape: Any, key: Tensor, stop: Any) -> Tensor:
    return tf.random.stateless_uniform(shape, key, 0, stop, tf.int32)
