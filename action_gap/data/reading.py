"""How a user's table became a dataset. Datasets and runs keep it, so that later rows can be read in the same way."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

_PAST = re.compile(r"_lag\d+$")
ACTION_PREFIX = "action_"
# What must agree for two tables' features to mean the same.
_SHAPING = ("history", "resample")


def match_key(name: str) -> str:
    """What a column's name is matched by: letter case and the kind of spacing do not count."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def numbered_names(stem: str, width: int) -> list[str]:
    """A name for each of the numbers that one column holds."""
    return [stem] if stem and width == 1 else [f"{stem}_{index}" if stem else str(index) for index in range(width)]


@dataclass(frozen=True)
class Source:
    """One `column` of the observations, named as the user wrote it. Its features' names start with the `stem`.

    It holds `width` numbers, or else one of the `labels`, each of which has a 0-or-1 feature. A blank becomes `fill`.
    If `coded`, it has too many labels for that, and is one feature that lists them. In a table with a row for each
    unit, it is first known at that `stage`. Amounts were written with a `unit`, such as $ or %, or "" for none, and the
    `largest` of their sizes shows whether a later 12% means 12 or 0.12. If it is `cased`, a and A are two labels.
    """

    column: str
    stem: str
    width: int = 1
    labels: tuple[str, ...] | None = None
    fill: tuple[float, ...] | None = None
    coded: bool = False
    stage: int = 0
    cased: bool = False
    unit: str | None = None
    largest: float | None = field(default=None, compare=False)  # of a large table's first piece

    @property
    def names(self) -> list[str]:
        if self.labels is not None:
            return [self.indicator(label) for label in self.labels]
        return numbered_names(self.stem, self.width)

    @property
    def flag(self) -> str:
        """The name of the feature that marks a blank."""
        return f"{self.stem}_is_missing".lstrip("_")

    def indicator(self, label: str) -> str:
        name = f"{self.stem}_{match_key(label)}".lstrip("_")
        if self.cased and label != label.lower():  # features' names must differ in more than case
            name += "_" + "".join("u" if letter.isupper() else "l" for letter in label if letter.isalpha())
        return name


@dataclass(frozen=True)
class Reading:
    """`options` are those of the import, with each role's columns spelt out. The rest is what it found.

    That is the discrete `actions`, the `decimal` mark, the `first_step` if all episodes share one, and the `tick` of
    the step column if a longer interval meant missing rows. Where stages were unfolded, `arms` has each one's actions.
    Where one flag says whether there was a choice, the `forced_action` is the one taken if not.
    """

    sources: tuple[Source, ...]
    options: dict[str, Any]
    actions: tuple[Any, ...] = ()
    decimal: str | None = None
    first_step: float | None = None
    tick: float | None = None
    arms: tuple[tuple[Any, ...], ...] = ()
    forced_action: Any = None

    @property
    def action_labels(self) -> tuple[str, ...]:
        """The actions, if they are text."""
        return self.actions if all(isinstance(action, str) for action in self.actions) else ()

    def for_new_rows(self) -> "Reading":
        """Without the names that were given to all of one file's columns, whether they have a role or not."""
        return replace(self, options={name: value for name, value in self.options.items() if name != "names"})

    def is_indicator(self, feature: str) -> bool:
        """Whether such a feature marks a label, a blank or an earlier action, and so is 0 wherever it was left out."""
        name = _PAST.sub("", feature)
        if any(source.labels is None and name in (*source.names, f"{source.stem}_change") for source in self.sources):
            return False
        if name != feature and name.startswith(ACTION_PREFIX) and self.options.get("discrete"):
            return True
        return any(
            name == source.flag or (source.labels is not None and name.startswith(source.indicator("")))
            for source in self.sources
        )

    def user_names(self) -> dict[str, str]:
        """Features as the user would call them."""
        names = {source.flag: f"{source.column} is blank" for source in self.sources}
        for source in self.sources:
            names |= {source.indicator(label): f"{source.column} is {label}" for label in source.labels or ()}
            names |= {source.stem: source.column} if source.labels is None and source.width == 1 else {}
        return names

    @classmethod
    def common(cls, readings: Sequence["Reading | None"]) -> "Reading | None":
        """The first, with the labels of all. None unless they read the same columns in the same way."""
        known = [reading for reading in readings if reading is not None]
        if len(known) < len(readings) or len({reading._shape() for reading in known}) > 1:
            return None
        if {"indicate", "carry"} <= {reading.options.get("missing") for reading in known}:
            return None
        labels: dict[str, set[str]] = {}
        for source in (source for reading in known for source in reading.sources):
            labels.setdefault(source.stem, set()).update(source.labels or ())
        sources = (
            source if source.labels is None else replace(source, labels=tuple(sorted(labels[source.stem])))
            for source in known[0].sources
        )
        words = {label for reading in known for label in reading.action_labels}
        return replace(known[0], sources=tuple(sources), actions=tuple(sorted(words)) or known[0].actions)

    def _shape(self) -> tuple[Any, ...]:
        columns = frozenset((each.stem, each.width, each.labels is None, each.stage) for each in self.sources)
        return columns, *(self.options.get(name) for name in _SHAPING)
