"""Action values restricted to what a cloned behaviour is likely to do: the model that `bcq` saves."""

import math
from typing import Any, Self

import keras
from keras import ops

from action_gap.nn.actor_critic import Actor
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.variables import INDEX
from action_gap.nn.value_policy import CategoricalValuePolicy, taken


@keras.saving.register_keras_serializable("actiongap")
class ConstrainedValues(keras.Model):
    """Stands in for `values`. An action less than `threshold` times as likely as the likeliest is worth -inf."""

    def __init__(self, values: CategoricalValuePolicy, behaviour: Actor, threshold: float, offset: float = 0.0) -> None:
        super().__init__()
        self.values, self.behaviour, self.threshold = values, behaviour, float(threshold)
        self.spec, self.scale, self.offset = values.spec, values.scale, float(offset)
        self.built = True

    def allowed(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """[B, A]. The likeliest action that the `mask` permits always is."""
        logits = self.behaviour.outputs_at(states)
        logits = logits if mask is None else ops.where(mask, logits, -math.inf)
        return ops.exp(logits - ops.max(logits, axis=1, keepdims=True)) >= min(self.threshold, 1 - 1e-6)

    def values_among(self, states: Tensor, mask: Tensor) -> Tensor:
        """Values [B, A] less the offset, with likelihoods compared only among the actions that the `mask` permits."""
        values = self.values(states)
        return ops.where(self.allowed(states, ops.logical_and(mask, values > -math.inf)), values, -math.inf)

    def stage_values(self, states: Tensor) -> Tensor:
        return ops.where(self.allowed(states)[:, None], self.values.stage_values(states), -math.inf)

    def call(self, inputs: Any) -> Tensor:
        states, actions = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        values = ops.where(self.allowed(states), self.values(states) + self.offset, -math.inf)
        return values if actions is None else taken(values, ops.reshape(actions, [-1]))

    def argmax(self, states: Any) -> Tensor:
        return ops.cast(ops.argmax(self.stage_values(ops.cast(states, "float32"))[:, -1], axis=1), INDEX)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("values", "behaviour")}
        return {**parts, "threshold": self.threshold, "offset": self.offset}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("values", "behaviour")}
        return cls(**parts, threshold=config["threshold"], offset=config.get("offset", 0.0))
