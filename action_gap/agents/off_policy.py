"""The off-policy loop: play a short rollout in NumPy, then store it and learn from replay in one compiled call."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import keras
import numpy as np
from keras import ops

from action_gap.agents import exploration
from action_gap.agents.configs import OffPolicyConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.interface import refuse_divergence
from action_gap.agents.parts import AgentParts
from action_gap.agents.picture_replay import PictureReplay
from action_gap.agents.replay import Replay
from action_gap.data.transitions import Transitions
from action_gap.envs.stream import Rollout, Stream
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.layers import fit_embedding
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import compiled, update_while
from action_gap.nn.runtime.devices import device_of
from action_gap.offline.objective import Objective
from action_gap.policy import Policy

# A typical reward, earned for ever, is scaled to about this. Nearer 1, Adam's steps are as large as the gaps.
_SCALED_VALUE = 33.0
# Tiny rewards in the warm-up may only mean that the large ones have not been found yet.
_LARGEST_SCALE = 10.0


class OffPolicyAgent(Protocol):
    policy: Policy
    acting_copy: ActingCopy
    losses: tuple[str, ...]

    def explore(self, features: np.ndarray, ages: list[int], progress: float) -> Choice:
        """Choose for each environment, from the acting copy's weights."""

    def learn(self, replay: Replay) -> tuple[Tensor, ...]:
        """One update, traced once. Returns a number for each name in `losses`."""


class OffPolicyLoop:
    """Plays the warm-up first, since the agent takes its scales from there. To resume, pass the `state` it had."""

    def __init__(
        self,
        build: Callable[[Any, AgentParts], OffPolicyAgent],
        config: OffPolicyConfig,
        stream: Stream,
        state: dict[str, Any] | None = None,
    ) -> None:
        self._config, self._stream = config, stream
        rollout = Rollout(Transitions(*state["warmup"][0]), *state["warmup"][1:]) if state else _warm_up(config, stream)
        self._warmup = rollout
        warmup = Transitions(*(column.reshape(-1, *column.shape[2:]) for column in rollout.steps))
        embedding = fit_embedding("standard" if config.scale_observations else "none", stream.spec, warmup.observation)
        self._parts = AgentParts(
            config, stream.spec, stream.time_limit, embedding, warmup, _value_scale(config, warmup)
        )
        self.agent = build(config, self._parts)
        self.policy = self.agent.policy
        self.objective: Objective | None = getattr(self.agent, "objective", None)

        decisions = config.rollout * config.envs
        capacity = min(config.replay_size, config.steps + 2 * decisions)
        settings = stream.spec, capacity, config.envs, self._parts.seed(), stream.masked
        if stream.spec.picture:
            self._replay: Replay = PictureReplay(*settings, rollout, decisions)
        else:
            self._replay = Replay(*settings)
            self._replay.add(ops.convert_to_tensor(Replay.pack(rollout)[-capacity:]))
        self._updates = max(round(config.update_ratio * decisions), 1)
        self.device = device_of(self._parts.progress)
        message = ops.zeros((decisions * self._replay.width + 1,))
        self._learn = compiled(self._store_and_learn, message, *self._replay.example(decisions))

    def advance(self) -> dict[str, float]:
        progress = min(self._stream.steps / self._config.steps, 1.0)
        rollout = self._stream.play(self._config.rollout, partial(self.agent.explore, progress=progress))
        rows, *more = self._replay.message(rollout)
        numbers = np.asarray(self._learn(np.append(rows, np.float32(progress)), *more))
        refuse_divergence(numbers, self._stream.steps)
        self.agent.acting_copy.load(numbers[len(self.agent.losses) :])
        return dict(zip(self.agent.losses, numbers[: len(self.agent.losses)].tolist(), strict=True))

    def state(self) -> dict[str, Any]:
        return {"warmup": self._warmup, "random": self._parts.random_state(), "replay": self._replay.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._parts.restore(state["random"])
        self._replay.restore(state["replay"])
        self.agent.acting_copy.refresh()

    def _store_and_learn(self, message: Tensor, *more: Tensor) -> Tensor:
        """From the new rows and the progress to the mean losses and the acting copy's weights.

        Each way it is one vector, because a transfer costs as much as several layers do.
        """
        self._parts.progress.assign(message[-1])
        self._replay.add(ops.reshape(message[:-1], [-1, self._replay.width]), *more)

        def add_update(done: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
            return done + 1, totals + ops.stack(list(self.agent.learn(self._replay)))

        zeros = ops.zeros((len(self.agent.losses),))
        _, totals = update_while(lambda done, _: done < self._updates, add_update, (0, zeros))
        return ops.concatenate([totals / self._updates, self.agent.acting_copy.pack()], axis=0)


def _warm_up(config: OffPolicyConfig, stream: Stream) -> Rollout:
    rng, played = np.random.default_rng([config.seed, 1]), []

    def explore(*_: Any, allowed: np.ndarray | None = None) -> Choice:
        return exploration.uniform(stream.spec, config.envs, rng, allowed)

    while stream.steps < config.warmup_steps:
        played.append(stream.play(config.rollout, explore))
    return keras.tree.map_structure(lambda *parts: None if parts[0] is None else np.concatenate(parts), *played)


def _value_scale(config: OffPolicyConfig, warmup: Transitions) -> float:
    if config.value_scale:
        return config.value_scale
    typical = np.sqrt(np.mean(warmup.reward**2)) / max(1 - config.gamma**config.irresolution, 1e-3)
    return float(min(_SCALED_VALUE / typical, _LARGEST_SCALE)) if typical else 1.0
