"""Tracing, and control flow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.nn.runtime import Tensor

update_if, update_while = tf.cond, tf.while_loop


def compiled(function: Callable[..., Any], example: tuple[Any, ...]) -> Callable[..., Any]:
    # Behind a lambda, as a traced function would demand the arguments that were left at their defaults.
    under_xla = tf.function(lambda *given: function(*given), jit_compile=True, autograph=False)
    return under_xla.get_concrete_function(*example)


def predictor(
    network: Callable[[Tensor], Tensor], inputs: int, most_rows: int, device: str
) -> Callable[[np.ndarray], np.ndarray]:
    """One graph, outside XLA, serves any number of rows."""
    with tf.device(device):
        traced = tf.function(network, autograph=False).get_concrete_function(tf.TensorSpec([None, inputs]))

    def predict(features: np.ndarray) -> np.ndarray:
        with tf.device(device):
            return traced(tf.constant(features, tf.float32)).numpy()

    return predict
