"""A Keras model's file in a run folder."""

from pathlib import Path

import keras

_FILE = "model.keras"


def save_model(model: keras.Model, folder: Path, name: str = _FILE) -> None:
    model.save(folder / name)


def load_model(folder: Path, name: str = _FILE) -> keras.Model:
    """Load in safe mode, onto the device whose scope is open."""
    # An absolute path, since Keras would fetch one that looks like an address.
    return keras.saving.load_model((folder / name).resolve(), compile=False, safe_mode=True)
