"""What a user can say about a source that it does not say itself."""

import codecs
import io
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

from action_gap.errors import UsageError
from action_gap.options import COUNT, FLAG, Options, Rule, flag_name, one_of, option


def _is_text_encoding(name: Any) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(name).name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _is_date_format(value: Any) -> bool:
    codes = re.findall("%(.?)", value) if isinstance(value, str) else []
    return bool(codes) and len(set(codes)) == len(codes) and set(codes) <= set("aAbBdfHIjmMpSyYz")


def _are_names(value: Any) -> bool:
    names = value if isinstance(value, tuple) else (value,)
    return bool(names) and all(isinstance(name, str) and name.strip(", ") for name in names)


def _are_bounds(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and all(isinstance(b, int | float) and math.isfinite(b) for b in value) and value[0] < value[1]


_COLUMN = Rule(str, lambda value: isinstance(value, str) and bool(value.strip()), "a column's name", "COL")
_COLUMNS = Rule(str, _are_names, "column names or globs", "COLS")
_BOUNDS = Rule(lambda text: tuple(map(float, text.split(","))), _are_bounds, "two rising numbers", "LOW,HIGH")
_ENCODING = Rule(str, _is_text_encoding, "a text encoding, such as cp1252 or utf-16", "NAME")
_DECIMAL = Rule(str, lambda value: value in (".", ","), "a point or a comma", ".|,")
_DATE_FORMAT = Rule(str, _is_date_format, "a strftime format, such as '%d/%m/%Y %H:%M'", "FORMAT")

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}

Names = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class ImportOptions(Options):
    obs: Names = option(None, _COLUMNS, "Observation columns.")
    action: Names = option(None, _COLUMNS, "Action columns.")
    reward: str | None = option(None, _COLUMN, "Reward column.")
    episode: str | None = option(None, _COLUMN, "Episode ids: numbers or text.")
    step: str | None = option(None, _COLUMN, "Order within an episode: numbers or dates.")
    terminated: str | None = option(None, _COLUMN, "Flags rows after which nothing more can be earned.")
    truncated: str | None = option(None, _COLUMN, "Flags rows at which an episode was cut short.")
    done: str | None = option(None, _COLUMN, "Flags both kinds of end; --horizon or --truncated tells them apart.")
    next_obs: Names = option(None, _COLUMNS, "Next-observation columns. Without them, the following row's.")
    action_prob: str | None = option(None, _COLUMN, "The logged action's probability, or a list with one per action.")
    allowed: Names = option(None, _COLUMNS, "Flags of the allowed actions: one for each action, in the actions' order.")
    next_allowed: Names = option(
        None, _COLUMNS, "The same flags for the next state. Without them, the following row's."
    )
    categorical: Names = option(None, _COLUMNS, "Observation columns that hold categories, not amounts.")
    horizon: int | None = option(None, COUNT, "The time limit: no episode has more steps.")
    ends: str | None = option(
        None, one_of("truncated", "terminated"), "What an unflagged end before the horizon is. [default: truncated]"
    )
    shift_rewards: bool = option(False, FLAG, "Each reward is logged on the row after its action.")
    ignore_gaps: bool = option(False, FLAG, "A jump in the step column does not mean that rows are missing.")
    discrete: bool | None = option(None, FLAG, "The kind of action. Without it, the values decide.")
    bounds: tuple[float, float] | None = option(None, _BOUNDS, "The range of continuous actions.")
    encoding: str | None = option(None, _ENCODING, "Encoding of a text file. [default: utf-8]")
    decimal: str | None = option(None, _DECIMAL, "Decimal mark. Once given, the other mark may group thousands.")
    date_format: str | None = option(None, _DATE_FORMAT, "How --step spells dates, if that is ambiguous: '%d/%m/%Y'.")
    separator: str | None = option(None, one_of(*SEPARATORS), "Between the cells of a text file. Found if left out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.done and self.terminated:
            raise UsageError("Give --done or --terminated, not both.")
        if self.next_allowed and not self.allowed:
            raise UsageError("--next-allowed needs --allowed, the flags of the states that the rows leave.")
        if self.bounds and self.discrete:
            raise UsageError("--bounds is for continuous actions. Leave out --bounds or --discrete.")

    def given(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not f.default}

    def allow_only(self, names: Collection[str], source: str) -> None:
        """Refuse an option that would have no effect."""
        for name, value in self.given().items():
            if name not in names:
                flag = "--continuous" if (name, value) == ("discrete", False) else flag_name(name)
                raise UsageError(f"{flag} does not apply to {source}. Leave it out.")


class MappingNeeded(UsageError):
    """A table came without `obs`. `suggestion` holds the options that its columns' names point to."""

    def __init__(self, columns: Sequence[str], suggestion: dict[str, str]) -> None:
        self.finding = f"The table's columns need roles. They are: {', '.join(map(repr, columns))}."
        self.suggestion = suggestion
        arguments = ", ".join(f"{name}={value!r}" for name, value in suggestion.items())
        super().__init__(f"{self.finding} Check this guess, and pass it: {arguments}")
