"""Looking through an environment's wrappers."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

# These change no observation, action or reward, and nothing that they hold bears on one.
ONLOOKERS = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics)


def layers(env: gym.Env) -> list[Any]:
    """The environment itself, and then its wrappers."""
    return [*layers(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def is_bare(env: gym.Env) -> bool:
    """Whether it behaves as the environment inside does, but for a time limit."""
    return all(type(wrapper) in (*ONLOOKERS, TimeLimit) for wrapper in layers(env)[1:])


def has_limit(env: gym.Env) -> bool:
    return any(isinstance(layer, TimeLimit) for layer in layers(env))


def shortest_limit(env: gym.Env) -> int | None:
    """Of its `TimeLimit` wrappers. They tell it only through a spec, so an environment without one is given one."""
    env.unwrapped.spec = env.unwrapped.spec or EnvSpec("Unregistered")
    specs = [layer.spec for layer in layers(env) if isinstance(layer, TimeLimit)]
    return min((spec.max_episode_steps for spec in specs if spec and spec.max_episode_steps), default=None)


def with_limits(env: gym.Env, steps: int | None) -> gym.Env:
    """`env`, changed so that each `TimeLimit` in it allows that many steps. With None, they are taken out."""
    if not isinstance(env, gym.Wrapper):
        return env
    env.env = with_limits(env.env, steps)
    if type(env) is not TimeLimit:
        return env
    return env.env if steps is None else TimeLimit(env.env, steps)
