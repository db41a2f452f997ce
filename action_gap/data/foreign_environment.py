"""The environment that another tool says a dataset came from. It only serves to tell the user what to run."""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

_NAME = re.compile(r"(?:[A-Za-z]\w*:)?\w[\w/.-]*")
_REQUIREMENT = re.compile(r"[A-Za-z][\w-]*(?:\[[\w,-]+\])?(?:[<>=!~,]+[\w.*]+)*")


@dataclass(frozen=True)
class ForeignEnvironment:
    """`name` is as --env takes it. `wrappers` were around it, and `requirements` are what pip should install."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)

    def how_to_name(self, command: str | None) -> str:
        """Sentences that add --env to the `command`, if any. Being from a file, only plain names go into them."""
        if not _NAME.fullmatch(self.name):
            return "Name one with --env."
        packages = [each for each in self.requirements if _REQUIREMENT.fullmatch(each)]
        way = f"run `{shlex.join(['pip', 'install', *packages])}`, and then " if packages else ""
        way += f"run `{command} " if command else "pass `"
        origin = f"It was recorded in {self.name.rpartition(':')[2]}, which is built only if you name it."
        if self.wrappers:
            return (
                f"{origin} It had the wrappers {', '.join(map(repr, self.wrappers))}, so write a function that makes "
                f"it with those, and {way}--env MODULE:FUNCTION`."
            )
        words = ["--env", self.name, *(["--env-kwargs", json.dumps(self.kwargs)] if self.kwargs else [])]
        return f"{origin} If you trust the dataset, {way}{shlex.join(words)}`."
