"""What a user can say about a source that it does not say itself."""

import codecs
import io
import math
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from action_gap.common_options import reference_returns_option
from action_gap.data.reading import match_key
from action_gap.errors import DataError, UsageError
from action_gap.options import COUNT, FLAG, RISING_PAIR, SWITCH, Options, Rule, one_of, option, whole
from action_gap.wording import flag_name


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


def _are_stages(value: Any) -> bool:
    stages = value if isinstance(value, tuple) else (value,)
    is_stage = (isinstance(each, str) and re.fullmatch(r"(?s).*:[^:]*[^:\s]\s*", each) for each in stages)
    return 0 < len(stages) <= _MOST_STAGES and all(is_stage)


def seconds_in(span: str) -> float:
    """The length of a span such as 90s, 15min, 1.5h, 1d or 2w, or a plain number as it is. NaN if it is neither."""
    found = re.fullmatch(r"\s*(\d*\.?\d+)?\s*([a-z]*)\s*", span.lower())
    units = {name: seconds for names, seconds in _SECONDS.items() for name in names.split(" ")}
    return float(found[1] or 1) * units.get(found[2], math.nan) if found and span.strip() else math.nan


def _are_weights(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(each, int | float) and math.isfinite(each) for each in value)


_SECONDS = {
    " s sec second seconds": 1, "ms": 1e-3, "min minute minutes": 60, "h hr hour hours": 3600, "d day days": 86_400,
    "w week weeks": 604_800,
}  # fmt: skip
_SPAN = Rule(
    str, lambda v: isinstance(v, str) and seconds_in(v) > 0, "a number, or a span such as 15min, 4h or 1d", "SPAN"
)
_WEIGHTS = Rule(lambda text: tuple(map(float, text.split(","))), _are_weights, "numbers, such as 1,0.5", "X,X")
_NAME = Rule(str, lambda value: isinstance(value, str) and bool(value), "a name", "NAME")
_LABEL = Rule(str, lambda value: isinstance(value, str | int | float) and value != "", "an action as logged", "LABEL")
_DATASET = Rule(str, lambda value: isinstance(value, str | os.PathLike), "a dataset's path", "DATASET")
_COLUMN = Rule(str, lambda value: isinstance(value, str) and bool(value.strip()), "a column's name", "COL")
_COLUMNS = Rule(str, _are_names, "column names or globs", "COLS")
_MOST_STAGES = 100
_STAGES = Rule(
    str,
    _are_stages,
    f"columns, a colon and an action's column, up to {_MOST_STAGES} times",
    "COLS:ACTION",
    repeats=True,
)
_ENCODING = Rule(str, _is_text_encoding, "a text encoding, such as cp1252 or utf-16", "NAME")
_DECIMAL = Rule(str, lambda value: value in (".", ","), "a point or a comma", ".|,")
_DATE_FORMAT = Rule(str, _is_date_format, "a strftime format, such as '%d/%m/%Y %H:%M'", "FORMAT")

# With --episode-per-file, the column that names the file of each row.
FILE_COLUMN = "source_file"
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}

# A row for each unit already says how its episode runs.
_NOT_WITH_STAGES = (
    "obs", "action", "step", "order", "episode_per_file", "duration", "time", "terminated", "truncated", "done",
    "next_obs", "allowed", "history", "horizon", "shift_rewards", "shift_actions", "ignore_gaps", "bounds",
)  # fmt: skip

