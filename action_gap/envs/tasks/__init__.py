"""A `Task` is a Gymnasium environment by name, with its keyword arguments.

Importing this package registers the built-in tasks with Gymnasium. Each has a file here, with its oracle.
"""

import difflib
import pkgutil
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from action_gap.data.spaces import spec_from_spaces
from action_gap.envs import pendulum
from action_gap.envs.batch import Batch, GymnasiumBatch
from action_gap.envs.tasks.known import KnownTask
from action_gap.errors import DataError, UsageError, brief
from action_gap.options import BELOW_ONE, COUNT, POSITIVE
from action_gap.spec import Spec

MOUNTAIN_CAR = "MountainCar-v0"
# Each one's short name, class and steps in an episode.
_BUILT_IN = {
    "actiongap/Converse-v0": ("converse", "converse:Converse", 50),
    "actiongap/GustyPendulum-v0": ("gusty-pendulum", "gusty_pendulum:GustyPendulum", 200),
    "actiongap/Inventory-v0": ("inventory", "inventory:Inventory", 100),
    "actiongap/LQR-v0": ("lqr", "lqr:Lqr", 50),
    "actiongap/ICUSepsis-v0": ("icu-sepsis", "icu_sepsis:IcuSepsis", 500),
}
for _id, (_, _class, _steps) in _BUILT_IN.items():
    gym.register(_id, f"{__name__}.{_class}", max_episode_steps=_steps)

SHORT_NAMES = {
    "pendulum": pendulum.ID,
    "cartpole": "CartPole-v1",
    "mountaincar": MOUNTAIN_CAR,
    "acrobot": "Acrobot-v1",
    **{short: env_id for env_id, (short, _, _) in _BUILT_IN.items()},
}
DEFAULT_GAMMA = 0.99
# For environments with no limit of their own, in which a greedy policy could walk in circles for ever.
DEFAULT_TIME_LIMIT = 1000
# Gymnasium's constructor takes only g. The others are attributes, which we set.
_PENDULUM_ATTRIBUTES = {constant.name for constant in fields(pendulum.Physics)} - {"g"}


@dataclass(frozen=True)
class Task:
    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, kwargs: dict[str, Any] | None = None) -> "Task":
        """From a user's words: a short name or an id, in any case, with or without its version."""
        if not isinstance(kwargs, dict | None):
            raise UsageError('--env-kwargs must be a JSON object, such as {"g": 9.81}.')
        known = {
            spec.name.lower(): spec.id
            for spec in sorted(gym.registry.values(), key=lambda s: s.version or 0)
            if not spec.namespace
        }
        known |= {env_id.lower(): env_id for env_id in gym.registry} | SHORT_NAMES
        if name.lower() not in known and ":" not in name:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            raise UsageError(
                f"Unknown environment {name!r}. "
                + (f"Did you mean {known[close[0]]}? " if close else "")
                + f"Use {', '.join(SHORT_NAMES)} or a Gymnasium id."
            )
        return cls(name if name in gym.registry else known.get(name.lower(), name), dict(kwargs or {}))

    @classmethod
    def recorded(cls, env_id: str | None, kwargs: dict[str, Any]) -> "Task | None":
        """From a file. None unless already registered, because an id like `module:Name` imports code."""
        if env_id is None or env_id.rpartition(":")[2] not in gym.registry:
            return None
        return cls(env_id.rpartition(":")[2], kwargs)

    def make(self) -> gym.Env:
        kwargs = {"disable_env_checker": True, **self.kwargs}
        own = _PENDULUM_ATTRIBUTES & set(kwargs) if self.id == pendulum.ID else set()
        attributes = {name: POSITIVE.check(name, kwargs.pop(name)) for name in own}
        if kwargs.get("max_episode_steps") is not None:
            COUNT.check("max_episode_steps", kwargs["max_episode_steps"])
        try:
            env = gym.make(self.id, **kwargs)
            if self.id == pendulum.ID:
                _set_physics(env.unwrapped, attributes)
        except Exception as error:
            raise DataError(f"Cannot make the environment {self.id}: {brief(error)}.") from error
        if env.spec is None or env.spec.max_episode_steps is None:
            return gym.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
        return env

    @cached_property
    def sample(self) -> gym.Env:
        """One instance, for reading spaces and constants. It is never stepped."""
        return self.make()

    @property
    def declares_limit(self) -> bool:
        """Whether the length of an episode is the environment's or the user's, and not DEFAULT_TIME_LIMIT."""
        registered = gym.registry.get(getattr(self.sample.unwrapped.spec, "id", ""))
        return bool(self.kwargs.get("max_episode_steps") or (registered and registered.max_episode_steps))

    @property
    def known(self) -> KnownTask | None:
        """The environment itself, if it is one of the built-in tasks."""
        core = self.sample.unwrapped
        return core if isinstance(core, KnownTask) else None

    @cached_property
    def spec(self) -> Spec:
        names = pendulum.FEATURES if self.id == pendulum.ID else self.known.feature_names if self.known else None
        return spec_from_spaces(self.sample.observation_space, self.sample.action_space, names)

    def batch(self) -> Batch:
        if self.id == pendulum.ID:
            limit = self.sample.spec and self.sample.spec.max_episode_steps
            return pendulum.PendulumBatch(pendulum.Physics.of(self.sample), limit or DEFAULT_TIME_LIMIT)
        return GymnasiumBatch(self.make, self.spec)


def usual_gamma(env_id: str | None, kwargs: dict[str, Any]) -> float:
    """The discount to use where none is given. It makes no environment, so a task's extra need not be installed."""
    if not (entry := _BUILT_IN.get((env_id or "").rpartition(":")[2])):
        return DEFAULT_GAMMA
    if "gamma" in kwargs:
        return float(BELOW_ONE.check("The environment's gamma", kwargs["gamma"]))
    return pkgutil.resolve_name(f"{__name__}.{entry[1]}").gamma


def _set_physics(core: Any, attributes: dict[str, float]) -> None:
    vars(core).update(attributes, g=float(core.g))
    high = np.array([1.0, 1.0, core.max_speed], np.float32)
    core.observation_space = gym.spaces.Box(-high, high)
    core.action_space = gym.spaces.Box(-core.max_torque, core.max_torque, (1,))
