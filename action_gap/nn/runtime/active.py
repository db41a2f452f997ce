"""The folder of the backend that Keras has loaded. Both folders offer the same names."""

import importlib
from typing import Any

import keras

NAME: str = keras.config.backend()
backend: Any = importlib.import_module(f"{__package__}.with_{NAME}")