Names = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class ImportOptions(Options):
    obs: Names = option(
        None, _COLUMNS, "Observation columns, or none for a log without features; or keys of a Minari Dict."
    )
    action: Names = option(None, _COLUMNS, "Action columns. Several discrete ones make one action.")
    reward: Names = option(None, _COLUMNS, "Reward column, or several with --weights.")
    cost: Names = option(None, _COLUMNS, "Cost column, or several with --weights. Costs are taken from the reward.")
    weights: tuple[float, ...] | None = option(None, _WEIGHTS, "A factor for each column of --reward, then of --cost.")
    outcome: str | None = option(None, _COLUMN, "One result for each episode, which its last action earns.")
    stage: Names = option(
        None,
        _STAGES,
        "Once for each decision, if a row holds all of a unit's: the columns first known before it, and its action.",
    )
    cluster: str | None = option(
        None, _COLUMN, "Rows that share it are not independent. [default: an unused id that they depend on, or none]"
    )
    count: str | None = option(None, _COLUMN, "How many rows, or episodes, each one stands for.")
    drop_incomplete: bool = option(False, SWITCH, "Leave out each episode in which an action or a reward is blank.")
    episode: str | None = option(None, _COLUMN, "Episode ids: numbers or text.")
    step: str | None = option(None, _COLUMN, "Order within an episode: numbers or dates.")
    order: str | None = option(
        None, one_of("oldest-first", "newest-first"), "How rows are written, without --step. By default, dates decide."
    )
    episode_per_file: bool = option(False, SWITCH, "Each of several files is one episode.")
    duration: str | None = option(None, _COLUMN, "How long each row lasts. Gamma then discounts by the clock.")
    time: str | None = option(None, _COLUMN, "When each row starts, from which its duration follows: numbers or dates.")
    time_unit: str | None = option(None, _SPAN, "The time for which gamma discounts once, such as 1h. [default: 1]")
    resample: str | None = option(None, _SPAN, "Turn rows that have a --time or --duration into steps of this length.")
    terminated: str | None = option(None, _COLUMN, "Flags rows after which nothing more can be earned.")
    truncated: str | None = option(None, _COLUMN, "Flags rows at which an episode was cut short.")
    done: str | None = option(None, _COLUMN, "Flags both kinds of end; --horizon or --truncated tells them apart.")
    next_obs: Names = option(None, _COLUMNS, "Next-observation columns. Without them, the following row's.")
    action_prob: str | None = option(None, _COLUMN, "The logged action's probability, or a list with one per action.")
    prob_of: str | int | None = option(None, _LABEL, "Of two actions, the one whose chance --action-prob always holds.")
    allowed: Names = option(
        None, _COLUMNS, "Flags of the allowed actions: one for each action, in their order, or one for having a choice."
    )
    next_allowed: Names = option(
        None, _COLUMNS, "The same flags for the next state. Without them, the following row's."
    )
    categorical: Names = option(None, _COLUMNS, "Observation columns that hold categories, not amounts.")
    missing: str | None = option(
        None,
        one_of("error", "indicate", "carry"),
        "For a blank observation: stop, fill and flag it, or take its episode's last reading. [default: error]",
    )
    history: int | None = option(None, whole(1, 100), "Add this many earlier observations and actions as features.")
    horizon: int | None = option(None, COUNT, "The time limit: no episode has more steps. 1 makes each row whole.")
    ends: str | None = option(
        None,
        one_of("truncated", "terminated", "all-terminated"),
        "What an unflagged end before the horizon is, or that every end is a termination. [default: truncated, unless "
        "the ends depend on what happened]",
    )
    shift_rewards: bool = option(False, SWITCH, "Each reward is logged on the row after its action.")
    unshifted: bool = option(False, SWITCH, "In a file like d3rlpy's before 1.1, each reward is on its action's row.")
    shift_actions: bool = option(False, SWITCH, "Each row holds the action and the reward that led to its state.")
    ignore_gaps: bool = option(False, SWITCH, "A jump in the step column does not mean that rows are missing.")
    discrete: bool | None = option(None, FLAG, "The kind of action. Without it, the values decide.")
    bounds: tuple[float, float] | None = option(None, RISING_PAIR, "The range of continuous actions.")
    encoding: str | None = option(None, _ENCODING, "Encoding of a text file. [default: utf-8]")
    decimal: str | None = option(None, _DECIMAL, "Decimal mark. Once given, the other mark may group thousands.")
    date_format: str | None = option(
        None, _DATE_FORMAT, "How --step or --time spells dates, if that is ambiguous: '%d/%m/%Y'."
    )
    separator: str | None = option(None, one_of(*SEPARATORS), "Between the cells of a text file. Found if left out.")
    names: Names = option(None, _COLUMNS, "Names for the columns of a text file or sheet that has no header.")
    sheet: str | None = option(None, _NAME, "The sheet of an Excel workbook. [default: the one with the columns]")
    totals: str | None = option(
        None, one_of("skip", "read"), "Skip the last row as totals, or read every row as data. By default, sums decide."
    )
    case: str | None = option(
        None, one_of("ignore", "keep"), "Whether a and A are one label or two. By default, words such as DRUG are one."
    )
    trust: Names = option(None, _COLUMNS, "Columns to keep as logged, though they look like a copy or a mistake.")
    reference_returns: tuple[float, float] | None = reference_returns_option()
    like: Any = option(None, _DATASET, "Read with the roles, categories and fills of this dataset, which was imported.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage:
            self._refuse_beside_stages()
        if self.done and self.terminated:
            raise UsageError("Give --done or --terminated, not both.")
        if self.order and self.step:
            raise UsageError("Give --step or --order, not both.")
        if self.next_allowed and not self.allowed:
            raise UsageError("--next-allowed needs --allowed, the flags of the states that the rows leave.")
        if self.bounds and self.discrete:
            raise UsageError("--bounds is for continuous actions. Leave out --bounds or --discrete.")
        if self.time and self.duration:
            raise UsageError("Give --time or --duration, not both.")
        if self.time_unit and self.resample:
            raise UsageError("With --resample, gamma discounts once a step. Leave out --time-unit.")
        if (self.time_unit or self.resample) and not (self.time or self.duration):
            raise UsageError("--time-unit and --resample need the column of --time or --duration.")
        if self.episode_per_file and self.episode not in (None, FILE_COLUMN):
            raise UsageError("Give --episode or --episode-per-file, not both.")
        if self.shift_actions and self.next_obs:
            raise UsageError(
                "With --shift-actions, each next observation is the following row's. Leave out --next-obs."
            )

    def _refuse_beside_stages(self) -> None:
        if name := next((name for name in _NOT_WITH_STAGES if getattr(self, name)), None):
            raise UsageError(
                f"{flag_name(name)} does not go with --stage, which names each decision's features and action in turn. "
                "Leave it out."
            )
        if self.missing == "carry":
            raise UsageError("With --stage a column has no earlier reading to carry. Pass --missing indicate.")
        if self.discrete is False:
            raise UsageError("--stage is for discrete actions. For amounts, write a row for each decision.")

    @property
    def stages(self) -> list[tuple[str, str]]:
        """For each decision, the patterns of the columns that become known before it, and its action's column."""
        given = [self.stage] if isinstance(self.stage, str) else self.stage or ()
        return [(columns.strip(), action.strip()) for columns, _, action in (each.rpartition(":") for each in given)]

    @property
    def allows_blanks(self) -> bool:
        return self.missing in ("indicate", "carry")

    @property
    def pays_late(self) -> bool:
        """Whether a row's reward is that of the action before it."""
        return self.shift_rewards or self.shift_actions

    def trusts(self, names: Sequence[str]) -> bool:
        """Whether `trust` has any of them. A name may itself hold commas, so they are compared part by part."""
        trusted = set(map(match_key, self.trusting(())["trust"].split(",")))
        return any(trusted >= set(map(match_key, name.split(","))) for name in names)

    def trusting(self, names: Sequence[str]) -> dict[str, str]:
        """The option that trusts those columns too."""
        return {"trust": ",".join([*([self.trust] if isinstance(self.trust, str) else self.trust or ()), *names])}

    def given(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not f.default}

    def allow_only(self, names: Collection[str], source: str) -> None:
        """Refuse an option that would have no effect."""
        for name, value in self.given().items():
            if name not in (*names, "history", "trust", "like"):
                flag = "--continuous" if (name, value) == ("discrete", False) else flag_name(name)
                raise UsageError(f"{flag} does not apply to {source}. Leave it out.")


class ChoiceNeeded(DataError):
    """A source can be read in several ways. `readings` has the options that say each, by when it is right."""

    def __init__(self, cause: str, readings: Mapping[str, Mapping[str, Any]]) -> None:
        self.cause, self.readings = cause, readings
        for when, way in readings.items():
            flags = (
                flag_name(name) + f" {shlex.quote(str(value))}" * (value is not True) for name, value in way.items()
            )
            cause += f" If {when}, pass {' '.join(flags)}."
        super().__init__(cause)


class MappingNeeded(UsageError):
    """A table came without `obs`. `suggestion` holds the options that its columns' names point to.

    `lack` says why those would not be enough, if they would not.
    """

    def __init__(self, columns: Sequence[str], suggestion: dict[str, Any], lack: str = "") -> None:
        self.columns, self.lack = columns, lack
        self.finding = f"The table's columns need roles. They are: {', '.join(map(repr, columns))}."
        self.suggestion = suggestion
        arguments = ", ".join(f"{name}={value!r}" for name, value in suggestion.items())
        super().__init__(f"{self.finding} Check this guess, and pass it: {arguments}" + (f". {lack}" if lack else ""))
