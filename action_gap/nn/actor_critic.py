"""Actors and critics: a plain network, and around it what turns features in and actions or values out.

Both take raw features [B, D], and actions in the environment's units. The network inside sees the embedded
features and, in a critic, actions mapped to [-1, 1].
"""

import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from action_gap.errors import DataError, UsageError, brief
from action_gap.nn.dense import IN_FLOAT32
from action_gap.nn.distributions import Categorical, Gaussian, clip_passing_gradient
from action_gap.nn.layers import embed
from action_gap.nn.networks import dense_layers
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.variables import INDEX
from action_gap.nn.training_mode import forward
from action_gap.spec import DiscreteActions, Spec

# What an actor's outputs mean: an action before its tanh; the mean and log-std of a Gaussian before its tanh;
# the mean of a Gaussian that is clipped to the bounds; logits.
TANH, SQUASHED, GAUSSIAN, CATEGORICAL = "tanh", "squashed", "gaussian", "categorical"
LOG_STD_RANGE = (-20.0, 2.0)


def dense_network(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    *,
    activation: str = "relu",
    seed: int = 0,
    wide_start: bool = False,
    output_gain: float = 1.0,
    layer_norm: bool = False,
    name: str | None = None,
) -> keras.Sequential:
    """A small `output_gain` starts every output near 0, as an actor's should be. `layer_norm` follows activations."""
    layers: list[Any] = dense_layers(hidden, outputs, activation, seed, wide_start)
    for place in range(len(hidden) * layer_norm, 0, -1):
        layers.insert(place, keras.layers.LayerNormalization(epsilon=1e-6, name=f"norm{place}", **IN_FLOAT32))
    network = keras.Sequential([keras.Input((inputs,)), *layers], name=name)
    layers[-1].kernel.assign(output_gain * layers[-1].kernel)
    return network


def embedded_width(spec: Spec) -> int:
    """A network's inputs for one observation, under any embedding but soft-hot: categories are one-hot."""
    return sum(feature.categories or 1 for feature in spec.features)


def action_width(spec: Spec) -> int:
    """How many discrete actions, or how many dimensions of a continuous one."""
    return spec.actions.count if isinstance(spec.actions, DiscreteActions) else len(spec.actions.names)


class ActionRange:
    """Finite bounds [A], and the map between them and [-1, 1]. It serves arrays and tensors alike."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = np.array(low, np.float32), np.array(high, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            self.half = (self.high - self.low) / 2
        if not (np.isfinite(self.half) & (self.half > 0)).all():
            raise DataError(
                f"Each action needs finite limits with room between them, and these run from {self.low.tolist()} "
                f"to {self.high.tolist()}. Give the environment's Box such limits."
            )
        self.centre = self.low + self.half

    @classmethod
    def of(cls, spec: Spec, bounds: Any = None) -> Self:
        """`bounds` (low, high) stand in for the spec's own."""
        if isinstance(spec.actions, DiscreteActions):
            raise DataError("This network needs continuous actions, and these are discrete.")
        return cls(*(spec.actions.bounds if bounds is None else bounds))

    def from_unit(self, actions: Any) -> Any:
        return actions * self.half + self.centre

    def to_unit(self, actions: Any) -> Any:
        return (actions - self.centre) / self.half


class _Wrapped(keras.Model):
    """A built network and its embedding, saved with the settings that a subclass passes up."""

    def __init__(self, spec: Spec, network: keras.Model, embedding: Any, bounds: Any, **settings: Any) -> None:
        super().__init__()
        self.spec, self.network, self.embedding = spec, network, embedding
        bounds = None if bounds is None else np.asarray(bounds).tolist()
        # As text, because Keras would wrap lists and dicts for tracking.
        self._settings = json.dumps({"spec": spec.to_json(), "bounds": bounds, **settings})

    def embedded(self, states: Tensor) -> Tensor:
        return embed(ops.cast(states, "float32"), self.spec, self.embedding)

    def copy(self) -> Self:
        return copy_model(self)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("network", "embedding")}
        return {"settings": self._settings, **parts}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        settings = json.loads(config["settings"])
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("network", "embedding")}
        return cls(Spec.from_json(settings.pop("spec")), **parts, **settings)


