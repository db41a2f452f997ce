"""Deterministic policy gradient (Silver et al. 2014) with a critic that learns from lambda-returns."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from action_gap.agents.configs import DpgConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.parts import AgentParts
from action_gap.agents.replay import Replay
from action_gap.errors import UsageError
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import TANH, copy_model
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.descent import polyak_average
from action_gap.nn.episodes import Episodes, steps_as_rows, swap_batch_and_time
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.traces import lambda_returns
from action_gap.nn.training_mode import forward


class DpgLosses(NamedTuple):
    """The two losses, as weighted means over the steps that are not padding.

    Attributes:
        actor_loss: Minus Q at the actor's action.
        critic_loss: The squared error of Q, scaled by `value_loss_scale`.
    """

    actor_loss: Tensor
    critic_loss: Tensor


class DpgGradients(NamedTuple):
    """Each network's gradient of its own loss.

    Attributes:
        actor: A tensor for each of the actor's `trainable_variables`, in their order.
        critic: The same for the critic.
        losses: The losses that were differentiated.
    """

    actor: list[Tensor]
    critic: list[Tensor]
    losses: DpgLosses


class DpgLearner:
    """Deterministic policy gradient on padded `Episodes`, with a critic that learns from lambda-returns.

    Args:
        actor: A built Keras model. `actor(states)` is [B, A].
        critic: A built Keras model. `critic((states, actions))` is [B] or [B, 1].
        actor_optimizer: The actor's optimizer.
        critic_optimizer: The critic's optimizer.
        value_loss_scale: A factor on the critic's loss.
        polyak: Targets come from copies that trail the models at this rate or, at 1, from the models themselves.
    """

    def __init__(
        self,
        actor: keras.Model,
        critic: keras.Model,
        actor_optimizer: keras.optimizers.Optimizer,
        critic_optimizer: keras.optimizers.Optimizer,
        *,
        value_loss_scale: float = 1.0,
        polyak: float = 1.0,
    ) -> None:
        if not (actor.trainable_variables and critic.trainable_variables):
            raise UsageError("The actor and the critic must be built, and have weights to train. Call each once first.")
        self.actor, self.critic = actor, critic
        self._targets = (actor, critic) if polyak == 1 else (copy_model(actor), copy_model(critic))
        self._actor_minimizer = Minimizer(actor_optimizer, weights_of(actor))
        self._critic_minimizer = Minimizer(critic_optimizer, weights_of(critic))
        self._value_loss_scale, self._polyak = value_loss_scale, polyak

    def targets(self, episodes: Episodes, trace_decay: Any) -> Tensor:
        """Lambda-returns [B, T], which bootstrap from the value of the actor's own next action."""
        episodes = episodes.cleaned()
        actor, critic = self._targets
        reached = steps_as_rows(episodes.next_observation)
        next_value = ops.reshape(critic((reached, actor(reached))), ops.shape(episodes.reward))
        decay = ops.broadcast_to(ops.cast(trace_decay, "float32"), ops.shape(episodes.reward))
        steps = (episodes.reward, episodes.discount, next_value, episodes.last, decay)
        return ops.stop_gradient(swap_batch_and_time(lambda_returns(*map(swap_batch_and_time, steps))))

    def losses(self, episodes: Episodes, trace_decay: Any) -> DpgLosses:
        """Both networks' losses. Nothing is changed.

        Args:
            episodes: The batch.
            trace_decay: Lambda: a number, or one for each step, [B, T].
        """
        targets, episodes = self.targets(episodes, trace_decay), episodes.cleaned()
        return DpgLosses(self._actor_loss(episodes), self._critic_loss(episodes, targets))

    def gradients(self, episodes: Episodes, trace_decay: Any) -> DpgGradients:
        """Both networks' gradients, which are not applied.

        Each network runs in training mode in its own loss, and its regularizers add to its gradient. Batch
        normalisation there counts padding among the rows.

        Args:
            episodes: The batch.
            trace_decay: Lambda: a number, or one for each step, [B, T].
        """
        targets, episodes = self.targets(episodes, trace_decay), episodes.cleaned()
        actor_loss, for_actor = self._actor_minimizer.gradients(lambda: self._actor_loss(episodes))
        critic_loss, for_critic = self._critic_minimizer.gradients(lambda: self._critic_loss(episodes, targets))
        return DpgGradients(for_actor, for_critic, DpgLosses(actor_loss, critic_loss))

    def fit(self, episodes: Episodes, trace_decay: Any) -> DpgLosses:
        """Update both networks once, and return the losses from before the update.

        Args:
            episodes: The batch.
            trace_decay: Lambda: a number, or one for each step, [B, T].
        """
        gradients = self.gradients(episodes, trace_decay)
        self._actor_minimizer.apply(gradients.actor)
        self._critic_minimizer.apply(gradients.critic)
        if self._polyak < 1:
            for target, source in zip(self._targets, (self.actor, self.critic), strict=True):
                polyak_average(target, source, self._polyak)
        return gradients.losses

    def _actor_loss(self, episodes: Episodes) -> Tensor:
        states = steps_as_rows(episodes.observation)
        return -_weighted_mean(forward(self.critic, (states, forward(self.actor, states))), episodes)

    def _critic_loss(self, episodes: Episodes, targets: Tensor) -> Tensor:
        # The critic is fitted where the reward was earned: at the logged action, not at the actor's.
        values = forward(self.critic, (steps_as_rows(episodes.observation), steps_as_rows(episodes.action)))
        return self._value_loss_scale * _weighted_mean(
            (ops.reshape(values, ops.shape(targets)) - targets) ** 2, episodes
        )


def _weighted_mean(values: Tensor, episodes: Episodes) -> Tensor:
    shares = steps_as_rows(episodes.weight)
    shares = ops.divide_no_nan(shares, ops.sum(shares))
    return ops.sum(shares * ops.reshape(values, ops.shape(shares)))


class Dpg:
    losses = DpgLosses._fields

    def __init__(self, config: DpgConfig, parts: AgentParts) -> None:
        self.actor, self.critics = parts.actor(TANH), [parts.critic()]
        self.learner = DpgLearner(
            self.actor,
            self.critics[0],
            parts.actor_optimizer(),
            parts.critic_optimizer(),
            value_loss_scale=config.value_loss_scale * parts.value_scale**2,
            polyak=config.polyak,
        )
        self.policy = ActorPolicy(self.actor, config.irresolution)
        self.acting_copy = ActingCopy(parts.spec, parts.embedding, [self.actor.network])
        self._config, self._noise = config, parts.action_noise(config, self.actor.range)

    def explore(self, features: np.ndarray, ages: list[int], progress: float) -> Choice:
        return self._noise(self.acting_copy(features), ages)

    def learn(self, replay: Replay) -> DpgLosses:
        config = self._config
        stretches, _ = replay.draw_stretches(max(config.batch_size // config.trace_length, 1), config.trace_length)
        return self.learner.fit(stretches, config.trace_decay)
