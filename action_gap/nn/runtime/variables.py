"""Every variable that a piece of work makes: weights, optimizers' moments, counters and replay."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras
import numpy as np

from action_gap.errors import DataError
from action_gap.nn.runtime.active import backend

# The types of a variable that counts, and of the index of a chosen action.
COUNTER: str = backend.COUNTER
INDEX: str = backend.INDEX
# Keras numbers unnamed layers and optimizers by how many the process has made, which differs on resuming.
_NUMBERING = re.compile(r"_\d+(?=[_/:]|$)|:0$")


def collecting(variables: list[Any]) -> AbstractContextManager[None]:
    """Append the variables of the updates that are compiled inside. Any that no update touches may be left out."""
    return backend.collecting(variables)


def values_of(variables: Sequence[Any]) -> dict[str, np.ndarray]:
    """Each value by its variable's name, such as "actor/hidden1/kernel". A second of that name ends in "#2"."""
    return {name: np.asarray(variable.numpy()) for name, variable in _named(variables).items()}


def restore(variables: Sequence[Any], saved: Mapping[str, np.ndarray], more_to_come: bool = False) -> None:
    """Put back what `values_of` gave. With `more_to_come`, it may hold variables that are not yet made."""
    named = _named(variables)
    if problem := _mismatch(named, saved, more_to_come):
        raise DataError(f"The checkpoint is of other networks or optimizers: {problem}. Start again with --force.")
    for name, variable in named.items():
        variable.assign(saved[name])


def _named(variables: Sequence[Any]) -> dict[str, Any]:
    named, counts = {}, Counter[str]()
    for variable in variables:
        name = _NUMBERING.sub("", variable.path if isinstance(variable, keras.Variable) else variable.name)
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = variable
    return named


def _mismatch(named: Mapping[str, Any], saved: Mapping[str, Any], more_to_come: bool) -> str | None:
    for name, variable in named.items():
        if not isinstance(saved.get(name), np.ndarray):
            return f"it lacks {name}"
        if saved[name].shape != tuple(variable.shape):
            return f"its {name} has shape {saved[name].shape}, not {tuple(variable.shape)}"
    return None if more_to_come else next((f"it also holds {name}" for name in saved if name not in named), None)
