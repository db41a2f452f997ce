"""Differentiation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.with_jax.state import TrackingScope, current, is_rehearsal


def gradients(compute: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    if is_rehearsal():
        return compute(), current(variables)
    assigned: list[Any] = []  # such as dropout's seeds and batch statistics

    def of_values(values: list[Tensor]) -> tuple[Tensor, Any]:
        with TrackingScope(variables, values) as scope:
            outputs = compute()
            assigned[:] = scope.assigned.values()
            return outputs[0] if isinstance(outputs, tuple) else outputs, (outputs, current(assigned))

    found, (outputs, new_values) = jax.grad(of_values, has_aux=True)(current(variables))
    assign_each(assigned, new_values)
    return outputs, found


def pull_back(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    return jax.vjp(lambda *given: function(*given), *inputs)
