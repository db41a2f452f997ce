"""The on-policy loop: play a long rollout in NumPy, estimate advantages, step the actor, and fit the baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from action_gap.agents import exploration
from action_gap.agents.baseline import Baseline
from action_gap.agents.configs import OnPolicyConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.interface import refuse_divergence
from action_gap.agents.parts import AgentParts
from action_gap.data.transitions import Transitions
from action_gap.envs.stream import Stream
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import CATEGORICAL, GAUSSIAN, Actor, action_width
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.distributions import Categorical, masked_logits
from action_gap.nn.episodes import steps_as_rows
from action_gap.nn.layers import real_columns
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import compiled
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.scaling import RunningScale
from action_gap.nn.traces import generalized_advantages
from action_gap.offline.objective import Objective
from action_gap.policy import Policy


class Experience(NamedTuple):
    """States [N, D], standardised advantages [N], and actions as they were drawn: unclipped, in half ranges."""

    observation: Tensor
    action: Tensor
    advantage: Tensor
    allowed: Tensor | None = None

    def distribution(self, actor: Actor) -> Any:
        """The actor's, at these states and over their allowed actions."""
        if self.allowed is None:
            return actor.distribution(self.observation)
        return Categorical(masked_logits(actor.outputs_at(self.observation), self.allowed))


class OnPolicyAgent(Protocol):
    def update(self, experience: Experience) -> dict[str, Tensor]:
        """Improve the actor that gathered this experience. Traced once."""


class OnPolicyLoop:
    objective: Objective | None = None

    def __init__(
        self, build: Callable[[Any, AgentParts, Actor], OnPolicyAgent], config: OnPolicyConfig, stream: Stream
    ) -> None:
        self._config, self._stream, spec = config, stream, stream.spec
        self._real = real_columns(spec)
        self._scaler = RunningScale(len(self._real)) if config.scale_observations and self._real else None
        self._parts = parts = AgentParts(config, spec, stream.time_limit, self._scaler)
        head = CATEGORICAL if spec.discrete else GAUSSIAN
        self.actor = parts.actor(head, log_std=config.log_std, learn_std=config.learn_std)
        self.baseline, self.agent = Baseline(config, parts), build(config, parts, self.actor)
        self.policy: Policy = ActorPolicy(self.actor, config.irresolution)
        self.device = device_of(parts.progress)
        self._acting_copy = ActingCopy(
            spec, self._scaler, [self.actor.network], [] if spec.discrete else [self.actor.log_std]
        )
        self._rng, self._learn = parts.generator(), compiled(self._improve_actor, *self._example())

    def advance(self) -> dict[str, float]:
        progress = self._stream.steps / self._config.steps
        rollout = self._stream.play(self._config.rollout, self._explore)
        masks = () if rollout.allowed is None else (rollout.allowed,)
        given = (rollout.steps._replace(action=rollout.drawn), rollout.age, progress, *masks)
        losses, inputs, returns, weights = self._learn(*keras.tree.map_structure(_tensor, given))
        losses = {name: float(value) for name, value in losses.items()} | self.baseline.fit(inputs, returns)
        refuse_divergence(np.append(weights, list(losses.values())), self._stream.steps)
        self._acting_copy.load(np.asarray(weights))
        return losses

    def state(self) -> dict[str, Any]:
        return {"random": self._parts.random_state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._parts.restore(state["random"])
        self._acting_copy.refresh()

    def _example(self) -> tuple[Any, ...]:
        """Zeros in the shapes of `_improve_actor`'s arguments."""
        spec, rounds = self._stream.spec, (self._config.rollout, self._config.envs)
        number, state, each_action = (
            ops.zeros((*rounds, *last)) for last in ((), (len(spec.features),), (action_width(spec),))
        )
        steps = Transitions(state, number if spec.discrete else each_action, number, number, state, number)
        return steps, number, ops.zeros(()), *([each_action] if self._stream.masked else [])

    def _explore(self, features: np.ndarray, ages: list[int], allowed: np.ndarray | None = None) -> Choice:
        if self.actor.head == CATEGORICAL:
            return exploration.categorical(self._acting_copy(features), self._rng, allowed)
        return exploration.gaussian(
            self._acting_copy(features), self._acting_copy.extras[0], self.actor.range, self._rng
        )

    def _improve_actor(self, rollout: Transitions, ages: Tensor, progress: Tensor, *masks: Tensor) -> tuple[Any, ...]:
        """The losses, the baseline's inputs and returns, and the acting copy's weights. Arguments are [T, E, ...]."""
        config, baseline = self._config, self.baseline
        self._parts.progress.assign(progress)
        states, ages = steps_as_rows(rollout.observation), steps_as_rows(ages)
        next_ages = ops.minimum(ages + config.irresolution, self._stream.time_limit)
        value, next_value = (
            ops.reshape(baseline.values(baseline.inputs(*seen)), ops.shape(rollout.reward))
            for seen in ((states, ages), (steps_as_rows(rollout.next_observation), next_ages))
        )
        advantage = generalized_advantages(
            rollout.reward, rollout.discount, value, next_value, rollout.last > 0, config.trace_decay
        )
        returns, advantage = steps_as_rows(advantage + value), steps_as_rows(advantage)  # before standardising
        advantage = (advantage - ops.mean(advantage)) / (ops.std(advantage) + 1e-8)
        actions = steps_as_rows(
            rollout.action if self.actor.head == CATEGORICAL else self.actor.range.to_unit(rollout.action)
        )
        losses = self.agent.update(Experience(states, actions, advantage, *(steps_as_rows(mask) > 0 for mask in masks)))
        # Only now, so that the update compares its policy with the very one that acted.
        if self._scaler is not None:
            self._scaler.observe(ops.take(states, self._real, axis=1))
        return losses, baseline.inputs(states, ages), returns, self._acting_copy.pack()


def _tensor(values: Any) -> Tensor:
    return ops.convert_to_tensor(np.asarray(values, np.float32))
