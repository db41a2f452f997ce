"""Flags made from the options of the library's functions."""

import dataclasses
import operator
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import click

import action_gap
from action_gap.common_options import FORCE
from action_gap.gpus import off_the_tpu
from action_gap.keywords import Keyword
from action_gap.options import FLAG, SWITCH, Rule
from action_gap.wording import flag_name, opposite

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
force_flag = click.option("--force", is_flag=True, help=FORCE.metadata["help"])


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class LibraryCommand(click.Command):
    """A command with a flag for each option of the public function that it `calls`.

    A flag that is left out arrives as None, which the function takes for its default.
    """

    def __init__(self, *args: Any, calls: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._calls = calls

    @cached_property
    def flags(self) -> list[click.Option]:  # not made sooner, so that listing the commands loads no library
        return flags(operator.attrgetter(self._calls)(action_gap).keywords)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*self.flags, *super().get_params(ctx)]


def library_command(name: str, calls: str) -> Callable[[Callable[..., Any]], LibraryCommand]:
    return click.command(name, cls=LibraryCommand, calls=calls)


def flags(keywords: Mapping[str, Keyword]) -> list[click.Option]:
    return [_flag(name, each) for name, each in keywords.items() if each.rules]


def _flag(name: str, keyword: Keyword) -> click.Option:
    rule, flag = keyword.rules[0], flag_name(name)
    if rule is FLAG:
        flag += "/" + opposite(name)
    if rule is FLAG or rule is SWITCH:
        return click.Option([flag, name], is_flag=True, default=None, help=keyword.help)
    required = keyword.first.default is dataclasses.MISSING
    callback = _keep_to if name == "device" else None
    if rule.repeats:
        return click.Option([flag, name], type=_TextOf(rule), multiple=True, callback=_or_none, help=keyword.help)
    return click.Option([flag, name], type=_TextOf(rule), required=required, callback=callback, help=keyword.help)


def _or_none(context: click.Context, flag: click.Parameter, items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return items or None


def _keep_to(context: click.Context, flag: click.Parameter, device: str | None) -> str | None:
    """A command has one device. A Python program may want the TPU later, so the library leaves this to it."""
    os.environ.update(off_the_tpu(device or "auto"))
    return device


class _TextOf(click.ParamType):
    """Only reads a flag's text. The library checks the value, as it does one from Python."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.name = rule, rule.metavar

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.rule.metavar

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.rule.parse(value)
        except ValueError:
            self.fail(f"it must be {self.rule.wanted}, not {value!r}.", param, ctx)
