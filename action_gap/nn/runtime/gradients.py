"""Differentiation."""

from collections.abc import Callable, Sequence
from typing import Any

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.active import backend


def gradients(compute: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    """What `compute` returns, and its gradient for each variable: zeros for one that plays no part.

    It returns a number, or a tuple of a number and whatever else is wanted from the same pass.
    """
    return backend.gradients(compute, list(variables))


def pull_back(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    """`function(*inputs)`, and a map from a cotangent of it to each input's vector-Jacobian product. Call that once."""
    return backend.pull_back(function, *inputs)


def quick_product(inputs: Tensor, kernel: Any) -> Tensor | None:
    """inputs [B, I] @ kernel [I, O], with a quicker gradient for the kernel. None where there is no quicker one.

    That gradient is transpose(inputs) @ upstream. On a CPU, XLA folds the transpose into the product, and then packs
    the operand a number at a time. Kept apart by a barrier, both steps are vectorised, which saves about a tenth of
    an update.
    """
    return backend.quick_product(inputs, kernel)
