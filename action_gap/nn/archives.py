"""A Keras model's file in a run folder."""

import re
from pathlib import Path

import keras

from action_gap.errors import UnregisteredClassError
from action_gap.nn import convolution  # noqa: F401  (registers layers that any saved network may hold)

_FILE = "model.keras"
_UNREGISTERED = re.compile(r"Could not locate (class|function) '([\w>.]{1,100})'")


def save_model(model: keras.Model, folder: Path, name: str = _FILE) -> None:
    model.save(folder / name)


def load_model(folder: Path, name: str = _FILE) -> keras.Model:
    """Load in safe mode, onto the device whose scope is open."""
    try:
        # An absolute path, since Keras would fetch one that looks like an address.
        return keras.saving.load_model((folder / name).resolve(), compile=False, safe_mode=True)
    except TypeError as error:
        if not (missing := _UNREGISTERED.search(str(error))):
            raise
        raise UnregisteredClassError(
            f"The network in {folder} uses the {missing[1]} {missing[2]}, which Keras does not know here. Load the run "
            "from Python, after importing the module that registers it with keras.saving.register_keras_serializable."
        ) from error
