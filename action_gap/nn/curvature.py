"""Flat parameter vectors, and the second-order steps that work on them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from action_gap.errors import UsageError
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.gradients import gradients


def flatten(tensors: Sequence[Any]) -> Tensor:
    """All the numbers in some tensors, as one vector [P].

    Args:
        tensors: Variables, or their gradients.
    """
    return ops.concatenate([ops.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def assign_flat(variables: Sequence[Any], vector: Tensor) -> None:
    """Set variables from one vector, as the inverse of `flatten`.

    Args:
        variables: The variables to set.
        vector: Their new values [P].
    """
    sizes = [math.prod(variable.shape) for variable in variables]
    vector = ops.convert_to_tensor(vector)
    if tuple(vector.shape) != (sum(sizes),):
        raise UsageError(f"These variables hold {sum(sizes)} numbers, and the vector has shape {tuple(vector.shape)}.")
    for variable, size, stop in zip(variables, sizes, itertools.accumulate(sizes), strict=True):
        variable.assign(ops.reshape(vector[stop - size : stop], tuple(variable.shape)))


def value_and_flat_gradient(function: Callable[[], Tensor], variables: Sequence[Any]) -> tuple[Tensor, Tensor]:
    value, found = gradients(function, variables)
    return value, flatten(found)


def hessian_vector_product(function: Callable[[], Tensor], variables: Sequence[Any], vector: Tensor) -> Tensor:
    """The product H v [P], without forming the Hessian H (Pearlmutter 1994).

    Args:
        function: A function of no arguments that computes a scalar from the variables.
        variables: The variables to differentiate by.
        vector: v [P], laid out as `flatten` does.
    """

    def slope() -> Tensor:
        return ops.sum(value_and_flat_gradient(function, variables)[1] * ops.stop_gradient(vector))

    return value_and_flat_gradient(slope, variables)[1]


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """The solution x [P] of A x = `target`, where A is positive definite.

    Args:
        product: A function from v to A v.
        target: The right-hand side [P].
        steps: The most iterations. It stops early once the system is solved.
    """
    start = ops.sum(ops.square(target))

    def improve(solution: Tensor, residual: Tensor, direction: Tensor, error: Tensor) -> tuple[Any, ...]:
        image = product(direction)
        length = error / ops.sum(direction * image)
        residual -= length * image
        remaining = ops.sum(ops.square(residual))
        return solution + length * direction, residual, residual + remaining / error * direction, remaining

    state = (ops.zeros_like(target), target, target, start)
    return ops.while_loop(lambda *state: state[-1] > 1e-12 * start, improve, state, maximum_iterations=steps)[0]
