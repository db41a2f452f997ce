"""The environment that a dataset or run names. That name is never imported: the user must give it again."""

import json
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from action_gap.data.foreign_environment import ForeignEnvironment
from action_gap.envs import functions, plugins
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import DataError


class Origin(Protocol):
    """A dataset's metadata, or a run's record."""

    @property
    def environment(self) -> str | None: ...
    @property
    def env_kwargs(self) -> dict[str, Any]: ...
    @property
    def foreign_env(self) -> ForeignEnvironment | None: ...


def task_to_play(env: Environment | Task | None, kwargs: dict[str, Any] | None, origin: Origin) -> Task | None:
    """The one that the user gave, or else the recorded one if it is registered. Given again, it keeps its settings."""
    recorded = origin.environment
    task = Task.recorded(recorded, {}) if env is None else Task.named(env)
    if task is None or kwargs is not None:
        return task and Task.named(task, kwargs)
    if functions.without_module(task.name) == functions.without_module(recorded or "").partition("#")[0]:
        with suppress(DataError):  # another lambda may not take them
            if (again := replace(task, kwargs=origin.env_kwargs)).is_recorded_as(recorded):
                return again
    return task


def how_to_name(origin: Origin, command: str | None = None) -> str:
    """Sentences on how to give an environment that is not at hand. They add --env to the `command`, if any."""
    if (recorded := origin.environment) is None:
        return origin.foreign_env.how_to_name(command) if origin.foreign_env else "Name one with --env."
    if functions.is_importable(recorded):
        settings = f", with the arguments {json.dumps(origin.env_kwargs, default=repr)}" if origin.env_kwargs else ""
        way = f"run `{command} --env {recorded}`" if command else f"pass --env {recorded}"
        return (
            f"Its environment is {recorded}{settings}, which is imported only if you name it again."
            f"{plugins.install_hint(recorded.partition(':')[0])} If you trust it, {way}."
        )
    if ":" in recorded:
        return (
            f"Its environment came from the function {recorded.partition('#')[0]!r}, which is not stored. Pass that "
            "again, as `env=` in Python. For a command, put it in a file and name it, as in `--env my_envs:make`."
        )
    return (
        f"Its environment, {recorded!r}, is not registered here.{plugins.install_hint(plugins.module_for(recorded))} "
        f"If a module registers it, name both, as in `--env MODULE:{shlex.quote(recorded)}`."
    )
