"""A learner that the user names as `module:NAME`. Only a name that the user gives comes here, never a stored one."""

import sys
from pathlib import Path
from typing import Any

from action_gap.envs.functions import imported_module, is_importable
from action_gap.errors import UsageError
from action_gap.offline import LEARNERS
from action_gap.policy import Policy
from action_gap.runs.storage import POLICY_KINDS, register_policy


def bring_in(name: Any, beside: Path | None = None) -> None:
    """Make it a key of `LEARNERS`, with the kinds of policy that its module defines. Any other name is left alone."""
    if not (isinstance(name, str) and is_importable(name)):
        return
    module_name, _, attribute = name.partition(":")
    if beside or name not in LEARNERS:
        module = imported_module(module_name, (*filter(None, [beside]), Path.cwd()))
        if not hasattr(module, attribute):
            raise UsageError(f"The module {module_name} has no learner {attribute!r}. Check the spelling.")
        LEARNERS.check(name, getattr(module, attribute))
        LEARNERS.registered[name] = getattr(module, attribute)
        for each in vars(module).values():
            is_kind = isinstance(each, type) and issubclass(each, Policy) and "kind" in vars(each)
            if is_kind and each.kind not in POLICY_KINDS.built_in:
                register_policy(each)


def source_of(name: str) -> dict[str, Any]:
    """What changes when the module of a learner that was brought in is edited. Nothing for any other learner."""
    file = ":" in name and getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    return {"source": Path(file).read_bytes()} if file else {}