@keras.saving.register_keras_serializable("actiongap")
class Actor(_Wrapped):
    """`actor(states)` is the greedy action: values [B, A] within the bounds, or indices [B].

    `network` has an output for each action or dimension, and two (means, then log-stds) under a squashed head.
    A Gaussian head has one `log_std` a dimension, in units of half the range, which does not depend on the state.
    """

    def __init__(
        self,
        spec: Spec,
        network: keras.Model,
        head: str = TANH,
        *,
        embedding: keras.layers.Layer | None = None,
        bounds: Any = None,
        log_std: float = 0.0,
        learn_std: bool = True,
    ) -> None:
        super().__init__(spec, network, embedding, bounds, head=head, log_std=log_std, learn_std=learn_std)
        self.head = head
        if head != CATEGORICAL:
            self.range = ActionRange.of(spec, bounds)
        if head == GAUSSIAN:
            start = keras.initializers.Constant(log_std)
            self.log_std = self.add_weight((action_width(spec),), start, trainable=learn_std, name="log_std")
        self.built = True

    @staticmethod
    def output_count(spec: Spec, head: str) -> int:
        return action_width(spec) * (2 if head == SQUASHED else 1)

    def outputs_at(self, states: Tensor) -> Tensor:
        """The network's own outputs, which under a categorical head are the logits [B, A]."""
        return checked_outputs(forward(self.network, self.embedded(states)), self.output_count(self.spec, self.head))

    def gaussian(self, states: Tensor) -> Gaussian:
        """The mean and log-std, [B, A] each, before the tanh or clip and the stretch to the bounds."""
        outputs = self.outputs_at(states)
        if self.head == GAUSSIAN:
            return Gaussian(outputs, ops.zeros_like(outputs) + self.log_std)
        mean, log_std = ops.split(outputs, 2, axis=1)
        return Gaussian(mean, clip_passing_gradient(log_std, *LOG_STD_RANGE))

    def distribution(self, states: Tensor) -> Any:
        return Categorical(self.outputs_at(states)) if self.head == CATEGORICAL else self.gaussian(states)

    def call(self, states: Tensor) -> Tensor:
        outputs = self.outputs_at(states)
        if self.head == CATEGORICAL:
            return ops.cast(ops.argmax(outputs, axis=1), INDEX)
        mean = outputs[:, : action_width(self.spec)] if self.head == SQUASHED else outputs
        return self.range.from_unit(ops.clip(mean, -1.0, 1.0) if self.head == GAUSSIAN else ops.tanh(mean))


@keras.saving.register_keras_serializable("actiongap")
class Critic(_Wrapped):
    """`critic((states, actions))` is Q [B] or, without `takes_actions`, `critic(states)` is V [B].

    Values are in reward units, and `network`'s one output is the value times `scale`.
    """

    def __init__(
        self,
        spec: Spec,
        network: keras.Model,
        *,
        takes_actions: bool = True,
        embedding: keras.layers.Layer | None = None,
        bounds: Any = None,
        scale: float = 1.0,
    ) -> None:
        super().__init__(spec, network, embedding, bounds, takes_actions=takes_actions, scale=float(scale))
        self.takes_actions, self.scale = takes_actions, float(scale)
        if takes_actions:
            self.range = ActionRange.of(spec, bounds)
        self.built = True

    def call(self, inputs: Any) -> Tensor:
        if self.takes_actions:
            inputs = ops.concatenate([self.embedded(inputs[0]), self.range.to_unit(inputs[1])], axis=1)
        else:
            inputs = self.embedded(inputs)
        return ops.squeeze(checked_outputs(forward(self.network, inputs), 1), axis=1) / self.scale


def lowest_value(critics: Sequence[Critic], states: Tensor, actions: Tensor) -> Tensor:
    """The smallest Q [B] that any of the critics gives (Fujimoto et al. 2018)."""
    lowest = critics[0]((states, actions))
    for critic in critics[1:]:
        lowest = ops.minimum(lowest, critic((states, actions)))
    return lowest


def copy_model(model: Any, compiled: bool = True) -> Any:
    """A twin with its own weights. It is made as loading makes one, so a model that copies will also load.

    Without `compiled`, it lacks any loss and optimizer that `model.compile` set.
    """
    try:
        config = keras.saving.serialize_keras_object(model)
        if not compiled:
            config.pop("compile_config", None)
        twin = keras.saving.deserialize_keras_object(config, safe_mode=True)
        twin.set_weights(model.get_weights())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UsageError(
            "A network cannot be rebuilt from its config, so it could not be saved and loaded. Use no Lambda layer, "
            f"and register your own classes with keras.saving.register_keras_serializable. ({brief(error)})"
        ) from error
    return twin


def checked_outputs(outputs: Tensor, count: int) -> Tensor:
    """Any other shape would broadcast without a word."""
    if tuple(outputs.shape[1:]) != (count,):
        raise UsageError(f"A network must give {count} output(s) a row, not shape {tuple(outputs.shape[1:])}.")
    return outputs
