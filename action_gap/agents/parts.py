"""The parts that agents are built from: default networks and optimizers, or the user's own."""

from functools import partial
from typing import Any

import keras
import numpy as np

from action_gap.agents.configs import AgentConfig, DeterministicConfig
from action_gap.agents.exploration import ActionNoise
from action_gap.data.transitions import Transitions
from action_gap.errors import UsageError
from action_gap.nn.actor_critic import (
    ActionRange,
    Actor,
    Critic,
    action_width,
    copy_model,
    dense_network,
    embedded_width,
)
from action_gap.nn.convolution import picture_network
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.user_networks import Inputs, as_model, check_network, seed_dropout
from action_gap.spec import Spec

# A new actor's outputs are about this small, so that it starts in the middle of its range, or uniform.
_ACTOR_GAIN = 0.01


class AgentParts:
    """Build within the device's scope. The loop keeps `progress`, the share of the run that has passed, current.

    An off-policy agent also gets the `warmup`'s transitions, and the `value_scale` that suits their rewards.
    """

    def __init__(
        self,
        config: AgentConfig,
        spec: Spec,
        time_limit: int,
        embedding: keras.layers.Layer | None = None,
        warmup: Transitions | None = None,
        value_scale: float = 1.0,
    ) -> None:
        self.config, self.spec, self.time_limit = config, spec, time_limit
        self.embedding, self.warmup, self.value_scale = embedding, warmup, value_scale
        self.progress = keras.Variable(0.0, dtype="float32", trainable=False, name="progress")
        self._seeds = np.random.default_rng(config.seed)
        self._own_weights: list[np.ndarray] = []
        self._generators: list[np.random.Generator] = []
        self._noises: list[ActionNoise] = []

    def seed(self) -> int:
        """Another seed on each call."""
        return int(self._seeds.integers(2**31))

    def generator(self) -> np.random.Generator:
        self._generators.append(np.random.default_rng(self.seed()))
        return self._generators[-1]

    def action_noise(self, config: DeterministicConfig, bounds: ActionRange) -> ActionNoise:
        self._noises.append(ActionNoise(config, bounds, self.generator()))
        return self._noises[-1]

    def random_state(self) -> dict[str, Any]:
        """Of all the chance that the agent draws in NumPy."""
        return {
            "generators": [generator.bit_generator.state for generator in self._generators],
            "noises": [noise.process.latest for noise in self._noises],
        }

    def restore(self, state: dict[str, Any]) -> None:
        for generator, saved in zip(self._generators, state["generators"], strict=True):
            generator.bit_generator.state = saved
        for noise, latest in zip(self._noises, state["noises"], strict=True):
            noise.process.latest = latest

    def actor(self, head: str, **settings: Any) -> Actor:
        outputs = Actor.output_count(self.spec, head)
        network = self.network("actor_network", embedded_width(self.spec), outputs, _ACTOR_GAIN)
        return Actor(self.spec, network, head, embedding=self.embedding, **settings)

    def critic(self, takes_actions: bool = True) -> Critic:
        inputs = embedded_width(self.spec) + (action_width(self.spec) if takes_actions else 0)
        network = self.network("critic_network", inputs, 1)
        return Critic(self.spec, network, takes_actions=takes_actions, embedding=self.embedding, scale=self.value_scale)

    def network(self, role: str, inputs: Any, outputs: int, output_gain: float = 1.0) -> keras.Model:
        """The config's network for `role`, or else the default one. `inputs` is a count, or the shape of a picture."""
        config, own = self.config, getattr(self.config, role)
        if own is None:
            build = partial(picture_network, self.spec) if self.spec.picture else partial(dense_network, inputs)
            return build(
                config.hidden,
                outputs,
                activation=config.activation,
                seed=self.seed(),
                output_gain=output_gain,
                name=role,
            )
        network = as_model(role, own, inputs, outputs)
        self._check(role, network, inputs, outputs)
        seed_dropout(network, np.random.default_rng([config.seed, 2, len(self._own_weights)]))
        return network

    def _check(self, role: str, network: Any, inputs: Inputs, outputs: int) -> None:
        check_network(role, network, inputs, outputs)
        if device_of(network) != (wanted := device_of(self.progress)):
            raise UsageError(f"{role} lives on {device_of(network)}, not {wanted}. Pass a function that builds it.")
        weights = np.concatenate([np.ravel(weight) for weight in copy_model(network).get_weights()])
        if any(np.array_equal(weights, earlier) for earlier in self._own_weights):
            raise UsageError(
                f"This agent has several networks, and two would start equal. Make {role} a function of (inputs, "
                "outputs) that builds a new model, with its own initializers, on each call."
            )
        self._own_weights.append(weights)

    def actor_optimizer(self) -> keras.optimizers.Optimizer:
        config: Any = self.config
        return self.adam(config.actor_lr) if config.actor_optimizer is None else config.actor_optimizer

    def critic_optimizer(self) -> keras.optimizers.Optimizer:
        return self.adam() if self.config.critic_optimizer is None else self.config.critic_optimizer

    def adam(self, rate: float | None = None) -> keras.optimizers.Adam:
        start = float(rate or self.config.lr)
        if self.config.schedule == "constant":
            return keras.optimizers.Adam(start)
        return keras.optimizers.Adam(lambda: start * (1 - self.progress))
