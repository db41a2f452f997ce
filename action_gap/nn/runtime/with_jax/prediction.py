"""Prediction for any number of rows. XLA compiles for one shape, so rows are padded to one of a few sizes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.programs import earlier_twin
from action_gap.nn.runtime.with_jax.devices import placed_on
from action_gap.nn.runtime.with_jax.state import Stateful, stored
from action_gap.nn.runtime.with_jax.templates import Template

# And the most that fit in a call. Rows that would fill little of a size go through the one below, in several calls.
_SIZES = (16, 512)
_MOST_CALLS = 16
# Members and other policies of one shape run the same programs, each with its own weights and constants.
_programs: dict[Any, Callable[..., Tensor]] = {}
_MOST_KEPT = 64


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
    stateful = Stateful.of(network, example)
    _, assigns, reads = stateful
    template = Template(lambda *given: stateful.pure(*given)[1], stored(assigns), stored(reads), example)
    program = earlier_twin(_programs, template.key, jax.jit(template.__call__), _MOST_KEPT)
    constants = [jnp.asarray(constant) for constant in template.constants]
    return lambda rows: program(constants, stored(assigns), stored(reads), rows)
