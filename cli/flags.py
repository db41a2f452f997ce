"""Flags that commands share, and flags made from the fields of configs."""

import dataclasses
import json
import operator
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import click

import action_gap
from action_gap.backends import BACKEND
from action_gap.data.import_options import ImportOptions
from action_gap.gpus import off_the_tpu
from action_gap.keywords import Keyword
from action_gap.options import COUNT, FLAG, LEVEL, POSITIVE, SEED, SWITCH, Rule
from action_gap.wording import OPPOSITES, flag_name, opposite


class RuleType(click.ParamType):
    """Reads a flag's text by a `Rule`."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.name = rule.metavar

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.rule.metavar

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.rule.check("", self.rule.parse(value) if isinstance(value, str) else value)
        except ValueError:
            self.fail(f"it must be {self.rule.wanted}, not {value!r}.", param, ctx)


_JSON_OBJECT = Rule(json.loads, lambda value: isinstance(value, dict), 'a JSON object, such as {"g": 9.81}', "JSON")

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
force_flag = click.option("--force", is_flag=True, help="Replace an existing output.")
seed_flag = click.option("--seed", type=RuleType(SEED), default=0, show_default=True, help="Random seed.")
backend_flag = click.option(
    "--backend", type=RuleType(BACKEND), help="What runs the networks. [default: tensorflow, or jax on a TPU]"
)
env_kwargs_flag = click.option("--env-kwargs", type=RuleType(_JSON_OBJECT), help="Arguments of the environment.")
tolerance_flag = click.option(
    "--tolerance",
    type=RuleType(POSITIVE),
    help="For continuous actions: the loss of value within which an action is nearly best. "
    "[default: a tenth of the median shortfall]",
)
level_flag = click.option("--level", type=RuleType(LEVEL), help="Confidence of intervals and verdicts. [default: 0.95]")
members_workers_flag = click.option(
    "--workers", type=RuleType(COUNT), help="Processes that fit members side by side. [default: one for each core]"
)


def device_flags(function: Any) -> Any:
    text = "auto, /CPU:0, /GPU:0 or /TPU:0."
    flag = click.option("--device", metavar="NAME", default="auto", show_default=True, help=text, callback=_keep_to)
    return flag(backend_flag(function))


def _keep_to(context: click.Context, flag: click.Parameter, device: str | None) -> str | None:
    """A command has one device. A Python program may want the TPU later, so the library leaves this to it."""
    os.environ.update(off_the_tpu(device or "auto"))
    return device


def import_flags(*names: str) -> Callable[[Any], Any]:
    """A flag for each of those options of an import, or for all."""

    def decorate(function: Any) -> Any:
        for field in reversed([each for each in dataclasses.fields(ImportOptions) if each.name in names or not names]):
            rule = field.metadata["rule"]
            flag = flag_name(field.name) + (f"/{OPPOSITES[field.name]}" if field.name in OPPOSITES else "")
            kind: dict[str, Any] = {"is_flag": True} if rule in (FLAG, SWITCH) else {"type": RuleType(rule)}
            function = click.option(flag, field.name, default=None, help=field.metadata["help"], **kind)(function)
        return function

    return decorate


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
