"""TD3+BC (Fujimoto and Gu 2021): TD3, with an actor that is also drawn to the logged action."""

from action_gap.data.memory import Memory
from action_gap.nn.deterministic import DeterministicActorCritic
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.actors import build_actor, build_critic, decaying_adam
from action_gap.offline.bootstrap import value_scale
from action_gap.offline.configs import Td3BcConfig
from action_gap.offline.critic_policy import CriticPolicy
from action_gap.offline.interface import Fitted, Train

_DELAY, _TARGET_NOISE = 2, 0.2


def fit(config: Td3BcConfig, memory: Memory, train: Train) -> Fitted:
    data = memory.transitions(config.gamma)
    actor = build_actor(config, memory, data.action)
    critics = [build_critic(config, memory, value_scale(data), number) for number in (1, 2)]
    learner = DeterministicActorCritic(
        actor,
        critics,
        decaying_adam(config.lr, config.steps // _DELAY + 1),
        decaying_adam(config.lr, config.steps),
        polyak=config.polyak,
        delay=_DELAY,
        target_noise=_TARGET_NOISE,
        cloning=config.alpha,
        seed=config.seed,
    )
    policy = CriticPolicy(actor, critics, memory.irresolution)
    loop = CompiledLoop(lambda batch: learner.update(batch).critic_loss, data, config.batch_size, config.seed)
    train("actor and critics", loop, config.steps, Fitted(policy))
    policy.measure_band(data)
    return Fitted(policy)
