"""Actions and conditions in the user's own labels, columns and units, and the user's labels as actions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from action_gap.data.formats.tables.cells import FLAG_WORDS
from action_gap.data.memory import Memory
from action_gap.data.reading import Reading, match_key
from action_gap.data.stages import stage_names
from action_gap.errors import DataError, UsageError
from action_gap.inference.conditions import Condition
from action_gap.inference.worth import KEEP
from action_gap.spec import listing

_WORDS = {"<=": "is at most", ">": "is over", "==": "is", "!=": "is not"}


def label_text(action: Any) -> str:
    if isinstance(action, tuple | list):
        return ", ".join(map(label_text, action))
    return f"{action:g}" if isinstance(action, float) else str(action)


def effect_name(effect: Mapping[str, Any], action_text: Callable[[Any], str] = label_text) -> str:
    opening = "" if effect["stage"] is None else f"{effect['stage_name']}: "
    return f"{opening}{action_text(effect['action'])} against {label_text(effect['versus'])}"


class Names:
    def __init__(self, rows: Memory) -> None:
        self._rows, self.actions = rows, rows.spec.discrete_actions("gaps").values
        self.stages = stage_names(rows)
        self._reading = rows.metadata.reading or Reading((), {})

    def column_of(self, role: str) -> str | None:
        """The one imported column that had that role, such as "reward"."""
        given = self._reading.options.get(role)
        columns = [given] if isinstance(given, str) else given or []
        return columns[0] if len(columns) == 1 else None

    def action(self, label: Any) -> str:
        """A number says little without its column."""
        column = None if isinstance(label, str) else self.column_of("action")
        return f"{column} = {label_text(label)}" if column else label_text(label)

    def feature(self, index: int) -> str:
        name = self._rows.spec.features[index].name
        return self._reading.user_names().get(name, f"feature {name}" if name.isdecimal() else name)

    @cached_property
    def columns(self) -> np.ndarray:
        """For each feature [D], the first that came from the same column."""
        first: dict[str, int] = {}
        return np.array([first.setdefault(name, index) for index, name in enumerate(self.column_names)])

    @cached_property
    def column_names(self) -> list[str]:
        """For each feature, the column that it came from."""
        named = {name: source.column for source in self._reading.sources for name in (*source.names, source.flag)}
        return [named.get(name) or self.feature(index) for index, name in enumerate(self._rows.spec.feature_names)]

    def conditions(self, conditions: Sequence[Condition]) -> list[dict[str, Any]]:
        """Each with its `feature`, `relation` and `value`. A value of None stands for a blank."""
        return [dict(zip(("feature", "relation", "value"), self._restated(each), strict=True)) for each in conditions]

    def when(self, conditions: Sequence[Condition]) -> str:
        restated = sorted(map(self._restated, conditions), key=lambda each: each[1] == "<=")
        words = [f"{name} {_WORDS[relation]} {_text(value)}" for name, relation, value in restated]
        if len(restated) == 2 and restated[0][0] == restated[1][0] and restated[1][1] == "<=":
            words[1] = f"at most {_text(restated[1][2])}"
        return f"where {' and '.join(words)}" if words else "in all cases"

    def action_named(self, label: Any, flag: str) -> int:
        if (index := self._index_of(label)) is None:
            raise UsageError(f"{flag} names {label!r}, which is not one of the actions: {self._listed()}.")
        return index

    def actions_in(self, column: str) -> np.ndarray:
        """The action [N] that a column of the logs names, or KEEP where it is blank."""
        import pandas as pd

        rows = self._rows
        columns = list(dict.fromkeys([*rows.extras, *self.column_names]))
        if (name := next((name for name in columns if match_key(name) == match_key(str(column))), None)) is None:
            raise DataError(f"--compare names {column!r}, and the dataset's other columns are {listing(columns)}.")
        codes, labels = pd.factorize(pd.Series(rows.extras[name] if name in rows.extras else self._as_logged(name)))
        found = [KEEP if not str(label).strip() else self._index_of(label) for label in labels]
        if unknown := [label_text(label) for label, index in zip(labels, found, strict=True) if index is None]:
            raise DataError(
                f"For --compare, {name!r} must hold an action or be blank, and it has {listing(unknown)}. The actions "
                f"are {self._listed()}."
            )
        return np.array([*found, KEEP])[codes]

    def _as_logged(self, column: str) -> np.ndarray:
        """The cells [N] of a column that became features, with None for a blank."""
        first = self.column_names.index(column)
        features = dict(zip(self._rows.spec.feature_names, self._rows.observations.T, strict=True))
        cells, labels = self._rows.observations[:, first], self._rows.spec.features[first].labels
        cells = np.array([None, *labels])[cells.astype(int)] if labels else cells.astype(object)
        for source in (source for source in self._reading.sources if source.column == column):
            if source.labels is not None:
                cells[:] = None
            for name, cell in (*((source.indicator(each), each) for each in source.labels or ()), (source.flag, None)):
                if name in features:
                    cells[features[name] > 0] = cell
        return cells

    def _index_of(self, label: Any) -> int | None:
        """An exact match comes first, then one that ignores letter case or how a number is written."""
        # A column of words such as yes and no is stored as flags, unless it holds the action.
        for key in (label_text, _loose_key, *[_flag_key] * isinstance(label, bool | np.bool_)):
            if len(found := [index for index, action in enumerate(self.actions) if key(action) == key(label)]) == 1:
                return found[0]
        return None

    def _listed(self) -> str:
        return listing([label_text(action) for action in self.actions])

    def _restated(self, condition: Condition) -> tuple[str, str, Any]:
        """Where a feature has two values, a cut between them says which it has."""
        feature, (_, relation, value) = self._rows.spec.features[condition.feature], condition
        column = self._rows.observations[:, condition.feature]
        held = np.unique(column[condition.holds(self._rows.observations)])
        if len(held) == 1 and (feature.stages or len(np.unique(column)) == 2):
            relation, value = "==", float(str(held[0]))
        for source in self._reading.sources:
            marked = {source.flag: None} | {source.indicator(label): label for label in source.labels or ()}
            if feature.name in marked and relation == "==":
                return source.column, "==" if value else "!=", marked[feature.name]
        if feature.labels:
            return self.feature(condition.feature), relation, (None, *feature.labels)[int(value)]
        return self.feature(condition.feature), relation, value


def _text(value: Any) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value + 0.0, trim="-")
    return "blank" if value is None else value


def _loose_key(label: Any) -> Any:
    key = match_key(label_text(label))
    try:
        return float({"true": "1", "false": "0"}.get(key, key))
    except ValueError:
        return key


def _flag_key(label: Any) -> float | None:
    return FLAG_WORDS.get(label_text(label).lower())
