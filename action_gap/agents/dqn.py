"""Deep Q-learning (Mnih et al. 2015), under any of the operators that the offline learners use."""

from typing import Any

import numpy as np
from keras import ops

from action_gap.agents import exploration
from action_gap.agents.configs import DqnConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.parts import AgentParts
from action_gap.agents.replay import Replay
from action_gap.data.transitions import Transitions
from action_gap.errors import UsageError
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import action_width, embedded_width
from action_gap.nn.descent import polyak_average
from action_gap.nn.network_policy import NetworkPolicy
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline import operators
from action_gap.offline.masking import NO_MASKS, Masks, among
from action_gap.offline.objective import CAVEATS, Objective


class Dqn:
    losses = ("critic_loss", "value")

    def __init__(self, config: DqnConfig, parts: AgentParts) -> None:
        dt = config.dt if config.operator == "dau" else None
        self._count = action_width(parts.spec)
        inputs = parts.spec.shape if parts.spec.picture else embedded_width(parts.spec)
        network = parts.network("critic_network", inputs, self._count + (dt is not None))
        self.model = CategoricalValuePolicy(
            parts.spec, parts.embedding, scale=parts.value_scale, dt=dt, network=network
        )
        self._target = self.model.copy()
        self._minimizer = Minimizer(parts.critic_optimizer(), weights_of(self.model))
        self._operator, meaning = _operator(config)
        self.objective = Objective(gamma=config.gamma, scale=parts.value_scale, **meaning)
        self.policy = NetworkPolicy(self.model, config.irresolution)
        self.acting_copy = ActingCopy(parts.spec, parts.embedding, [network])
        self._config, self._rng = config, parts.generator()

    def explore(
        self, features: np.ndarray, ages: list[int], progress: float, allowed: np.ndarray | None = None
    ) -> Choice:
        config = self._config
        epsilon = config.epsilon + (1 - config.epsilon) * max(1 - progress / config.epsilon_decay, 0)
        return exploration.epsilon_greedy(self.acting_copy(features)[:, : self._count], epsilon, self._rng, allowed)

    def learn(self, replay: Replay) -> tuple[Tensor, ...]:
        batch, masks = replay.draw_masked(self._config.batch_size)
        targets = self.targets(batch, masks)
        loss = self._minimizer.minimize(
            lambda: ops.mean((self.model.scale * (self.model((batch.observation, batch.action)) - targets)) ** 2)
        )
        polyak_average(self._target, self.model, self._config.polyak)
        return loss, ops.mean(targets)

    def targets(self, batch: Transitions, masks: Masks = NO_MASKS) -> Tensor:
        """[B], in reward units."""
        next_values = among(self._target(batch.next_observation), masks.next_allowed)
        if self._config.double:
            # All actions move together, so that the operator still sees the gaps between them.
            chosen = taken(next_values, ops.argmax(among(self.model(batch.next_observation), masks.next_allowed), 1))
            next_values += (chosen - ops.max(next_values, axis=1))[:, None]
        values = among(self._target(batch.observation), masks.allowed)
        targets = self._operator(values, next_values, batch)  # XLA drops what goes unused
        if targets.shape != batch.reward.shape:
            raise UsageError(f"An operator must return one target a row, {batch.reward.shape}, not {targets.shape}.")
        return targets


def _operator(config: DqnConfig) -> tuple[operators.Operator, dict[str, Any]]:
    """The operator, and the fields of the `Objective` that say what it does to values."""
    name = config.operator
    if name not in ("al", "pal", "munchausen"):
        if config.alpha is not None:
            raise UsageError("--alpha applies only to --operator al, pal or munchausen.")
        if callable(name):
            return name, {"operator": f"custom:{config.to_json()['operator']}", "caveat": CAVEATS["custom"]}
        return operators.bellman, {"operator": name}
    alpha = (0.9 if name == "munchausen" else 0.5) if config.alpha is None else config.alpha
    if name == "munchausen":
        return operators.munchausen(alpha, config.tau, config.l0), {
            "operator": name,
            "alpha": alpha,
            "clip": -config.l0,
        }
    make = operators.advantage_learning if name == "al" else operators.persistent_advantage_learning
    return make(alpha), {"operator": name, "alpha": alpha, "caveat": CAVEATS.get(name)}
