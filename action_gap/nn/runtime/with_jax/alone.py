"""Keeping TensorFlow out of a process that runs on JAX. Loading it takes seconds, and half a gigabyte."""

import sys
from typing import Any

from keras.src.saving import serialization_lib


class _OnlyIfImported:
    """Keras imports TensorFlow, wherever it is installed, to ask whether a config holds one of its objects."""

    def __init__(self, lazy_module: Any) -> None:
        self._lazy_module = lazy_module

    @property
    def available(self) -> bool:
        return sys.modules.get("tensorflow") is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lazy_module, name)


def leave_tensorflow_unloaded() -> None:
    serialization_lib.tf = _OnlyIfImported(serialization_lib.tf)
