"""Differentiation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from action_gap.nn.runtime import Tensor

_quick = ContextVar("quick_gradients", default=False)


def gradients(compute: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    with tf.GradientTape() as tape:
        outputs = compute()
    value = outputs[0] if isinstance(outputs, tuple) else outputs
    found = tape.gradient(value, list(variables), unconnected_gradients="zero")
    return outputs, [tf.convert_to_tensor(gradient) for gradient in found]  # a lookup's gradient is sparse


def pull_back(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return outputs, lambda cotangent: tape.gradient(outputs, inputs, cotangent, unconnected_gradients="zero")


def quick_product(inputs: Tensor, kernel: Any) -> Tensor | None:
    return _product_with_barrier(inputs, tf.convert_to_tensor(kernel)) if _quick.get() else None


@contextmanager
def quick_gradients(device: str | None) -> Iterator[None]:
    """For tracing an update that XLA will compile for `device`. The barrier has no kernel or gradient elsewhere."""
    token = _quick.set(device is not None and device.startswith("/CPU"))
    try:
        yield
    finally:
        _quick.reset(token)


@tf.custom_gradient
def _product_with_barrier(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Any]]:
    def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
        (transposed,) = xla.optimization_barrier(tf.transpose(inputs))
        return tf.matmul(upstream, kernel, transpose_b=True), tf.matmul(transposed, upstream)

    return tf.matmul(inputs, kernel), backward
