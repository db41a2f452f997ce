"""The categorical value policy: a network with one linear output for each action."""

import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from action_gap.nn.dense import IN_FLOAT32, Dense
from action_gap.nn.layers import embed
from action_gap.nn.networks import dense_layers
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.variables import INDEX
from action_gap.nn.training_mode import forward
from action_gap.spec import Spec


@keras.saving.register_keras_serializable("actiongap")
class CategoricalValuePolicy(keras.Model):
    """A Keras network with one linear output for each discrete action. It is the `model` of a neural value policy.

    `model(states)` is Q [B, A] and `model((states, actions))` is Q [B], both in reward units.

    It knows nothing of masks or support. For `bcq`, and a fit that leans toward the logs, the policy's `model` is
    called in the same way, and holds this network as `model.values`.

    Args:
        spec: The observations and actions.
        embedding: A layer that the real features pass through first, such as `SoftHot`.
        hidden: The number of units in each hidden layer.
        activation: The hidden layers' activation.
        scale: The layers are fitted to Q less `offset`, times this.
        offset: See `scale`.
        unseen: The indices of actions that are worth -inf.
        dt: If it is given, the outputs are a value and advantages, joined as Q = V + dt (A - max A).
        stages: The number of sets of outputs, of which the last is Q. Only `pfqi` needs more than one.
        linear_part: Give the layers one output for the state's value and others for centred advantages, and add a
            linear function of the inputs to those.
        wide_start: Start the first layer with wider weights and random biases, to suit standardised features.
        seed: The seed of the first weights.
        network: A model of your own, in place of the hidden layers and the output.
        kwargs: Arguments of `keras.Model`.
    """

    @staticmethod
    def output_count(spec: Spec, dt: float | None = None, stages: int = 1, linear_part: bool = False) -> int:
        """For each stage, an output for each action and, with `dt` or a linear part, one more for the value."""
        return stages * (spec.discrete_actions("A categorical value policy").count + (dt is not None or linear_part))

    def __init__(
        self,
        spec: Spec,
        embedding: keras.layers.Layer | None = None,
        hidden: Sequence[int] = (512, 256),
        *,
        activation: str = "relu",
        scale: float = 1.0,
        offset: float = 0.0,
        unseen: Sequence[int] = (),
        dt: float | None = None,
        stages: int = 1,
        linear_part: bool = False,
        wide_start: bool = False,
        seed: int = 0,
        network: keras.Model | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**IN_FLOAT32 | kwargs)
        self.spec, self.embedding, self.scale, self.dt, self.stages = (spec, embedding, float(scale), dt, stages)
        self.offset = float(offset)
        self.action_count = spec.discrete_actions("A categorical value policy").count
        self._floor = np.zeros(self.action_count, np.float32)
        self._floor[list(unseen)] = -np.inf
        # As text, because Keras would wrap lists and dicts for tracking.
        self._settings = json.dumps(
            {
                "hidden": list(hidden),
                "activation": activation,
                "unseen": list(unseen),
                "linear_part": linear_part,
                "wide_start": wide_start,
                "seed": seed,
            }
        )
        outputs = self.output_count(spec, dt, stages, linear_part)
        self._has_own_network = network is not None
        self.dense = dense_layers(hidden, outputs, activation, seed, wide_start) if network is None else [network]
        self.linear = Dense(outputs, kernel_initializer="zeros", name="linear") if linear_part else None
        example = ops.zeros((1, *spec.shape), "float32")
        if network is not None and not network.built:  # while Keras loads it, and one row would fix its batch size
            network(keras.Input(embed(example, spec, embedding).shape[1:]))
        self(example)

    def stage_values(self, states: Tensor) -> Tensor:
        """Scaled values [B, stages, A]. Only persistent FQI has more than one stage, and the last is Q."""
        outputs = inputs = embed(states, self.spec, self.embedding)
        for layer in self.dense:
            outputs = forward(layer, outputs) if self._has_own_network else layer(outputs)
        if self.linear is not None:
            outputs += self.linear(inputs)
        outputs = ops.reshape(outputs, [-1, self.stages, outputs.shape[-1] // self.stages])
        values = outputs[..., : self.action_count]
        if self.linear is not None and self.dt is None:
            values += outputs[..., -1:] - ops.mean(values, axis=-1, keepdims=True)
        if self._floor.any():
            values += self._floor
        if self.dt is None:
            return values
        return outputs[..., -1:] + self.dt * (values - ops.max(values, axis=-1, keepdims=True))

    def call(self, inputs: Any) -> Tensor:
        states, actions = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        values = self.stage_values(ops.cast(states, "float32"))[:, -1] / self.scale
        if self.offset:
            values += self.offset
        return values if actions is None else taken(values, ops.reshape(actions, [-1]))

    def argmax(self, states: Any) -> Tensor:
        """The index [B] of the best action.

        Args:
            states: Flattened observations [B, D].
        """
        return ops.cast(ops.argmax(self.stage_values(ops.cast(states, "float32"))[:, -1], axis=1), INDEX)

    def copy(self) -> Self:
        twin = self._with_spec(self.get_config(), self.spec)
        assign_each(twin.variables, self.variables)  # dropout's seeds as well as the weights
        return twin

    def get_config(self) -> dict[str, Any]:
        return {
            **json.loads(self._settings),
            "spec": json.dumps(self.spec.to_json()),
            "embedding": keras.saving.serialize_keras_object(self.embedding),
            "network": keras.saving.serialize_keras_object(self.dense[0] if self._has_own_network else None),
            "scale": self.scale,
            "offset": self.offset,
            "dt": self.dt,
            "stages": self.stages,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls._with_spec(config, Spec.from_json(json.loads(config["spec"])))

    @classmethod
    def _with_spec(cls, config: dict[str, Any], spec: Spec) -> Self:
        layers = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("embedding", "network")}
        return cls(**{**config, "spec": spec, **layers})


def taken(values: Tensor, actions: Tensor) -> Tensor:
    """Each row's value for one action: [B] from values [B, A], or [B, K] from [B, K, A].

    Args:
        values: The value of every action.
        actions: An index [B] for each row.
    """
    chosen = ops.cast(actions, "int32")[:, None] == ops.arange(values.shape[-1], dtype="int32")
    # A select and not a product, which would turn an unseen action's -inf into NaN.
    return ops.sum(ops.where(chosen if len(values.shape) == 2 else chosen[:, None], values, 0.0), axis=-1)
