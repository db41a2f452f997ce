"""Action values that keep near a cloned behaviour: the models that `bcq`, and fits to narrow logs, save."""

import math
from typing import Any, Self

import keras
from keras import ops

from action_gap.nn.actor_critic import Actor
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.variables import INDEX
from action_gap.nn.value_policy import CategoricalValuePolicy, taken

# An unseen action's logit is so low that a product with it could overflow.
_LEAST_LOGIT = -1e4


class _NearBehaviour(keras.Model):
    """Stands in for `values`. A subclass writes `values_among`, which gives [B, A] in reward units less the offset."""

    def __init__(self, values: CategoricalValuePolicy, behaviour: Actor, offset: float) -> None:
        super().__init__()
        self.values, self.behaviour = values, behaviour
        self.spec, self.scale, self.offset = values.spec, values.scale, float(offset)

    def stage_values(self, states: Tensor) -> Tensor:
        """Only the last stage, [B, 1, A]."""
        return self.values_among(states, None)[:, None] * self.scale

    def call(self, inputs: Any) -> Tensor:
        states, actions = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        values = self.values_among(states, None) + self.offset
        return values if actions is None else taken(values, ops.reshape(actions, [-1]))

    def argmax(self, states: Any) -> Tensor:
        return ops.cast(ops.argmax(self.values_among(ops.cast(states, "float32"), None), axis=1), INDEX)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("values", "behaviour")}
        return {**parts, "offset": self.offset}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("values", "behaviour")}
        return cls(**config | parts)


@keras.saving.register_keras_serializable("actiongap")
class ConstrainedValues(_NearBehaviour):
    """An action less than `threshold` times as likely as the likeliest is worth -inf."""

    def __init__(self, values: CategoricalValuePolicy, behaviour: Actor, threshold: float, offset: float = 0.0) -> None:
        super().__init__(values, behaviour, offset)
        self.threshold, self.built = float(threshold), True

    def allowed(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """[B, A]. The likeliest action that the `mask` permits always is."""
        logits = self.behaviour.outputs_at(states)
        logits = logits if mask is None else ops.where(mask, logits, -math.inf)
        return ops.exp(logits - ops.max(logits, axis=1, keepdims=True)) >= min(self.threshold, 1 - 1e-6)

    def values_among(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """Likelihoods are compared only among the actions that the `mask` permits."""
        values = self.values(states)
        mask = None if mask is None else ops.logical_and(mask, values > -math.inf)
        return ops.where(self.allowed(states, mask), values, -math.inf)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


@keras.saving.register_keras_serializable("actiongap")
class LeaningValues(_NearBehaviour):
    """Each value gains `strength`, in reward units, times the log of its action's chance over that of the chosen one.

    The chosen action is the best by that measure. Its own value is left as it is, so states keep their true level.
    """

    def __init__(self, values: CategoricalValuePolicy, behaviour: Actor, offset: float = 0.0) -> None:
        super().__init__(values, behaviour, offset)
        self.strength = self.add_weight((), "zeros", dtype="float32", trainable=False, name="strength")
        self.built = True

    def leaned(self, values: Tensor, states: Tensor) -> Tensor:
        """Any `values` [B, A] at those states, in which forbidden actions are at -inf already."""
        bonuses = self.strength * ops.maximum(self.behaviour.outputs_at(states), _LEAST_LOGIT)
        return values + (bonuses - taken(bonuses, ops.argmax(values + bonuses, axis=1))[:, None])

    def values_among(self, states: Tensor, mask: Tensor | None) -> Tensor:
        values = self.values(states)
        return self.leaned(values if mask is None else ops.where(mask, values, -math.inf), states)
