"""A dense layer whose gradient is quicker on a CPU."""

import keras

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.gradients import quick_product


@keras.saving.register_keras_serializable("actiongap")
class Dense(keras.layers.Dense):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if len(inputs.shape) != 2 or (product := quick_product(inputs, self.kernel)) is None:
            return super().call(inputs, training=training)
        return self.activation(product + self.bias)
