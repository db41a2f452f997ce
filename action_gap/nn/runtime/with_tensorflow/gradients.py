"""Differentiation."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from action_gap.nn.runtime import Tensor


def gradients(compute: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    with tf.GradientTape() as tape:
        outputs = compute()
    value = outputs[0] if isinstance(outputs, tuple) else outputs
    found = tape.gradient(value, variables, unconnected_gradients="zero")
    return outputs, [tf.convert_to_tensor(gradient) for gradient in found]  # a lookup's gradient is sparse


def pull_back(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return outputs, lambda cotangent: tape.gradient(outputs, inputs, cotangent, unconnected_gradients="zero")
