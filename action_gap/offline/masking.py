"""Masks of allowed actions in the rows that compiled loops draw, and in the values that targets are made of."""

import math
from typing import Any, NamedTuple

from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions, over_steps
from action_gap.nn.runtime import Tensor


class Masks(NamedTuple):
    """Booleans [B, A] for a batch's states and next states, or None where every action is allowed."""

    allowed: Any = None
    next_allowed: Any = None


NO_MASKS = Masks()


def masked_rows(memory: Memory, gamma: float, n_step: int = 1) -> tuple[Any, ...]:
    """The columns of the transitions over `n_step` rows, followed by their two masks if there are any."""
    data, final = over_steps(memory.transitions(gamma), n_step)
    if memory.allowed is None or memory.next_allowed is None:
        return tuple(data)
    return *data, memory.allowed[memory.usable], memory.next_allowed[memory.usable][final]


def unpacked(rows: tuple[Any, ...]) -> tuple[Transitions, Masks]:
    count = len(Transitions._fields)
    return Transitions(*rows[:count]), Masks(*rows[count:])


def among(values: Tensor, allowed: Tensor | None) -> Tensor:
    """Values [..., A] with forbidden actions at -inf.

    Where no allowed action has a value, as the logs never took one, they count as 0 so that targets stay finite.
    """
    if allowed is None:
        return values
    is_dead_end = ops.all(ops.logical_or(ops.logical_not(allowed), values == -math.inf), axis=-1, keepdims=True)
    return ops.where(allowed, ops.where(is_dead_end, 0.0, values), -math.inf)
