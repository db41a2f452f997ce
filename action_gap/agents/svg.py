"""Stochastic value gradients (Heess et al. 2015): back through a learned model, along replayed real trajectories."""

import math

import numpy as np
from keras import ops

from action_gap.agents import exploration
from action_gap.agents.configs import SvgConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.parts import AgentParts
from action_gap.agents.replay import Replay
from action_gap.data.transitions import Transitions
from action_gap.errors import DataError, UsageError
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import TANH, action_width
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.descent import polyak_average
from action_gap.nn.distributions import gaussian_log_likelihood
from action_gap.nn.dynamics import DynamicsModel, Steps
from action_gap.nn.episodes import Episodes, steps_as_rows
from action_gap.nn.layers import Standardize, safe_spread
from action_gap.nn.optimizing import Minimizer, clip_by_norm, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_gradients import action_gradients

# Importance weights are cut here, as in the paper.
_LARGEST_WEIGHT = 5.0
_FEWEST_TRAJECTORIES = 4


class Svg:
    """With a finite horizon, a critic values each trajectory's end as V(s) = Q(s, actor(s))."""

    def __init__(self, config: SvgConfig, parts: AgentParts) -> None:
        _refuse_unsuitable(config, parts)
        assert parts.warmup is not None
        self.actor, self.critics = parts.actor(TANH), [parts.critic()] if config.horizon < math.inf else []
        self.losses = ("model_loss", "gradient_norm", *(["critic_loss"] if self.critics else []))
        self._standardize = Standardize.from_data(parts.warmup.observation)
        change = (parts.warmup.next_observation - parts.warmup.observation) / self._standardize.spread
        outcome = np.column_stack([change, parts.warmup.reward])
        # What was constant in the warm-up may vary later, so no spread is left at 0.
        spread = safe_spread(np.where(np.ptp(outcome, axis=0) > 0, outcome.std(axis=0), 0))
        self.model = DynamicsModel(
            1, outcome.mean(axis=0), spread.tolist(), False, config.model_hidden, parts.seed(), action_width(parts.spec)
        )
        self._model_minimizer = Minimizer(parts.adam(), weights_of(self.model))
        self._actor_minimizer = Minimizer(parts.actor_optimizer(), weights_of(self.actor))
        if self.critics:
            self._target = self.critics[0].copy()
            self._critic_minimizer = Minimizer(parts.critic_optimizer(), weights_of(*self.critics))
        self.policy = ActorPolicy(self.actor, config.irresolution)
        self.acting_copy = ActingCopy(parts.spec, parts.embedding, [self.actor.network])
        self._config, self._scale, self._rng = config, parts.value_scale, parts.generator()
        self._length = int(min(config.horizon, math.ceil(parts.time_limit / config.irresolution)))

    def explore(self, features: np.ndarray, ages: list[int], progress: float) -> Choice:
        mean, log_std, bounds = np.tanh(self.acting_copy(features)), math.log(self._config.noise), self.actor.range
        action = exploration.gaussian(mean, log_std, bounds, self._rng).action
        # Replay holds the clipped action, so importance weights need the density there.
        noise = (bounds.to_unit(action).clip(-1, 1) - mean) / self._config.noise
        return Choice(action, exploration.gaussian_log_density(noise, log_std, bounds))

    def learn(self, replay: Replay) -> tuple[Tensor, ...]:
        batch = replay.draw(self._config.batch_size)
        model_loss, critic_losses = self._fit_model(batch), [self._fit_critic(batch)] if self.critics else []
        count = max(self._config.batch_size // self._length, _FEWEST_TRAJECTORIES)
        return model_loss, self._improve_actor(*replay.draw_stretches(count, self._length)), *critic_losses

    def next_state(self, states: Tensor, actions: Tensor) -> Tensor:
        return states + self.model(self._inputs(states, actions))[:, 0, :-2] * self._standardize.spread

    def reward(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        if self._config.reward is not None:
            return self._config.reward(states, actions, next_states)
        return self.model(self._inputs(states, actions))[:, 0, -2]

    def _inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return ops.concatenate([self._standardize(states), self.actor.range.to_unit(actions)], axis=1)

    def _fit_model(self, batch: Transitions) -> Tensor:
        change = (batch.next_observation - batch.observation) / self._standardize.spread
        outcome = ops.concatenate([change, batch.reward[:, None]], axis=1)
        steps = Steps(self._inputs(batch.observation, batch.action), ops.zeros_like(batch.reward), outcome, 1.0, None)
        return self._model_minimizer.minimize(lambda: self.model.step_loss(steps))

    def _fit_critic(self, batch: Transitions) -> Tensor:
        critic, reached = self.critics[0], batch.next_observation
        targets = batch.reward + batch.discount * self._target((reached, self.actor(reached)))
        loss = self._critic_minimizer.minimize(
            lambda: ops.mean(ops.square(self._scale * (critic((batch.observation, batch.action)) - targets)))
        )
        polyak_average(self._target, critic, self._config.polyak)
        return loss

    def _improve_actor(self, stretches: Episodes, log_probability: Tensor) -> Tensor:
        bounds = self.actor.range
        ends = ops.cast(stretches.last, "float32")
        in_first_episode = ops.cumsum(ends, axis=1) == ends
        weight = ops.where(in_first_episode, stretches.weight * self._importance(stretches, log_probability), 0.0)
        for_actions, _ = action_gradients(
            self.actor,
            self.next_state,
            self.reward,
            stretches._replace(weight=weight).cleaned(),
            bounds=(bounds.low, bounds.high),
            final_value=(lambda states: self.critics[0]((states, self.actor(states)))) if self.critics else None,
        )
        _, descent = self._actor_minimizer.gradients(
            lambda: (
                -self._scale * ops.sum(self.actor(steps_as_rows(stretches.observation)) * steps_as_rows(for_actions))
            )
        )
        clipped, norm = clip_by_norm(descent, self._config.max_gradient)
        self._actor_minimizer.apply(clipped)
        return norm

    def _importance(self, stretches: Episodes, log_probability: Tensor) -> Tensor:
        """How much likelier each action is now than when it was taken, [B, T]. Never 0, which would mean padding."""
        log_std = np.log(self._config.noise * self.actor.range.half)
        now = gaussian_log_likelihood(
            steps_as_rows(stretches.action), self.actor(steps_as_rows(stretches.observation)), log_std
        )
        log_ratio = ops.reshape(now, ops.shape(log_probability)) - log_probability
        return ops.exp(ops.clip(log_ratio, -30.0, math.log(_LARGEST_WEIGHT)))


def _refuse_unsuitable(config: SvgConfig, parts: AgentParts) -> None:
    if any(feature.categories for feature in parts.spec.features):
        raise DataError("svg differentiates through observations, and these have categories. Choose td3, sac or ppo.")
    if not (config.reward is None or callable(config.reward)):
        raise UsageError("reward must be a function of (states, actions, next_states) that returns a tensor [B].")
