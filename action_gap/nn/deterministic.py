"""The deterministic actor-critic update behind DDPG, TD3 and TD3+BC. It learns from replay or a dataset alike."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import ops

from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import Actor, Critic, lowest_value
from action_gap.nn.descent import polyak_average
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import update_if
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.nn.runtime.variables import COUNTER


class ActorCriticLosses(NamedTuple):
    """The critics' mean squared error in scaled units, and the actor's loss at its latest step."""

    critic_loss: Tensor
    actor_loss: Tensor


class DeterministicActorCritic:
    """One critic and the defaults are DDPG. Two, with a `delay` and `target_noise`, are TD3.

    Noise is in units of half the action range. `cloning` is TD3+BC's alpha (Fujimoto and Gu 2021): the actor
    minimises its mean squared distance from the logged action, in the same units, less alpha Q / mean |Q|.
    That mean is taken to be at least `least_size`, in reward units.
    """

    def __init__(
        self,
        actor: Actor,
        critics: Sequence[Critic],
        actor_optimizer: keras.optimizers.Optimizer,
        critic_optimizer: keras.optimizers.Optimizer,
        *,
        polyak: float,
        delay: int = 1,
        target_noise: float = 0.0,
        noise_clip: float = 0.5,
        cloning: float | None = None,
        least_size: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.actor, self.critics = actor, list(critics)
        self.target_actor, self.target_critics = actor.copy(), [critic.copy() for critic in critics]
        self._actor_minimizer = Minimizer(actor_optimizer, weights_of(actor))
        self._critic_minimizer = Minimizer(critic_optimizer, weights_of(*critics))
        self._polyak, self._delay, self._cloning, self._least_size = polyak, delay, cloning, least_size
        self._target_noise, self._noise_clip = float(target_noise), float(noise_clip)
        self._random = RandomStream(seed)
        self._updates = keras.Variable(0, dtype=COUNTER, trainable=False, name="updates")
        self._actor_loss = keras.Variable(0.0, dtype="float32", trainable=False, name="actor_loss")

    def update(self, batch: Transitions) -> ActorCriticLosses:
        """A step of the critics and, on every `delay`th call, of the actor and the target networks."""
        targets = self.targets(batch)
        critic_loss = self._critic_minimizer.minimize(lambda: self.critic_loss(batch, targets))
        if self._delay == 1:
            return ActorCriticLosses(critic_loss, self._improve_actor(batch))
        updates, latest = self._updates.value + 1, ops.copy(self._actor_loss)
        self._updates.assign(updates)
        actor_loss = update_if(updates % self._delay == 0, lambda: self._improve_actor(batch), lambda: latest)
        self._actor_loss.assign(actor_loss)
        return ActorCriticLosses(critic_loss, actor_loss)

    def targets(self, batch: Transitions) -> Tensor:
        """[B], in reward units."""
        actions = self.target_actions(batch.next_observation)
        return batch.reward + batch.discount * lowest_value(self.target_critics, batch.next_observation, actions)

    def target_actions(self, states: Tensor) -> Tensor:
        actions, bounds = self.target_actor(states), self.actor.range
        if not self._target_noise:
            return actions
        noise = self._target_noise * self._random.normal(ops.shape(actions))
        noise = ops.clip(noise, -self._noise_clip, self._noise_clip)
        return ops.clip(actions + noise * bounds.half, bounds.low, bounds.high)

    def critic_loss(self, batch: Transitions, targets: Tensor) -> Tensor:
        errors = [critic.scale * (critic((batch.observation, batch.action)) - targets) for critic in self.critics]
        return sum(ops.mean(ops.square(error)) for error in errors) / len(errors)

    def actor_loss(self, batch: Transitions) -> Tensor:
        actions = self.actor(batch.observation)
        values = self.critics[0].scale * self.critics[0]((batch.observation, actions))
        if self._cloning is None:
            return -ops.mean(values)
        distance = ops.square((actions - batch.action) / self.actor.range.half)
        return ops.mean(distance) - self._cloning * self.relative_value(values)

    def relative_value(self, values: Tensor) -> Tensor:
        """The mean of scaled values [B] over their mean size, through which no gradient passes."""
        size = ops.maximum(ops.mean(ops.abs(values)), self.critics[0].scale * self._least_size)
        return ops.mean(values) / ops.stop_gradient(size + 1e-12)

    def _improve_actor(self, batch: Transitions) -> Tensor:
        loss = self._actor_minimizer.minimize(lambda: self.actor_loss(batch))
        for target, source in zip([self.target_actor, *self.target_critics], [self.actor, *self.critics], strict=True):
            polyak_average(target, source, self._polyak)
        return loss
