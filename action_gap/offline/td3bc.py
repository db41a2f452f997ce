"""TD3+BC (Fujimoto and Gu 2021): TD3, with an actor that is also drawn to the logged action."""

from typing import Any

from action_gap.data.memory import Memory
from action_gap.nn.deterministic import DeterministicActorCritic
from action_gap.offline.actors import build_actor, build_critic, scheduled_adam
from action_gap.offline.bootstrap import value_scale
from action_gap.offline.configs import ActorCriticConfig, Td3BcConfig
from action_gap.offline.critic_policy import CriticPolicy, fit_critic_policy
from action_gap.offline.interface import Fitted, Train

_DELAY, _TARGET_NOISE = 2, 0.2
# In spreads of the rewards. A constant beyond this would turn the learner into cloning alone.
_MOST_LEVEL = 10


def td3_settings(config: ActorCriticConfig, memory: Memory, offset: float, layer_norm: bool = False) -> dict[str, Any]:
    """The arguments that make a `DeterministicActorCritic` TD3, for rewards that leave `offset` out of all values.

    The critic's say is divided by its values' size. So the offset counts there, or values near 0 would end the cloning.
    """
    data = memory.transitions(config.gamma)
    level = min(abs(offset), _MOST_LEVEL * data.reward.std() / (1 - data.discount.mean())) if offset else 0.0
    return {
        "actor": build_actor(config, memory, data.action),
        "critics": [build_critic(config, memory, value_scale(data), n, layer_norm=layer_norm) for n in (1, 2)],
        "actor_optimizer": scheduled_adam(config.lr, config.steps // _DELAY + 1, config.schedule),
        "critic_optimizer": scheduled_adam(config.lr, config.steps, config.schedule),
        "polyak": config.polyak,
        "delay": _DELAY,
        "target_noise": _TARGET_NOISE,
        "least_size": float(level),
        "seed": config.seed,
    }


def fit(config: Td3BcConfig, memory: Memory, train: Train) -> Fitted:
    learner = DeterministicActorCritic(**td3_settings(config, memory, train.value_offset), cloning=config.alpha)
    policy = CriticPolicy(learner.actor, learner.critics, memory.irresolution)
    return fit_critic_policy(policy, lambda batch: learner.update(batch).critic_loss, config, memory, train)
