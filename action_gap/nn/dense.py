"""Keras's dense layer and first weights, under the names and settings that stored runs hold."""

from typing import Any

import keras

# Keras would take a layer's precision from the user's global settings, and less than this rounds small gaps away.
IN_FLOAT32: dict[str, Any] = {"dtype": "float32"}


@keras.saving.register_keras_serializable("actiongap")
class Dense(keras.layers.Dense):
    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **IN_FLOAT32 | kwargs)


@keras.saving.register_keras_serializable("actiongap")
class Uniform(keras.initializers.RandomUniform):
    """Even between -size and size."""

    def __init__(self, size: float, seed: int) -> None:
        super().__init__(-size, size, seed)

    def get_config(self) -> dict[str, Any]:
        return {"size": self.maxval, "seed": self.seed}


@keras.saving.register_keras_serializable("actiongap")
class Glorot(keras.initializers.VarianceScaling):
    """For a kernel: even, with `size` times the spread of Glorot and Bengio (2010)."""

    def __init__(self, size: float, seed: int) -> None:
        super().__init__(size**2, "fan_avg", "uniform", seed)

    def get_config(self) -> dict[str, Any]:
        return {"size": self.scale**0.5, "seed": self.seed}
