"""Laying out `--help`, as `guide.py` says."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping

import click

from action_gap.cli.guide import COMMANDS, SHARED_GROUPS
from action_gap.keywords import Keyword

UNGROUPED = "Other options"
Records = list[tuple[str, str]]


def grouped(command: click.Command, ctx: click.Context, keywords: Mapping[str, Keyword]) -> dict[str, Records]:
    """The flags and their help, under each heading. A learner's option comes once for each meaning that it has."""
    page = COMMANDS[command.name or ""]
    left = {each.opts[-1].lstrip("-"): each for each in command.get_params(ctx) if isinstance(each, click.Option)}
    groups: dict[str, Records] = defaultdict(list)
    for heading, names in (*page.groups.items(), *SHARED_GROUPS.items()):
        groups[heading] += filter(None, (left.pop(name).get_help_record(ctx) for name in names.split() if name in left))
    owned: dict[tuple[str, ...], Records] = defaultdict(list)
    for flag in left.values():
        keyword, (spelling, text) = keywords.get(flag.name or ""), flag.get_help_record(ctx) or ("", "")
        if keyword and (len(keyword.fields) < keyword.owner_count or len(keyword.meanings) > 1):
            for owners, meaning in keyword.meanings.items():
                owned[owners].append((spelling, meaning))
        else:
            groups[UNGROUPED].append((spelling, text))
    groups |= {f"For {', '.join(owners)}": owned[owners] for owners in sorted(owned, key=len, reverse=True)}
    return {heading: records for heading, records in groups.items() if records}


def write_groups(formatter: click.HelpFormatter, groups: Mapping[str, Records], width: int = 20) -> None:
    """The texts of all groups start in one column."""
    for heading, records in groups.items():
        with formatter.section(textwrap.fill(heading, formatter.width)):
            formatter.write_dl([(name.ljust(width), text) for name, text in records], col_max=width)


def write_examples(formatter: click.HelpFormatter, heading: str, examples: Mapping[str, str]) -> None:
    """They can be pasted into a shell as they stand."""
    with formatter.section(heading):
        for place, (purpose, commands) in enumerate(examples.items()):
            lines = textwrap.wrap(f"{purpose}:", formatter.width, initial_indent="  # ", subsequent_indent="  # ")
            for command in commands.split("\n"):
                lines.append("  actiongap")
                for part in re.split(r" (?=--|> )", command):
                    if len(lines[-1]) + len(part) + 1 > formatter.width - 2:
                        lines[-1:] = [f"{lines[-1]} \\", " " * 5]
                    lines[-1] += f" {part}"
            formatter.write("\n" * bool(place) + "\n".join(lines) + "\n")
