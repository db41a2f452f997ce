"""Functions that are compiled once and run many times, and the control flow inside them that assigns variables.

They may be traced as late as their first use, so no Python value that they read may change.
`keras.ops.cond` and `while_loop` serve wherever no variable changes. JAX does not let them assign one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.active import backend
from action_gap.nn.runtime.failures import explaining_failures

# Activations held at once during inference, in numbers: enough to keep the cores busy, and still in cache.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**20, 2**24


def compiled(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`function` under XLA, for tensors shaped like the `example`. Call both in their device's scope.

    It may assign variables, but not make them.
    """
    return backend.compiled(function, example)


def numpy_function(
    network: Callable[[Tensor], Tensor], inputs: int | tuple[int, ...], widest: int, device: str
) -> Callable[..., np.ndarray]:
    """`network` on `device` for any number of rows, in bounded memory. No row may depend on another.

    `inputs` is the length or the shape of a row. Several arrays, which may be `Pictures`, make up a row side by side.
    """
    shape = inputs if isinstance(inputs, tuple) else (inputs,)
    size = math.prod(shape)
    rows = max((_CPU_CHUNK if device.startswith("/CPU") else _ACCELERATOR_CHUNK) // max(widest, size), 1)
    predict = backend.predictor(lambda flat: network(ops.reshape(flat, [-1, *shape])), size, rows, device)

    def chunk(arrays: tuple[np.ndarray, ...], first: int) -> np.ndarray:
        parts = [np.asarray(each[first : first + rows]) for each in arrays]
        return np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts], dtype=np.float32)

    def run(*arrays: np.ndarray) -> np.ndarray:
        with explaining_failures(device):
            return np.concatenate([predict(chunk(arrays, first)) for first in range(0, max(len(arrays[0]), 1), rows)])

    return run


def update_if(condition: Tensor, update: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Run only one of the two, and return its result."""
    return backend.update_if(condition, update, otherwise)


def update_while(condition: Callable[..., Tensor], update: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    """`state = update(*state)` for as long as `condition(*state)` holds. Returns the last state."""
    return backend.update_while(condition, update, state)
