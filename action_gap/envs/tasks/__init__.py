"""A `Task` is a Gymnasium environment, by its id or by a function that makes it, with its keyword arguments.

Importing this package registers the built-in tasks with Gymnasium. Each has a file here, with its oracle.
"""

import difflib
import pickle
import pkgutil
import sys
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from action_gap.data.spaces import spec_from_spaces
from action_gap.envs import functions, pendulum, plugins, trials, wrappers
from action_gap.envs.batch import Batch, GymnasiumBatch
from action_gap.envs.functions import Maker
from action_gap.envs.tasks.known import KnownTask
from action_gap.errors import DataError, UsageError, brief
from action_gap.options import BELOW_ONE, COUNT, POSITIVE
from action_gap.spec import Spec

Environment = str | Maker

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
_LIMIT = "max_episode_steps"
# Gymnasium's constructor takes only g. The others are attributes, which we set.
_PENDULUM_ATTRIBUTES = {constant.name for constant in fields(pendulum.Physics)} - {"g"}


@dataclass(frozen=True)
class Task:
    """`name` is an id, unless there is a `function`. A name like `module:...` has the `folders` to look in."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    function: Maker | None = None
    folders: tuple[Path, ...] = ()

    @classmethod
    def named(
        cls, env: "Environment | Task", kwargs: dict[str, Any] | None = None, beside: Path | None = None
    ) -> "Task":
        """From what a user gave, and never from a file's contents, since it may import a module.

        That is a function, `module:function`, `module:Id-v0`, or a short name or id in any case, with or without its
        version. A module is looked for `beside` a study's file first, and then in the current folder.
        """
        if not isinstance(kwargs, dict | None):
            raise UsageError('--env-kwargs must be a JSON object, such as {"g": 9.81}.')
        if isinstance(env, Task):
            return env if kwargs is None else replace(env, kwargs=dict(kwargs))
        if not isinstance(env, str):
            function = functions.checked_function(env, "`env`")
            return cls(functions.name_of(function)[0], dict(kwargs or {}), function)
        if ":" in env and env not in gym.registry:
            folders = (*([beside.resolve()] if beside else []), Path.cwd())
            plugins.register_minatar(env.partition(":")[2])
            return cls(env, dict(kwargs or {}), functions.imported(env, folders), folders)
        return cls(_registered_id(env), dict(kwargs or {}))

    @classmethod
    def recorded(cls, env_id: str | None, kwargs: dict[str, Any]) -> "Task | None":
        """From a file. None unless already registered, because a name like `module:Name` imports code."""
        env_id = functions.without_module(env_id or "")
        plugins.register_minatar(env_id)
        return cls(env_id, kwargs) if env_id in gym.registry and ":" not in env_id else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker imports a named module itself. Any other function is sent whole, with the id that it builds on."""
        if self.folders and functions.is_importable(self.name):
            return _imported_again, (self.name, self.kwargs, self.folders)
        registered = gym.registry.get(getattr(self.sample.unwrapped.spec, "id", ""))
        return _received, (self.name, self.kwargs, self.function, registered), {"id": self.id}

    def refuse_unsendable(self) -> None:
        try:
            cloudpickle.dumps(self)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"{self.name} cannot be sent to workers ({brief(error)}). Make what it uses inside the function, or "
                "put it in a file and name it as MODULE:FUNCTION."
            ) from error

    @cached_property
    def id(self) -> str:
        """The name to record. Lambdas, closures and partials share theirs, so it ends in their fingerprint."""
        if self.function is None or self.folders or functions.name_of(self.function)[1]:
            return self.name
        return f"{self.name}#{self.fingerprint}"

    @cached_property
    def fingerprint(self) -> str | None:
        """Tells whether a function still makes the same environment, as far as a short trial can. None for an id."""
        return trials.fingerprint(self.make, self.spec, self.time_limit) if self.function else None

    def is_recorded_as(self, env_id: str | None) -> bool:
        return functions.without_module(self.id) == functions.without_module(env_id or "")

    def make(self) -> gym.Env:
        """A new instance, which always has a time limit."""
        env = self._build()
        return env if wrappers.has_limit(env) else gym.wrappers.TimeLimit(env, _default_limit(env))

    def _build(self) -> gym.Env:
        kwargs = dict(self.kwargs)
        own = _PENDULUM_ATTRIBUTES & set(kwargs) if self.name == pendulum.ID else set()
        attributes = {name: POSITIVE.check(name, kwargs.pop(name)) for name in own}
        if (limit := kwargs.get(_LIMIT)) is not None:
            COUNT.check(_LIMIT, limit)
        is_ours_to_limit = self.function is not None and not functions.takes(self.function, _LIMIT)
        if is_ours_to_limit:
            kwargs.pop(_LIMIT, None)
        try:
            if self.function is None:
                env = gym.make(self.name, **{"disable_env_checker": True, **kwargs})
            else:
                env = self.function(**kwargs)
            if self.name == pendulum.ID:
                _set_physics(env.unwrapped, attributes)
        except Exception as error:
            missing = (each.name for each in (error, error.__cause__) if isinstance(each, ModuleNotFoundError))
            way_out = " Repair the function, or give its arguments in --env-kwargs." * (self.function is not None)
            way_out = plugins.install_hint(next(missing, None)) or way_out
            raise DataError(f"Cannot make the environment {self.name}: {brief(error)}.{way_out}") from error
        env = functions.checked_env(env, self.name)
        if is_ours_to_limit and limit:
            env = gym.wrappers.TimeLimit(wrappers.with_limits(env, None), limit)
        return plugins.FreshMinAtar(env) if plugins.is_minatar(env) else env

    @cached_property
    def sample(self) -> gym.Env:
        """One instance, for reading spaces and constants. It is never stepped."""
        env = self._build()
        if self.function:
            with closing(self._build()) as other:
                if other.unwrapped is env.unwrapped:
                    raise DataError(
                        f"{self.name} returns the same environment each time, so episodes would disturb each other. "
                        f"Make it inside the function, as {functions.EXAMPLE} does."
                    )
        return env

    @property
    def declares_limit(self) -> bool:
        """Whether `time_limit` is the environment's or the user's, and not our default."""
        return wrappers.has_limit(self.sample)

    @cached_property
    def time_limit(self) -> int:
        return wrappers.shortest_limit(self.sample) or _default_limit(self.sample)

    @property
    def known(self) -> KnownTask | None:
        """The environment itself, if it is one of the built-in tasks and no wrapper changes it."""
        core = self.sample.unwrapped
        return core if isinstance(core, KnownTask) and wrappers.is_bare(self.sample) else None

    @cached_property
    def spec(self) -> Spec:
        is_pendulum = type(self.sample.unwrapped) is PendulumEnv and wrappers.is_bare(self.sample)
        is_named = self.name == pendulum.ID or (is_pendulum and self.function is not None)
        names = pendulum.FEATURES if is_named else self.known.feature_names if self.known else None
        return spec_from_spaces(self.sample.observation_space, self.sample.action_space, names)

    def batch(self) -> Batch:
        if self.name == pendulum.ID:
            return pendulum.PendulumBatch(pendulum.Physics.of(self.sample), self.time_limit)
        return GymnasiumBatch(self.make, self.spec)


