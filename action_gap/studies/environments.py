"""The environments that a study names as `module:function` or `module:Id-v0`. Its file is the user's own word."""

import json
import sys
from pathlib import Path
from typing import Any

from action_gap.envs.tasks import Task


class NamedEnvironments:
    """Each method gives what to add to a table of settings, which is nothing for a plain id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tasks: dict[str, Task] = {}

    def found(self, settings: dict[str, Any]) -> dict[str, Task]:
        """In a form by which a worker finds the same module."""
        if ":" not in (name := settings.get("env", "")):
            return {}
        key = json.dumps([name, settings.get("env_kwargs")], default=str)
        if key not in self._tasks:
            self._tasks[key] = Task.named(name, settings.get("env_kwargs"), self._folder)
        return {"env": self._tasks[key]}

    def version(self, settings: dict[str, Any], tried: bool = True) -> dict[str, Any]:
        """What changes when a function's module is edited or, if it is `tried`, when its environment acts otherwise."""
        if not (task := self.found(settings).get("env")) or task.function is None:
            return {}
        file = getattr(sys.modules[task.name.partition(":")[0]], "__file__", None)
        return {"env_version": [file and Path(file).read_bytes(), tried and task.fingerprint]}
