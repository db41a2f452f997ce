"""Flags made from the options of the library's functions."""

import dataclasses
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

import click
from click.shell_completion import CompletionItem

import action_gap
from action_gap.cli.choices import completions
from action_gap.cli.guide import COMMANDS
from action_gap.cli.help import grouped, write_examples, write_groups
from action_gap.cli.output import working
from action_gap.common_options import FORCE
from action_gap.gpus import off_the_tpu
from action_gap.keywords import Keyword
from action_gap.options import FLAG, SWITCH, Rule, anything
from action_gap.wording import flag_name, opposite

_NO_FLAGS = f"{__name__}.no_flags"

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
force_flag = click.option("--force", is_flag=True, help=FORCE.metadata["help"])


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class Command(click.Command):
    """Its help is laid out by its page of the guide, and its arguments can be completed."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for each in self.params:
            if isinstance(each, click.Argument) and each.type is click.STRING:
                each.type = TextOf(anything((each.name or "").upper()))

    @property
    def keywords(self) -> Mapping[str, Keyword]:
        return {}

    def invoke(self, ctx: click.Context) -> Any:
        with working(f"Running {self.name}"):
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_groups(formatter, grouped(self, ctx, self.keywords))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, "Examples", COMMANDS[self.name or ""].examples)


class LibraryCommand(Command):
    """A command with a flag for each option of the public function that it `calls`.

    A flag that is left out arrives as None, which the function takes for its default.
    """

    def __init__(self, *args: Any, calls: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.calls = calls
        self._flags: list[click.Option] | None = None

    @property
    def keywords(self) -> Mapping[str, Keyword]:
        return operator.attrgetter(self.calls)(action_gap).keywords

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The library takes a second to load, which completing a path should not wait for.
        ctx.meta[_NO_FLAGS] = ctx.resilient_parsing and not any(word.startswith("-") for word in args)
        self._flags = None
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        ctx.meta[_NO_FLAGS] = not incomplete.startswith("-")
        return super().shell_complete(ctx, incomplete)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if ctx.meta.get(_NO_FLAGS):
            return super().get_params(ctx)
        if self._flags is None:
            self._flags = flags(self.keywords)
        return [*self._flags, *super().get_params(ctx)]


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
        return click.Option([flag, name], type=TextOf(rule), multiple=True, callback=_or_none, help=keyword.help)
    return click.Option([flag, name], type=TextOf(rule), required=required, callback=callback, help=keyword.help)


def _or_none(context: click.Context, flag: click.Parameter, items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return items or None


def _keep_to(context: click.Context, flag: click.Parameter, device: str | None) -> str | None:
    """A command has one device. A Python program may want the TPU later, so the library leaves this to it."""
    os.environ.update(off_the_tpu(device or "auto"))
    return device


class TextOf(click.ParamType):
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

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return completions(param, self.rule, incomplete)