def _imported_again(name: str, kwargs: dict[str, Any], folders: tuple[Path, ...]) -> Task:
    plugins.register_minatar(name.partition(":")[2])
    return Task(name, kwargs, functions.imported(name, folders), folders)


def _received(name: str, kwargs: dict[str, Any], function: Maker | None, registered: Any) -> Task:
    if registered:
        plugins.register_minatar(registered.id)
        gym.registry.setdefault(registered.id, registered)
    return Task(name, kwargs, function)


def _registered_id(name: str) -> str:
    plugins.register_minatar(name)
    known = {
        spec.name.lower(): spec.id
        for spec in sorted(gym.registry.values(), key=lambda s: s.version or 0)
        if not spec.namespace
    }
    known |= {env_id.lower(): env_id for env_id in gym.registry} | SHORT_NAMES
    if name in gym.registry or name.lower() in known:
        return name if name in gym.registry else known[name.lower()]
    if (module := plugins.module_for(name)) and module not in sys.modules:
        spelling = "" if module == "minatar" else f" Name it as {module}:{name}."
        raise UsageError(f"{name} needs the package {module}.{plugins.install_hint(module)}{spelling}")
    close = difflib.get_close_matches(name.lower(), known, n=1)
    raise UsageError(
        f"Unknown environment {name!r}. "
        + (f"Did you mean {known[close[0]]}? " if close else "")
        + f"Use {', '.join(SHORT_NAMES)}, a Gymnasium id, MODULE:ID if a module registers it, or MODULE:FUNCTION."
    )


def _default_limit(env: gym.Env) -> int:
    return plugins.usual_limit(env) or DEFAULT_TIME_LIMIT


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
