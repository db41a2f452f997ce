"""Deep deterministic policy gradient (Lillicrap et al. 2016): one critic, target networks, and noise to explore."""

import numpy as np

from action_gap.agents.configs import DdpgConfig
from action_gap.agents.exploration import Choice
from action_gap.agents.parts import AgentParts
from action_gap.agents.replay import Replay
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import TANH
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.deterministic import ActorCriticLosses, DeterministicActorCritic


class Ddpg:
    losses = ActorCriticLosses._fields

    def __init__(self, config: DdpgConfig, parts: AgentParts) -> None:
        self.actor, self.critics = parts.actor(TANH), [parts.critic()]
        self.learner = DeterministicActorCritic(
            self.actor, self.critics, parts.actor_optimizer(), parts.critic_optimizer(), polyak=config.polyak
        )
        self.policy = ActorPolicy(self.actor, config.irresolution)
        self.acting_copy = ActingCopy(parts.spec, parts.embedding, [self.actor.network])
        self._config, self._noise = config, parts.action_noise(config, self.actor.range)

    def explore(self, features: np.ndarray, ages: list[int], progress: float) -> Choice:
        return self._noise(self.acting_copy(features), ages)

    def learn(self, replay: Replay) -> ActorCriticLosses:
        return self.learner.update(replay.draw(self._config.batch_size))
