"""Differentiation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.quick_dense import product_gradients, relu_gradient
from action_gap.nn.runtime.with_jax.state import Scope, assign, current, is_rehearsal


def gradients(compute: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    if is_rehearsal():
        return compute(), current(variables)
    assigned: list[Any] = []  # such as dropout's seeds and batch statistics

    def of_values(values: list[Tensor]) -> tuple[Tensor, Any]:
        with Scope(variables, values) as scope:
            outputs = compute()
        assigned[:] = scope.assigned.values()
        return outputs[0] if isinstance(outputs, tuple) else outputs, (outputs, scope.values_of(assigned))

    found, (outputs, new_values) = jax.grad(of_values, has_aux=True)(current(variables))
    assign(assigned, new_values)
    return outputs, found


def pull_back(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    return jax.vjp(lambda *given: function(*given), *inputs)


@jax.custom_vjp
def quick_product(inputs: Tensor, kernel: Tensor) -> Tensor:
    return inputs @ kernel


@jax.custom_vjp
def quick_relu(sums: Tensor) -> Tensor:
    return jax.numpy.maximum(sums, 0)


quick_product.defvjp(
    lambda inputs, kernel: (inputs @ kernel, (inputs, kernel)),
    lambda kept, upstream: product_gradients(kept[0], kept[1], upstream, jax.lax.optimization_barrier),
)
quick_relu.defvjp(
    lambda sums: (jax.numpy.maximum(sums, 0),) * 2, lambda outputs, upstream: (relu_gradient(outputs, upstream),)
)
