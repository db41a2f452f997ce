"""ReBRAC (Tarasov et al. 2023): TD3 with layer norm in its critics, and a pull to the logs on actor and targets."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import over_steps
from action_gap.nn.actor_critic import lowest_value
from action_gap.nn.deterministic import DeterministicActorCritic
from action_gap.nn.runtime import Tensor
from action_gap.offline.bootstrap import next_value_bounds
from action_gap.offline.configs import RebracConfig
from action_gap.offline.critic_policy import CriticPolicy, fit_critic_policy
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.td3bc import td3_settings

_CRITIC_BETA_PER_REWARD = 0.01


class Sarsa(NamedTuple):
    """`Transitions`, with the action [B, A] that was logged at the next state. Where `last` is true, none was."""

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    last: Any
    next_action: Any


def sarsa_rows(memory: Memory, gamma: float, n_step: int) -> Sarsa:
    data, final = over_steps(memory.transitions(gamma), n_step)
    last = data.last[final]
    return Sarsa(*data._replace(last=last), data.action[np.where(last, final, final + 1)])


class Rebrac(DeterministicActorCritic):
    """Distances are summed over an action's dimensions, in half ranges. Next values are kept within `bounds`."""

    def __init__(self, actor_beta: float, critic_beta: float, bounds: tuple[float, float], **td3: Any) -> None:
        super().__init__(**td3)
        self._actor_beta, self._critic_beta, self._bounds = actor_beta, critic_beta, bounds

    def targets(self, batch: Any) -> Tensor:
        actions = self.target_actions(batch.next_observation)
        distance = ops.where(batch.last, 0.0, self._distance(actions, batch.next_action))
        values = lowest_value(self.target_critics, batch.next_observation, actions) - self._critic_beta * distance
        return batch.reward + batch.discount * ops.clip(values, *self._bounds)

    def actor_loss(self, batch: Any) -> Tensor:
        actions = self.actor(batch.observation)
        values = self.critics[0].scale * lowest_value(self.critics, batch.observation, actions)
        return self._actor_beta * ops.mean(self._distance(actions, batch.action)) - self.relative_value(values)

    def _distance(self, actions: Tensor, logged: Tensor) -> Tensor:
        return ops.sum(ops.square((actions - logged) / self.actor.range.half), axis=1)


def fit(config: RebracConfig, memory: Memory, train: Train) -> Fitted:
    critic_beta = config.critic_beta
    if critic_beta is None:
        critic_beta = _CRITIC_BETA_PER_REWARD * float(np.sqrt(np.mean(memory.rewards**2)))
    bounds = next_value_bounds(config, memory.transitions(config.gamma))
    td3 = td3_settings(config, memory, train.value_offset, layer_norm=True)
    learner = Rebrac(config.actor_beta, critic_beta, bounds, **td3)
    policy = CriticPolicy(learner.actor, learner.critics, memory.irresolution)
    rows = partial(sarsa_rows, gamma=config.gamma, n_step=config.n_step)
    fitted = fit_critic_policy(policy, lambda batch: learner.update(batch).critic_loss, config, memory, train, rows)
    return Fitted(fitted.policy, details={"critic_beta": critic_beta})
