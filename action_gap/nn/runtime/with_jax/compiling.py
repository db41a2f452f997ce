"""Compiling, and control flow, with variables passed in and out as values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.quick_dense import quick_gradients
from action_gap.nn.runtime.with_jax.state import Scope, Stateful, assign, current, is_rehearsal, store, stored


def jit_for(device: str | None, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """On a CPU, its barriers hold."""
    # This pass would take the barriers out before those that they are there to stop.
    keeping_barriers = {"xla_disable_hlo_passes": "cse_barrier_expander"} if "CPU" in (device or "") else None
    return jax.jit(function, compiler_options=keeping_barriers, **options)


def compiled(function: Callable[..., Any], example: tuple[Any, ...], quick_on: str | None) -> Callable[..., Any]:
    """It writes over its variables' arrays, so that replay is not copied on every call."""
    stateful = Stateful.of(function, *example)

    def pure(*arguments: Any) -> Any:
        with quick_gradients(quick_on):
            return stateful.pure(*arguments)

    in_place = jit_for(quick_on, pure, donate_argnums=0)
    own: list[Tensor] = [None] * len(stateful.assigns)

    def call(*arguments: Any) -> Any:
        # An array that was put there from outside may be someone else's too.
        values = [
            value if value is last else jnp.copy(value)
            for value, last in zip(stored(stateful.assigns), own, strict=True)
        ]
        own[:], result = in_place(values, stored(stateful.reads), *arguments)
        store(stateful.assigns, own)
        return result

    return call


def update_if(condition: Tensor, update: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if is_rehearsal():
        return (otherwise(), update())[1]
    variables = Stateful.of(lambda: (otherwise(), update())).assigns
    branches = (_threaded(branch, variables) for branch in (update, otherwise))
    values, result = jax.lax.cond(condition, *branches, current(variables))
    assign(variables, values)
    return result


def update_while(condition: Callable[..., Tensor], update: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    state = tuple(jnp.asarray(part, jnp.result_type(part)) for part in state)
    if is_rehearsal():
        return (condition(*state), update(*state))[1]
    variables = Stateful.of(update, *state).assigns
    values, state = jax.lax.while_loop(
        lambda carried: _threaded(condition, variables)(carried[0], *carried[1])[1],
        lambda carried: _threaded(update, variables)(carried[0], *carried[1]),
        (current(variables), state),
    )
    assign(variables, values)
    return state


def _threaded(function: Callable[..., Any], variables: list[Any]) -> Callable[..., tuple[list[Tensor], Any]]:
    """From the variables' values and the function's arguments, to their new values and its result."""

    def call(values: list[Tensor], *arguments: Any) -> tuple[list[Tensor], Any]:
        with Scope(variables, values) as scope:
            result = function(*arguments)
        return scope.values_of(variables), result

    return call
