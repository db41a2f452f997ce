"""Implicit Q-learning (Kostrikov et al. 2022): values from logged actions alone, and cloning weighted by advantage."""

import math

from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import lowest_value
from action_gap.nn.descent import expectile_loss, polyak_average
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.offline import discrete_iql
from action_gap.offline.actors import build_actor, build_critic, scheduled_adam
from action_gap.offline.bc import cloning_losses
from action_gap.offline.bootstrap import next_value_bounds, value_scale
from action_gap.offline.configs import IqlConfig
from action_gap.offline.critic_policy import CriticPolicy, fit_critic_policy
from action_gap.offline.interface import Fitted, Train


def advantage_weights(advantages: Tensor, beta: float, most: float) -> Tensor:
    """exp(beta A / the batch's root mean square of A), so that the units of reward do not matter."""
    typical = ops.sqrt(ops.mean(ops.square(advantages))) + 1e-12
    return ops.exp(ops.minimum(beta * advantages / typical, math.log(most)))


class ImplicitLearner:
    def __init__(self, config: IqlConfig, memory: Memory, data: Transitions) -> None:
        self._config, self._scale, self._bounds = config, value_scale(data), next_value_bounds(config, data)
        self.actor = build_actor(config, memory, data.action)
        self.critics = [build_critic(config, memory, self._scale, number) for number in (1, 2)]
        self.value = build_critic(config, memory, self._scale, 3, takes_actions=False)
        self._targets = [critic.copy() for critic in self.critics]
        # Each loss reaches only its own network, and Adam treats each weight apart, so one optimizer serves all.
        weights = weights_of(self.actor, self.value, *self.critics)
        self._minimizer = Minimizer(scheduled_adam(config.lr, config.steps, config.schedule), weights)

    def update(self, batch: Transitions) -> Tensor:
        loss = self._minimizer.minimize(lambda: self._loss(batch))
        for target, critic in zip(self._targets, self.critics, strict=True):
            polyak_average(target, critic, self._config.polyak)
        return loss

    def _loss(self, batch: Transitions) -> Tensor:
        config, states, actions = self._config, batch.observation, batch.action
        logged_values = ops.stop_gradient(lowest_value(self._targets, states, actions))
        advantages = self._scale * (logged_values - self.value(states))
        next_values = ops.clip(self.value(batch.next_observation), *self._bounds)
        targets = ops.stop_gradient(batch.reward + batch.discount * next_values)
        errors = [self._scale * (critic((states, actions)) - targets) for critic in self.critics]
        weights = ops.stop_gradient(advantage_weights(advantages, config.beta, config.max_weight))
        actor_loss = ops.mean(weights * cloning_losses(self.actor, states, actions))
        return ops.mean(ops.square(ops.stack(errors))) + expectile_loss(advantages, config.expectile) + actor_loss


def fit(config: IqlConfig, memory: Memory, train: Train) -> Fitted:
    if memory.spec.discrete:
        return discrete_iql.fit(config, memory, train)
    learner = ImplicitLearner(config, memory, memory.transitions(config.gamma))
    policy = CriticPolicy(learner.actor, learner.critics, memory.irresolution)
    return fit_critic_policy(policy, learner.update, config, memory, train)
