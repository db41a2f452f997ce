"""Options as keyword arguments and flags. Signatures spell them out for editors, and the rest comes from configs."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from action_gap.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])
Configs = Mapping[str, type[Options]]


def given_options(arguments: Mapping[str, Any], configs: Configs) -> dict[str, Any]:
    """Those of a function's `arguments` that are options of any config. None stands for one that was left out."""
    names = {name for config in configs.values() for name in config.__dataclass_fields__}
    return {name: value for name, value in arguments.items() if name in names and value is not None}


def documenting(configs: Configs) -> Callable[[Function], Function]:
    """Add each option's help to a docstring that ends with its `Args:` section."""

    def decorate(function: Function) -> Function:
        lines = [f"    {name}: {option_help(fields, len(configs))}" for name, fields in option_fields(configs).items()]
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), *lines])
        return function

    return decorate


def option_fields(configs: Configs) -> dict[str, dict[str, dataclasses.Field]]:
    """For each option that has a rule and a help, its field in each config that has it."""
    owners: dict[str, dict[str, dataclasses.Field]] = {}
    for owner, config in configs.items():
        for field in dataclasses.fields(config):
            if "rule" in field.metadata:
                owners.setdefault(field.name, {})[owner] = field
    return owners


def option_help(fields: Mapping[str, dataclasses.Field], config_count: int) -> str:
    by_text: dict[str, dict[str, Any]] = {}
    for owner, field in fields.items():
        by_text.setdefault(field.metadata["help"], {})[owner] = field.default
    return " ".join(
        (f"For {', '.join(defaults)}: " if len(defaults) <= config_count / 2 else "") + text + _defaults(defaults)
        for text, defaults in by_text.items()
    )


def _defaults(defaults: Mapping[str, Any]) -> str:
    spelt = {
        owner: ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for owner, value in defaults.items()
        if value is not None and (value is not False or any(defaults.values()))
    }
    if not spelt:
        return ""
    usual = Counter(spelt.values()).most_common(1)[0][0]
    return f" [default: {'; '.join([usual, *(f'{owner} {text}' for owner, text in spelt.items() if text != usual)])}]"
