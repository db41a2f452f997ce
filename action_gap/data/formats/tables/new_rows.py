"""Rows that come after a fit, as the features that its policy reads. They need no action or reward."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data import history
from action_gap.data.building import infer_actions, table_from_frame
from action_gap.data.formats.log import Log, stretch_starts
from action_gap.data.formats.tables import mask_columns, ordering
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.observations import NO_FEATURE, Observed, read_observations, without_blanks
from action_gap.data.formats.tables.source import Blocking, TableSource
from action_gap.data.formats.tables.table_values import read_actions
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes, counted
from action_gap.data.ranges import Ranges
from action_gap.data.reading import Reading, Source, match_key
from action_gap.errors import DataError, warn
from action_gap.spec import DiscreteActions, Spec, listing, outside_categories

if TYPE_CHECKING:
    import pandas as pd

_ORDER_ROLES = ("episode", "step", "time", "terminated", "truncated", "done")


class NewRows(NamedTuple):
    """`features` [B, D] are valid throughout, but mean little in the rows that are `unknown` [B].

    Those have a new category, a blank where training had none, or a value far outside the training range, in the
    features that are `to_blame`.
    """

    features: np.ndarray
    allowed: np.ndarray | None
    unknown: np.ndarray
    to_blame: list[str]


def warn_of_unknown(count: int, to_blame: list[str], first: str, consequence: str) -> None:
    if count:
        warn(
            f"{counted(count, 'row')} had a category, a blank or a value unlike any in training, first at {first}, in "
            f"{listing(list(dict.fromkeys(to_blame)))}. {consequence}"
        )


@dataclass(frozen=True)
class RowReader:
    """A table may also hold the features themselves, as `obs_<name>` or, with no `reading`, under their plain names."""

    spec: Spec
    reading: Reading | None
    ranges: Ranges | None

    @property
    def options(self) -> ImportOptions:
        return ImportOptions(**(self.reading.options if self.reading else {}))

    def needs_all_rows(self, source: TableSource) -> bool:
        """Whether a row's features depend on other rows."""
        return self._own_columns(source) is None and bool(self.options.history or self.options.missing == "carry")

    def __call__(self, frame: "pd.DataFrame") -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The features, masks and unknown rows of a DataFrame, for a policy."""
        if not len(frame):
            return np.empty((0, len(self.spec.features)), np.float32), None, np.empty(0, bool)
        found = self.read(self.frame_source(frame))
        consequence = "They have no values, and their actions are guesses."
        warn_of_unknown(int(found.unknown.sum()), found.to_blame, f"row {found.unknown.argmax()}", consequence)
        return found[:3]

    def frame_source(self, frame: "pd.DataFrame") -> TableSource:
        """Only the columns that may be needed, since the others may hold anything."""
        options, features = self.options, self.spec.feature_names
        sources = self.reading.sources if self.reading else ()
        names: list[Any] = [*features, *(f"obs_{name}" for name in features), *(each.column for each in sources)]
        names += [*(options.allowed or ()), *(options.action or ()), *(getattr(options, r) for r in _ORDER_ROLES)]
        wanted = {match_key(name).partition(".")[0] for name in names if name}
        frame = frame.reset_index(
            [name for name in frame.index.names if name is not None and name not in frame.columns]
        )
        table = table_from_frame(frame.loc[:, [match_key(str(n)).partition(".")[0] in wanted for n in frame.columns]])
        if not table.num_columns and (sources or not self.reading):
            self._refuse_absent(
                [each.column for each in sources] or features, list(map(str, frame.columns)), "its features"
            )
        table = table if table.num_columns else pa.table({"": np.zeros(len(frame))})
        return TableSource.joined(list(TableSource.blocks([table], blocking=Blocking(keeps_blank_rows=True))))

    def read(self, source: TableSource) -> NewRows:
        options, own = self.options, self._own_columns(source)
        if own is not None or self.reading is None:
            sources = own or [Source(name, name) for name in self.spec.feature_names]
            named, options = self._named(self._observed(source, sources, False)), replace(options, history=None)
        else:
            named = self._by_reading(source, self.reading, options)
        features, unknown = np.zeros((len(source), len(self.spec.features)), np.float32), np.zeros(len(source), bool)
        to_blame: list[str] = []
        for index, feature in enumerate(self.spec.features):
            features[:, index] = named.pop(feature.name, 0)
            values = features[:, index]
            is_odd = self.ranges.is_outside(index, feature.name, values) if self.ranges else np.zeros(len(values), bool)
            if feature.categories:
                is_odd |= outside_categories(values, feature)
            values[is_odd] = self.ranges.low[index] if self.ranges and not feature.categories else feature.start
            unknown, to_blame = unknown | is_odd, to_blame + [feature.name] * bool(is_odd.any())
        for name, values in named.items():
            if not name.endswith("_change") and values.any():
                unknown, to_blame = unknown | (values != 0), [*to_blame, name]
        return NewRows(features, self._allowed(source, options), unknown, to_blame)

    def _own_columns(self, source: TableSource) -> list[Source] | None:
        keys = set(map(match_key, source.columns))
        if self.reading and all(match_key(each.column) in keys for each in self.reading.sources):
            return None
        own = [Source(f"obs_{name}", name) for name in self.spec.feature_names]
        return own if all(match_key(each.column) in keys for each in own) else None

    def _observed(self, source: TableSource, sources: Any, allows_blanks: bool) -> Observed:
        if not sources:
            return Observed((), (NO_FEATURE,), np.zeros((len(source), 1), np.float32))
        columns = self._cells(source, [each.column for each in sources], "its features")
        worded = [cells.name for cells, each in zip(columns, sources, strict=True) if each.labels is not None]
        known = {match_key(each.column): each for each in sources}
        return read_observations(columns, [], {c.name: c.name for c in columns}, worded, known, allows_blanks, Notes())

    @staticmethod
    def _named(found: Observed) -> history.Named:
        return {feature.name: column for feature, column in zip(found.features, found.states.T, strict=True)}

    def _by_reading(self, source: TableSource, reading: Reading, options: ImportOptions) -> history.Named:
        found = self._observed(source, reading.sources, options.allows_blanks)
        if not self.needs_all_rows(source):
            return self._named(without_blanks(found, None, Notes()) if options.allows_blanks else found)
        if options.resample and options.history:
            raise DataError("This run's history is of resampled steps. Make those with `import --like` first.")
        rows, episodes, stretches = self._in_time_order(source, options)
        found = replace(found, states=found.states[rows])
        if options.allows_blanks:
            found = without_blanks(found, episodes if options.missing == "carry" else None, Notes())
        named = self._named(found)
        if options.history:
            actions = self._actions(source, rows, stretches, options)
            past = history.past_features(named, actions, stretches, options.history)
            named |= past | history.changes(named, past, list(named))
        back = np.argsort(rows)
        return {name: column[back] for name, column in named.items()}

    def _in_time_order(self, source: TableSource, options: ImportOptions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in order, and which of them start an episode, and a stretch with no row missing."""
        keys, nothing = set(map(match_key, source.columns)), np.zeros(len(source))
        named = {role: name for role in _ORDER_ROLES if (name := getattr(options, role))}
        present = {role: name for role, name in named.items() if match_key(name) in keys or role in ("episode", "step")}
        cells = {role: self._cells(source, [name], "the order of its rows") for role, name in present.items()}
        order, _ = ordering.order_of(cells, nothing > 0, None, options, Notes())
        rows = np.arange(len(source)) if order.rows is None else order.rows
        flags = nothing > 0
        for role in {"terminated", "truncated", "done"} & set(cells) if order.ends is None else ():
            flags |= cells[role][0].flags()[rows] == 1
        ends = flags if order.ends is None else order.ends
        log = Log(observation=nothing, action=nothing, reward=nothing, ends=ends, counter=order.counter)
        return rows, *stretch_starts(log, options)

    def _actions(
        self, source: TableSource, rows: np.ndarray, starts: np.ndarray, options: ImportOptions
    ) -> history.Named:
        """In time order. The last of a stretch is never looked back on, and may be blank."""
        is_needed, places = ~np.roll(starts, -1), np.roll(rows, -1) if options.shift_actions else rows
        if not is_needed.any():
            return {}
        columns = self._cells(source, list(options.action or ()), "the earlier actions")
        logged = read_actions(
            columns, dict(zip((c.name for c in columns), options.action or (), strict=True)), options.discrete
        )
        columns[0].refuse_any(
            np.isin(np.arange(len(rows)), places[is_needed]) & logged.missing, "Later rows need it for their history."
        )
        values = logged.values[np.where(is_needed, places, places[is_needed.argmax()])]
        if logged.labels is not None:
            return history.action_features(DiscreteActions(tuple(logged.labels)), values)
        return history.action_features(*infer_actions(values, bool(options.discrete), logged.names))

    def _allowed(self, source: TableSource, options: ImportOptions) -> np.ndarray | None:
        """A table with none of the flags allows every action."""
        keys, names = set(map(match_key, source.columns)), list(options.allowed or ())
        if not keys & set(map(match_key, names)):
            return None
        columns = self._cells(source, names, "the allowed actions")
        allowed = np.asarray(mask_columns.read_mask(columns))
        columns[0].refuse_any(allowed.sum(axis=1) == 0, "This row allows no action.")
        return allowed[:, mask_columns.flag_order(names, self.spec.discrete_actions("--allowed"), allowed.shape[1])]

    def _cells(self, source: TableSource, names: list[str], purpose: str) -> list[Cells]:
        by_key = {match_key(name): name for name in source.columns}
        if absent := [name for name in names if match_key(name) not in by_key]:
            self._refuse_absent(absent, [source.headers.get(name, name) for name in source.columns], purpose)
        return [Cells(source, by_key[match_key(name)]) for name in names]

    @staticmethod
    def _refuse_absent(absent: Any, present: list[str], purpose: str) -> None:
        raise DataError(
            f"The table has no column {listing([repr(name) for name in absent])}, which the run needs for {purpose}. "
            f"It has: {listing([repr(name) for name in present], 40)}."
        )
