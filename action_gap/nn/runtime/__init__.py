"""The one door to TensorFlow: all that learning needs and `keras.ops` does not offer.

| Module | Gives |
|---|---|
| `gradients` | `gradients` for variables, `pull_back` for inputs, and a dense layer's `quick_product` |
| `loop` | `CompiledLoop`, which runs an update on batches of a dataset |
| `sharing` | `sharing_programs`, within which loops with the same graph compile once |
| `compiling` | `compiled` for any other update, `numpy_function` to predict, and control flow that assigns variables |
| `randomness` | `RandomStream` |
| `devices` | `device_scope`, `device_of` and `list_devices` |
| `variables` | `collecting`, which finds what a checkpoint must hold |
| `export` | `write_saved_model` |

So that another runtime could stand here, code outside keeps all its state in Keras variables, never branches in
Python on a tensor, and uses no shape that depends on values.

Importing this package loads nothing. It makes the settings that TensorFlow and Keras read when they do load.
"""

import os
import sys
from typing import Any, TypeAlias

from action_gap.errors import UsageError

Tensor: TypeAlias = Any  # the runtime's own array, as `keras.ops` returns it

# Each yields to the user's own.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Its notice ignores the log level, and training runs under XLA in any case.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def _choose_backend() -> None:
    if "keras" in sys.modules:
        backend, cause = sys.modules["keras"].config.backend(), "Keras was imported with the backend"
    else:
        backend = os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"
        cause = "KERAS_BACKEND is"
    if backend != "tensorflow":
        raise UsageError(
            f"actiongap's networks run only on TensorFlow, and {cause} {backend!r}. "
            "Set KERAS_BACKEND=tensorflow for this program, before it imports Keras."
        )


_choose_backend()
