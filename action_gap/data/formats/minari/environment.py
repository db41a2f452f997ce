"""What a Minari dataset's metadata says of its task: the environment, and the reference returns."""

import json
from collections.abc import Mapping
from typing import Any

from action_gap.data.foreign_environment import ForeignEnvironment
from action_gap.data.formats.minari.storage import REFERENCE_KEYS
from action_gap.data.notes import Notes
from action_gap.documents import typed
from action_gap.options import RISING_PAIR


def reference_returns(stored: Mapping[str, Any], notes: Notes) -> tuple[float, float] | None:
    pair: Any = tuple(stored.get(key) for key in REFERENCE_KEYS)
    if RISING_PAIR.accepts(pair):
        return float(pair[0]), float(pair[1])
    if pair != (None, None):
        notes.append(f"{' and '.join(REFERENCE_KEYS)} are not two rising numbers, so they are left out.")
    return None


def foreign_environment(stored: Mapping[str, Any]) -> ForeignEnvironment | None:
    """The one to evaluate in. A description that cannot be read is no reason to refuse the episodes."""
    try:
        spec = json.loads(stored.get("eval_env_spec") or stored["env_spec"])
        # A plug-in registers its ids when its package is imported.
        package = (spec.get("entry_point") or "gymnasium").partition(":")[0].partition(".")[0]
        limit = {"max_episode_steps": steps} if (steps := spec.get("max_episode_steps")) else {}
        found = {
            "name": spec["id"] if package in ("gymnasium", "__main__") else f"{package}:{spec['id']}",
            "kwargs": {name: each for name, each in spec.get("kwargs", {}).items() if name != "render_mode"} | limit,
            "wrappers": [wrapper["name"] for wrapper in spec.get("additional_wrappers", ())],
            "requirements": stored.get("requirements") or [],
        }
        return typed(ForeignEnvironment, found)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return None
