"""Soft actor-critic (Haarnoja et al. 2018), with a learned temperature or, as first published, a V network."""

import math

import keras
import numpy as np
from keras import ops

from action_gap.agents import exploration
from action_gap.agents.configs import SacConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.parts import AgentParts
from action_gap.agents.replay import Replay
from action_gap.data.transitions import Transitions
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import SQUASHED, Critic, action_width, lowest_value
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.descent import polyak_average
from action_gap.nn.distributions import squashed_gaussian
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.randomness import RandomStream


class Sac:
    """Entropy is that of the action mapped to [-1, 1], so the action's units change nothing."""

    losses = ("critic_loss", "actor_loss", "entropy", "temperature")

    def __init__(self, config: SacConfig, parts: AgentParts) -> None:
        self.actor, self.critics = parts.actor(SQUASHED), [parts.critic(), parts.critic()]
        self.value = parts.critic(takes_actions=False) if config.value_network else None
        self._bootstrapped = self.critics if self.value is None else [self.value]
        self._targets = [critic.copy() for critic in self._bootstrapped]
        self.log_temperature = keras.Variable(math.log(config.temperature), dtype="float32", name="log_temperature")
        self._target_entropy = -action_width(parts.spec) if config.target_entropy is None else config.target_entropy

        fitted = self.critics if self.value is None else [*self.critics, self.value]
        self._critic_minimizer = Minimizer(parts.critic_optimizer(), weights_of(*fitted))
        self._actor_minimizer = Minimizer(parts.actor_optimizer(), weights_of(self.actor))
        self._temperature_minimizer = Minimizer(parts.adam(), [self.log_temperature])
        self.policy = ActorPolicy(self.actor, config.irresolution)
        self.acting_copy = ActingCopy(parts.spec, parts.embedding, [self.actor.network])
        self._config, self._scale = config, parts.value_scale
        self._random, self._rng = RandomStream(parts.seed()), parts.generator()

    def explore(self, features: np.ndarray, ages: list[int], progress: float) -> Choice:
        return exploration.squashed(self.acting_copy(features), self.actor.range, self._rng)

    def learn(self, replay: Replay) -> tuple[Tensor, ...]:
        return self.update(replay.draw(self._config.batch_size))

    def update(self, batch: Transitions) -> tuple[Tensor, ...]:
        targets = self.targets(batch)

        def actor_loss_and_draw() -> tuple[Tensor, Tensor, Tensor]:
            soft_values, log_density = self.soft_values(self.critics, batch.observation)
            return -self._scale * ops.mean(soft_values), soft_values, log_density

        actor_loss, soft_values, log_density = self._actor_minimizer.minimize(actor_loss_and_draw)

        def critic_loss() -> Tensor:
            errors = [critic((batch.observation, batch.action)) - targets for critic in self.critics]
            if self.value is not None:
                errors.append(self.value(batch.observation) - soft_values)
            return sum(ops.mean(ops.square(self._scale * error)) for error in errors) / len(errors)

        loss, entropy = self._critic_minimizer.minimize(critic_loss), -ops.mean(log_density)
        if self._config.learn_temperature:
            self._temperature_minimizer.minimize(lambda: self.log_temperature * (entropy - self._target_entropy))
        for target, source in zip(self._targets, self._bootstrapped, strict=True):
            polyak_average(target, source, self._config.polyak)
        return loss, actor_loss, entropy, ops.exp(self.log_temperature)

    def targets(self, batch: Transitions) -> Tensor:
        """[B], in reward units."""
        if self.value is not None:
            return batch.reward + batch.discount * self._targets[0](batch.next_observation)
        return batch.reward + batch.discount * self.soft_values(self._targets, batch.next_observation)[0]

    def soft_values(self, critics: list[Critic], states: Tensor) -> tuple[Tensor, Tensor]:
        """Q - temperature log pi at one drawn action for each state, and that log pi, [B] each."""
        mean, log_std = self.actor.gaussian(states)
        actions, log_density = squashed_gaussian(mean, log_std, self._random.normal(ops.shape(mean)))
        values = lowest_value(critics, states, self.actor.range.from_unit(actions))
        return values - ops.exp(self.log_temperature) * log_density, log_density
