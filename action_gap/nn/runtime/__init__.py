"""The one door to TensorFlow and JAX: all that learning needs and `keras.ops` does not offer.

| Module | Gives |
|---|---|
| `gradients` | `gradients` for variables, and `pull_back` for inputs |
| `loop` | `CompiledLoop`, which runs an update on batches of a dataset, and `reusing_programs` |
| `compiling` | `compiled` for any other update, `numpy_function` to predict, and control flow that assigns variables |
| `randomness` | `RandomStream`, whose numbers depend only on a seed and a count |
| `devices` | `device_scope`, `device_of` and `present_devices` |
| `variables` | `collecting`, which finds what a checkpoint must hold |

Each calls on `with_tensorflow` or `with_jax`, whichever Keras has loaded. So that both can run it, code outside keeps
all its state in Keras variables, never branches in Python on a tensor, and uses no shape that depends on values. It may
be traced more than once.

Importing this package loads nothing. It makes the settings that Keras and its backends read when they do load.
"""

import os
from typing import Any, TypeAlias

from action_gap.backends import settle_backend

Tensor: TypeAlias = Any  # the backend's own array, as `keras.ops` returns it

# Each yields to the user's own.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Its notice ignores the log level, and training runs under XLA in any case.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# JAX would take three quarters of a GPU's memory at once, and leave none for another worker.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settle_backend()
