"""Functions that are traced once and run many times, and the control flow inside them that assigns variables.

`keras.ops.cond` and `while_loop` serve wherever no variable changes. Not every backend lets them assign one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.gradients import quick_gradients

# Activations held at once during inference, in numbers: enough to keep the cores busy, and still in cache.
_CHUNK = 2**20


def compiled(
    function: Callable[..., Any], *, example: tuple[Any, ...] | None = None, quick_on: str | None = None
) -> Callable[..., Any]:
    """`function` of tensors under XLA. It may assign variables, but not make them.

    It is traced now for arguments shaped like `example`, or else for those of its first call. If it takes only first
    derivatives, name its device as `quick_on`, which makes them quicker on a CPU.
    """

    def trace(*tensors: Any) -> Callable[..., Any]:
        # Behind a lambda, as a traced function would demand the arguments that were left at their defaults.
        under_xla = tf.function(lambda *given: function(*given), jit_compile=True, autograph=False)
        with quick_gradients(quick_on):
            return under_xla.get_concrete_function(*tensors)

    if example is not None:
        return trace(*example)
    traced: list[Any] = []  # and not left to `tf.function`, which would warn of retracing

    def call(*tensors: Any) -> Any:
        if not traced:
            traced.append(trace(*tensors))
        return traced[0](*tensors)

    return call


def numpy_function(
    network: Callable[[Tensor], Tensor], inputs: int, widest: int, device: str
) -> Callable[[np.ndarray], np.ndarray]:
    """`network` on `device` for any number of rows [B, inputs], traced once and run in bounded memory."""
    with tf.device(device):
        traced = tf.function(network, autograph=False).get_concrete_function(tf.TensorSpec([None, inputs]))
    rows = max(_CHUNK // widest, 1)

    def run(features: np.ndarray) -> np.ndarray:
        with tf.device(device):
            chunks = (features[first : first + rows] for first in range(0, max(len(features), 1), rows))
            return np.concatenate([traced(tf.constant(chunk, tf.float32)).numpy() for chunk in chunks])

    return run


def update_if(condition: Tensor, update: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Run only one of the two, and return its result."""
    return tf.cond(condition, update, otherwise)


def update_while(condition: Callable[..., Tensor], update: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    """`state = update(*state)` for as long as `condition(*state)` holds. Returns the last state."""
    return tf.while_loop(condition, update, state)
