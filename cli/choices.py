"""What Tab offers for an argument or for a flag's value."""

from collections.abc import Iterable

import click
from click.shell_completion import CompletionItem

from action_gap.options import Rule

_PATHS = {"RUN": "dir", "RUNS": "dir", "DIR": "dir", "FILE": "file", "DATASET": "file"}


def completions(parameter: click.Parameter, rule: Rule, incomplete: str) -> list[CompletionItem]:
    """By the parts of the rule's metavar: a word in small letters is a choice, and one in capitals may be a path."""
    parts = rule.metavar.split("|")
    words = [*(part for part in parts if part.islower()), *_names(parameter.name, incomplete)]
    kinds = [_PATHS[part] for part in parts if part in _PATHS]
    if isinstance(parameter, click.Argument) and not words:
        kinds = kinds or ["file"]
    earlier, comma, last = incomplete.rpartition(",") if rule.is_list else ("", "", incomplete)
    # Paths come first, since bash forgets the words before them.
    return [
        *(CompletionItem(incomplete, type=kind) for kind in kinds[:1]),
        *(CompletionItem(earlier + comma + word) for word in words if word.startswith(last)),
    ]


def _names(option: str | None, incomplete: str) -> Iterable[str]:
    if option in ("algo", "learners"):
        from action_gap.offline import LEARNERS

        return LEARNERS
    if option == "env":
        import gymnasium

        from action_gap.envs.tasks import SHORT_NAMES

        return [*SHORT_NAMES, *(gymnasium.registry if incomplete else ())]
    return ("auto", "/CPU:0", "/GPU:0", "/TPU:0") if option == "device" else ()
