"""Prediction for any number of rows. XLA compiles for one shape, so rows are padded to one of a few sizes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.with_jax.devices import placed_on
from action_gap.nn.runtime.with_jax.state import StatefulFunction, current

# And the most that fit in a call. Rows that would fill little of a size go through the one below, in several calls.
_SIZES = (16, 512)
_MOST_CALLS = 16


def predictor(
    network: Callable[[Tensor], Tensor], inputs: int, most_rows: int, device: str
) -> Callable[[np.ndarray], np.ndarray]:
    sizes = [*(size for size in _SIZES if size < most_rows), most_rows]

    @functools.cache
    def of_size(size: int) -> Callable[[np.ndarray], Tensor]:
        return _compiled(network, jax.ShapeDtypeStruct((size, inputs), np.float32))

    def predict(features: np.ndarray) -> np.ndarray:
        count = len(features)
        size = next(size for size in sizes if size == most_rows or count <= _MOST_CALLS * size)
        padded = np.zeros((max(-(-count // size), 1) * size, inputs), np.float32)
        padded[:count] = features
        with placed_on(device):
            results = [of_size(size)(rows) for rows in padded.reshape(-1, size, inputs)]
        found = np.concatenate(results)[:count]
        return found.astype(np.int64) if found.dtype.kind == "i" else found

    return predict


def _compiled(network: Callable[[Tensor], Tensor], example: Any) -> Callable[[np.ndarray], Tensor]:
    stateful = StatefulFunction.rehearsed(network, example)
    program = jax.jit(lambda *given: stateful.pure(*given)[1])
    return lambda rows: program(current(stateful.assigns), current(stateful.reads), rows)
