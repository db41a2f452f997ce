"""Environments of other packages: how to install them, and what MinAtar's need before they are usable."""

import re
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

# By the module that they need, what to give to pip.
_PACKAGES = {
    "Box2D": "'gymnasium[box2d]'",
    "gymnasium_robotics": "gymnasium-robotics",
    "minatar": "minatar",
    "mujoco": "'gymnasium[mujoco]'",
}
# By the module that registers them, how their ids start.
_IDS = {
    "gymnasium_robotics": "AdroitHand|AntMaze_|Fetch[A-Z]|FrankaKitchen|HandManipulate|HandReach|PointMaze_",
    "minatar": "MinAtar/",
}
# MinAtar has no limit, but Freeway lasts 2,501 steps, and good players of the other games pass 1,000.
_MINATAR_STEPS = 10_000


def module_for(env_id: str) -> str | None:
    """The module that registers such ids, if it is one that we know."""
    return next((module for module, start in _IDS.items() if re.match(start, env_id, re.IGNORECASE)), None)


def install_hint(module: str | None) -> str:
    """A sentence to append, if the module is missing and its package is one that we know."""
    module = (module or "").partition(".")[0]
    if module not in _PACKAGES or find_spec(module):
        return ""
    return f" Install it with `pip install {_PACKAGES[module]}`."


def register_minatar(env_id: str) -> None:
    """If this is one of its ids. It relies on an entry point, which Gymnasium has not read since 1.0."""
    if module_for(env_id) == "minatar" and "MinAtar/Breakout-v1" not in gym.registry and find_spec("minatar"):
        from minatar.gym import register_envs

        register_envs()


def is_minatar(env: gym.Env) -> bool:
    return any(kind.__module__ == "minatar.gym" for kind in type(env.unwrapped).__mro__)


def usual_limit(env: gym.Env) -> int | None:
    return _MINATAR_STEPS if is_minatar(env) else None


class FreshMinAtar(gym.Wrapper):
    """MinAtar's reset keeps the last action, which may stick, so a seed's episode would depend on the one before."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return super().reset(seed=seed, options=options)
