"""Giving several Keras variables new values."""

from collections.abc import Iterable
from typing import Any

from action_gap.nn.runtime import Tensor


def assign_each(variables: Iterable[Any], values: Iterable[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
