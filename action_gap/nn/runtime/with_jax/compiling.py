"""Compiling, and control flow, with variables passed in and out as values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.with_jax.state import StatefulFunction, TrackingScope, current, is_rehearsal
from action_gap.nn.runtime.with_jax.variables import collected_update


def compiled(function: Callable[..., Any], example: tuple[Any, ...]) -> Callable[..., Any]:
    """It writes over its variables' arrays, so that replay is not copied on every call."""
    stateful = collected_update(function, *example)
    in_place = jax.jit(lambda *given: stateful.pure(*given), donate_argnums=0)
    own: list[Tensor] = [None] * len(stateful.assigns)

    def call(*arguments: Any) -> Any:
        # An array that was put there from outside may be someone else's too.
        values = [
            value if value is last else jnp.copy(value)
            for value, last in zip(current(stateful.assigns), own, strict=True)
        ]
        own[:], result = in_place(values, current(stateful.reads), *arguments)
        assign_each(stateful.assigns, own)
        return result

    return call


def update_if(condition: Tensor, update: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if is_rehearsal():
        return (otherwise(), update())[1]
    variables = StatefulFunction.rehearsed(lambda: (otherwise(), update())).assigns
    branches = (_threaded(branch, variables) for branch in (update, otherwise))
    values, result = jax.lax.cond(condition, *branches, current(variables))
    assign_each(variables, values)
    return result


def update_while(condition: Callable[..., Tensor], update: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    state = tuple(jnp.asarray(part, jnp.result_type(part)) for part in state)
    if is_rehearsal():
        return (condition(*state), update(*state))[1]
    variables = StatefulFunction.rehearsed(update, *state).assigns
    values, state = jax.lax.while_loop(
        lambda carried: _threaded(condition, variables)(carried[0], *carried[1])[1],
        lambda carried: _threaded(update, variables)(carried[0], *carried[1]),
        (current(variables), state),
    )
    assign_each(variables, values)
    return state


def _threaded(function: Callable[..., Any], variables: list[Any]) -> Callable[..., tuple[list[Tensor], Any]]:
    """From the variables' values and the function's arguments, to their new values and its result."""

    def call(values: list[Tensor], *arguments: Any) -> tuple[list[Tensor], Any]:
        with TrackingScope(variables, values):
            result = function(*arguments)
            return current(variables), result

    return call
