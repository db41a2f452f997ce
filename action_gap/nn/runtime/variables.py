"""Every variable that a piece of work makes, in order: weights, optimizers' moments, counters and replay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.errors import DataError


@contextmanager
def collecting(variables: list[Any]) -> Iterator[None]:
    """Append each new variable. The same code makes them in the same order, so none needs a name."""

    def note(create: Callable[..., Any], **arguments: Any) -> Any:
        variables.append(create(**arguments))
        return variables[-1]

    with tf.variable_creator_scope(note):
        yield


def values_of(variables: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def restore(variables: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise DataError("The checkpoint is of other networks, or of another release. Start again with --force.")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
