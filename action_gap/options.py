"""An option is declared once, by `option`, as a field of a config or as the default of a function's argument.

Its check, its flag, its help and its entry in the reference follow: see `keywords.py`.
"""

import dataclasses
import json
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any

from action_gap.errors import UsageError
from action_gap.wording import flag_name

__all__ = ["COUNT", "FLAG", "FRACTION", "POSITIVE", "one_of", "option"]  # for users' learners


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a value may be: how to read it from text, how to test it, and how to say so."""

    parse: Callable[[str], Any]
    accepts: Callable[[Any], bool]
    wanted: str
    metavar: str
    is_list: bool = False
    # Its flag is given once for each item.
    repeats: bool = False

    def check(self, name: str, value: Any) -> Any:
        """Return the value in plain Python types, or refuse it."""
        value = value.tolist() if hasattr(value, "tolist") else value
        value = tuple(value) if isinstance(value, list) else value
        if not self.accepts(value):
            raise UsageError(f"{name} must be {self.wanted}, not {value!r}.")
        return value

    def or_word(self, word: str, meaning: Any) -> "Rule":
        """Also accept one special value, spelt `word` on the command line."""
        return Rule(
            lambda text: meaning if text.lower() == word else self.parse(text),
            lambda value: value == meaning or self.accepts(value),
            f"{self.wanted}, or {word}",
            f"{self.metavar}|{word}",
            self.is_list,
        )


def whole(low: int, high: int = 2**31 - 1) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return Rule(int, accepts, f"a whole number from {low} to {high:,}", "N")


def real(accepts: Callable[[float], bool], wanted: str) -> Rule:
    return Rule(
        float,
        lambda value: isinstance(value, int | float) and math.isfinite(value) and accepts(value),
        f"a number {wanted}",
        "X",
    )


def one_of(*choices: str) -> Rule:
    """The rule for an option that is one of a few words.

    Args:
        choices: The words, in small letters.
    """
    return Rule(str.lower, lambda value: value in choices, "one of " + ", ".join(choices), "|".join(choices))


def several(rule: Rule, most: int) -> Rule:
    return Rule(
        lambda text: tuple(rule.parse(part) for part in text.split(",")),
        lambda value: isinstance(value, tuple) and 0 < len(value) <= most and all(map(rule.accepts, value)),
        f"a list of up to {most} values, each {rule.wanted}",
        f"{rule.metavar},{rule.metavar}",
        is_list=True,
    )


def one_or_several(rule: Rule, most: int) -> Rule:
    listed = several(rule, most)
    return dataclasses.replace(listed, accepts=lambda value: rule.accepts(value) or listed.accepts(value))


def anything(metavar: str) -> Rule:
    """For what is checked where it is used, such as a path. On the command line it is text."""
    return Rule(str, lambda value: True, "text", metavar)


COUNT = whole(1)
SEED = whole(0, 2**32 - 1)
POSITIVE = real(lambda value: value > 0, "above 0")
FRACTION = real(lambda value: 0 <= value <= 1, "from 0 to 1")
USUAL_LEVEL = 0.95
LEVEL = real(lambda value: 0.5 <= value < 1, "from 0.5 up to 1, such as 0.95")
BELOW_ONE = real(lambda value: 0 <= value < 1, "from 0 up to, but not including, 1")
NUMBERS = several(real(lambda value: True, "that is finite"), 4096)
RISING_PAIR = Rule(
    NUMBERS.parse,
    lambda pair: NUMBERS.accepts(pair) and len(pair) == 2 and pair[0] < pair[1],
    "two rising numbers",
    "LOW,HIGH",
    is_list=True,
)
FLAG = Rule(bool, lambda value: isinstance(value, bool), "true or false", "")
SWITCH = dataclasses.replace(FLAG)  # a FLAG that has no --no-NAME


def option(default: Any, rule: Rule, help: str) -> Any:
    """A field of a config, from which its check, its command-line flag and its place in the run's JSON follow.

    Args:
        default: Its value if it is left out. None means that it is chosen from the data or the task.
        rule: What it may be: `COUNT`, `POSITIVE`, `FRACTION`, `FLAG` or `one_of("a", "b")`.
        help: A sentence for `--help`.
    """
    return dataclasses.field(default=default, metadata={"rule": rule, "help": help})


def python_option(help: str) -> Any:
    """A field of a config that takes an object, and so has no flag."""
    return dataclasses.field(default=None, metadata={"help": help})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Base of frozen configs whose fields are made by `option`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "rule" in field.metadata and not (value is None and field.default is None):
                object.__setattr__(self, field.name, field.metadata["rule"].check(flag_name(field.name), value))

    @classmethod
    def refuse_unknown(cls, names: Sequence[str], owner: str) -> None:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in names:
            if name not in known:
                listing = ", ".join(map(flag_name, known))
                raise UsageError(f"{flag_name(name)} does not apply to {owner}, whose options are {listing}.")

    def to_json(self) -> dict[str, Any]:
        return {field.name: _json_value(getattr(self, field.name)) for field in dataclasses.fields(self)}


def _json_value(value: Any) -> Any:
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return "inf" if isinstance(value, float) and value == math.inf else plain_json(value)


def plain_json(value: Any) -> Any:
    """In the types that JSON has. A user's object that has no such form is known by its class's name."""

    def spelt(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        return item.tolist() if hasattr(item, "tolist") else type(item).__name__

    return json.loads(json.dumps(value, default=spelt))
