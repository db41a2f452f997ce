"""Conservative Q-learning for continuous actions: CQL(H) of Kumar et al. (2020), on a soft actor-critic.

As in the authors' code, targets leave out the entropy, and the penalty's integral over actions is importance-sampled
from a uniform distribution and from the actor at the state and at the next state. Densities are on [-1, 1].
"""

import math

import keras
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import SQUASHED, action_width, lowest_value
from action_gap.nn.descent import polyak_average
from action_gap.nn.distributions import squashed_gaussian
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.offline.actors import build_actor, build_critic, scheduled_adam
from action_gap.offline.bootstrap import next_value_bounds, value_scale
from action_gap.offline.configs import CqlConfig
from action_gap.offline.critic_policy import CriticPolicy, fit_critic_policy
from action_gap.offline.interface import Fitted, Train

# The actor must move more slowly than the critics, or it finds their errors before the penalty has lowered them.
_ACTOR_RATE = 1 / 3


class ConservativeActorCritic:
    """Each critic minimises (Q(s, a) - target)^2 / 2 + weight (T log integral exp(Q(s, .) / T) - Q(s, a))."""

    def __init__(self, config: CqlConfig, memory: Memory, weight: float, temperature: float) -> None:
        data = memory.transitions(config.gamma)
        self._config, self._scale, self._bounds = config, value_scale(data), next_value_bounds(config, data)
        self._weight, self._temperature, self._width = weight, temperature, action_width(memory.spec)
        self.actor = build_actor(config, memory, data.action, SQUASHED)
        self.critics = [build_critic(config, memory, self._scale, number) for number in (1, 2)]
        self.target_critics = [critic.copy() for critic in self.critics]
        self.log_entropy_weight = keras.Variable(math.log(temperature), dtype="float32", name="log_entropy_weight")
        self._critic_minimizer = Minimizer(
            scheduled_adam(config.lr, config.steps, config.schedule), weights_of(*self.critics)
        )
        self._actor_minimizer = Minimizer(
            scheduled_adam(_ACTOR_RATE * config.lr, config.steps, config.schedule),
            [*weights_of(self.actor), self.log_entropy_weight],
        )
        self.random = RandomStream(config.seed)

    def update(self, batch: Transitions) -> Tensor:
        targets, (actions, log_densities) = self.targets(batch), self.proposals(batch)
        loss = self._critic_minimizer.minimize(lambda: self.critic_loss(batch, targets, actions, log_densities))
        self._actor_minimizer.minimize(lambda: self.actor_loss(batch.observation))
        for target, critic in zip(self.target_critics, self.critics, strict=True):
            polyak_average(target, critic, self._config.polyak)
        return loss

    def targets(self, batch: Transitions) -> Tensor:
        actions = self._drawn(batch.next_observation, 1)[0][:, 0]
        values = lowest_value(self.target_critics, batch.next_observation, actions)
        return batch.reward + batch.discount * ops.clip(values, *self._bounds)

    def proposals(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Actions [B, K, A], and the log-density [B, K] of each under its own source."""
        count = self._config.action_samples
        even = 2 * self.random.uniform((ops.shape(batch.action)[0], count, self._width)) - 1
        uniform = self.actor.range.from_unit(even), ops.zeros_like(even[..., 0]) - self._width * math.log(2)
        sources = uniform, self._drawn(batch.observation, count), self._drawn(batch.next_observation, count)
        actions, log_densities = (ops.concatenate(parts, axis=1) for parts in zip(*sources, strict=True))
        return actions, log_densities

    def critic_loss(self, batch: Transitions, targets: Tensor, actions: Tensor, log_densities: Tensor) -> Tensor:
        """Times 2 scale^2, which makes the first term the other learners' loss."""
        count, scale, losses = actions.shape[1], self._scale, []
        actions = ops.reshape(ops.concatenate([batch.action[:, None], actions], axis=1), (-1, self._width))
        states = ops.repeat(batch.observation, count + 1, axis=0)
        for critic in self.critics:
            values = ops.reshape(critic((states, actions)), (-1, count + 1))
            exponents = (values[:, 1:] - values[:, :1]) / self._temperature - log_densities
            penalty = self._temperature * (ops.logsumexp(exponents, axis=1) - math.log(count))
            errors = scale * (values[:, 0] - targets)
            losses.append(ops.square(errors) + (2 * self._weight * scale) * (scale * penalty))
        return ops.mean(ops.stack(losses))

    def actor_loss(self, states: Tensor) -> Tensor:
        """With a term that moves only the entropy's weight, towards an entropy of -1 for each dimension."""
        actions, log_densities = (part[:, 0] for part in self._drawn(states, 1))
        weight = ops.stop_gradient(ops.exp(self.log_entropy_weight))
        soft_values = lowest_value(self.critics, states, actions) - weight * log_densities
        excess_entropy = ops.stop_gradient(self._width - ops.mean(log_densities))
        return -self._scale * ops.mean(soft_values) + self.log_entropy_weight * excess_entropy

    def _drawn(self, states: Tensor, count: int) -> tuple[Tensor, Tensor]:
        mean, log_std = self.actor.gaussian(states)
        noise = self.random.normal((ops.shape(mean)[0], count, self._width))
        actions, log_densities = squashed_gaussian(mean[:, None], log_std[:, None], noise)
        return self.actor.range.from_unit(actions), log_densities


def fit(config: CqlConfig, memory: Memory, train: Train, weight: float, temperature: float) -> Fitted:
    learner = ConservativeActorCritic(config, memory, weight, temperature)
    policy = CriticPolicy(learner.actor, learner.critics, memory.irresolution)
    return fit_critic_policy(policy, learner.update, config, memory, train)
