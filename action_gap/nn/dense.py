"""A dense layer whose gradient is quicker on a CPU."""

from typing import Any

import keras

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.gradients import quick_layer

# Keras would take a layer's precision from the user's global settings, and less than this rounds small gaps away.
IN_FLOAT32: dict[str, Any] = {"dtype": "float32"}


@keras.saving.register_keras_serializable("actiongap")
class Dense(keras.layers.Dense):
    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **IN_FLOAT32 | kwargs)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        quick = quick_layer(inputs, self.kernel, self.bias, self.activation) if len(inputs.shape) == 2 else None
        return super().call(inputs, training=training) if quick is None else quick
