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
