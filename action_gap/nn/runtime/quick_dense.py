"""A dense layer's gradients, in the forms that XLA compiles best for a CPU. They save about a fifth of an update."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras import ops

from action_gap.nn.runtime import Tensor

_is_on = ContextVar("quick_gradients", default=False)
_MOST_COLUMNS_ONE_BY_ONE = 4
# Smaller inputs gain nothing. And XLA makes one kernel of a tiny loop, in which it cannot compile a barrier.
_LEAST_BEHIND_A_BARRIER = 2**13


@contextmanager
def quick_gradients(device: str | None) -> Iterator[None]:
    """For tracing an update that takes only first derivatives, and that XLA will compile for `device`."""
    token = _is_on.set(device is not None and device.startswith("/CPU"))
    try:
        yield
    finally:
        _is_on.reset(token)


def is_quick() -> bool:
    return _is_on.get()


def product_gradients(
    inputs: Tensor, kernel: Tensor, upstream: Tensor, barrier: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """For both sides of inputs [B, I] @ kernel [I, O]. The kernel's is transpose(inputs) @ upstream.

    XLA would fold that transpose into the product, and then pack the operand a number at a time. Behind a barrier,
    both steps are vectorised. A few outputs, such as a value for each action, need no transpose at all.
    """
    if kernel.shape[1] <= _MOST_COLUMNS_ONE_BY_ONE:
        columns = [ops.matmul(column[None], inputs)[0] for column in ops.unstack(upstream, axis=1)]
        for_kernel = ops.stack(columns, axis=1)
    elif math.prod(inputs.shape) < _LEAST_BEHIND_A_BARRIER:
        for_kernel = ops.matmul(ops.transpose(inputs), upstream)
    else:
        for_kernel = ops.matmul(barrier(ops.transpose(inputs)), upstream)
    return ops.einsum("bo,io->bi", upstream, kernel), for_kernel


def relu_gradient(outputs: Tensor, upstream: Tensor) -> Tensor:
    """A select would become masked loads, which take three times as long as this product on some CPUs."""
    return upstream * ops.sign(outputs)
