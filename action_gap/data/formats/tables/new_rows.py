"""Rows that come after a fit, as the features that its policy reads. They need no action or reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data import history
from action_gap.data.building import table_from_frame, with_named_index
from action_gap.data.columns import mask_names
from action_gap.data.conforming import recoded
from action_gap.data.formats.tables import mask_columns
from action_gap.data.formats.tables.cells import Cells, refuse_absent, required_cells
from action_gap.data.formats.tables.direction import may_be_clock
from action_gap.data.formats.tables.layouts import TIME_UNIT
from action_gap.data.formats.tables.observations import Observed, as_known_at, read_observations, without_blanks
from action_gap.data.formats.tables.source import Blocking, TableSource, is_text
from action_gap.data.formats.tables.stages import next_stages
from action_gap.data.formats.tables.timeline import ORDER_ROLES, Timeline, stage_places
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes, counted
from action_gap.data.ranges import Ranges
from action_gap.data.reading import Reading, Source, match_key
from action_gap.errors import DataError, warn
from action_gap.options import plain_json
from action_gap.spec import Feature, Spec, listing, outside_categories

if TYPE_CHECKING:
    import pandas as pd


class NewRows(NamedTuple):
    """`features` [B, D] are valid throughout, but mean little in the rows that are `unknown` [B].

    Those have a new category, a blank where training had none, or a value far outside the training range, in the
    features that are `to_blame`. In a table with a row for each unit, `stages` [B] says which decision they are for.
    """

    features: np.ndarray
    allowed: np.ndarray | None
    unknown: np.ndarray
    to_blame: list[str]
    stages: np.ndarray | None = None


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
    needs_masks: bool

    @property
    def options(self) -> ImportOptions:
        return ImportOptions(**(self.reading.options if self.reading else {}))

    def needs_all_rows(self, source: TableSource) -> bool:
        """Whether a row's features depend on other rows."""
        return bool(self.spec.stages) or (self._own_columns(source) is None and self._looks_back)

    @property
    def _looks_back(self) -> bool:
        return bool(self.options.history or self.options.missing == "carry")

    def __call__(self, frame: "pd.DataFrame", has_mask: bool) -> tuple[np.ndarray | None, ...]:
        """The features, masks and unknown rows of a DataFrame, or only the masks if it holds the features as they are.

        It needs no columns of flags if the caller `has_mask`.
        """
        if not len(frame):
            return np.empty((0, len(self.spec.features)), np.float32), None, np.empty(0, bool)
        reader = replace(self, needs_masks=False) if has_mask else self
        if self.reading is None and {f"obs_{name}" for name in self.spec.feature_names} <= set(frame.columns):
            return None, reader._allowed(self.frame_source(frame)) if self._own_flags else None, None
        found = reader.read(self.frame_source(frame))
        consequence = "They have no values, and their actions are guesses."
        warn_of_unknown(int(found.unknown.sum()), found.to_blame, f"row {found.unknown.argmax()}", consequence)
        return found[:3]

    def frame_source(self, frame: "pd.DataFrame") -> TableSource:
        """Only the columns that may be needed, since the others may hold anything."""
        options, features = self.options, self.spec.feature_names
        columns = self.wanted
        names: list[Any] = [*columns, *(f"obs_{name}" for name in features), *mask_names(len(self._own_flags) + 1)]
        names += [*(options.allowed or ()), *(options.action or ()), *(getattr(options, r) for r in ORDER_ROLES)]
        names += [action for _, action in options.stages]
        names += ["step", "source_step", "duration", TIME_UNIT] if self.spec.stages else []
        frame = with_named_index(frame)
        if self._looks_back or self.spec.stages:
            names += [str(name) for name, column in frame.items() if may_be_clock(str(name), column.iloc[0])]
        wanted = {match_key(name).partition(".")[0] for name in names if name}
        table = table_from_frame(frame.loc[:, [match_key(str(n)).partition(".")[0] in wanted for n in frame.columns]])
        if not table.num_columns and columns:
            refuse_absent(columns, list(map(str, frame.columns)), "its features")
        table = table if table.num_columns else pa.table({"": np.zeros(len(frame))})
        return TableSource.joined(list(TableSource.blocks([table], blocking=Blocking(keeps_every_row=True))))

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names of the columns that hold the features."""
        return tuple(each.column for each in self.reading.sources) if self.reading else tuple(self.spec.feature_names)

    def read(self, source: TableSource) -> NewRows:
        source = replace(source, case=self.options.case)
        if not (stages := self.spec.stages):
            return self._read(source)
        reader, feature = replace(self, spec=self.spec.without_stage()), self.spec.features[-1]
        found, is_own = reader._read(source), reader._own_columns(source) is not None
        places = stage_places(source, feature, self.reading, is_own) if found.stages is None else found.stages
        is_past, column = places >= len(stages.values), np.array(stages.values, np.float32).take(places, mode="clip")
        return found._replace(
            features=np.column_stack([found.features, column]),
            unknown=found.unknown | is_past,
            to_blame=found.to_blame + [feature.name] * bool(is_past.any()),
        )

    def _read(self, source: TableSource) -> NewRows:
        own, stages = self._own_columns(source), None
        if own is not None or self.reading is None:
            named = _named(self._observed(source, own or [Source(n, n) for n in self.spec.feature_names], False))
        elif self.options.stage:
            stages = next_stages(source, self.options)
            named = self._at_stages(source, self.reading, stages)
        else:
            named = self._by_reading(source, self.reading, self.options)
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
        for name, values in named.items():  # what is left marks things that training lacked
            if values.any():
                unknown, to_blame = unknown | (values != 0), [*to_blame, name]
        if stages is not None and self.reading:
            actions = plain_json(list(self.spec.discrete_actions("").values))
            offered = np.array([[action in arms for action in actions] for arms in self.reading.arms])
            return NewRows(features, offered[stages], unknown, to_blame, stages)
        return NewRows(features, self._allowed(source), unknown, to_blame)

    @property
    def _own_flags(self) -> list[str]:
        """Any run obeys the flags of a dataset's table, unless it knows those columns only as features."""
        names = mask_names(self.spec.discrete_actions("").count) if self.spec.discrete else []
        return names if self.needs_masks or not set(names) & set(self.spec.feature_names) else []

    def _own_columns(self, source: TableSource) -> list[Source] | None:
        """The features as a dataset holds them, if the table has those and is not the user's own kind."""
        keys, own = set(map(match_key, source.columns)), [Source(f"obs_{n}", n) for n in self.spec.feature_names]
        if not all(match_key(each.column) in keys for each in own):
            return None
        is_plain = self.reading is not None and {each.stem for each in self.reading.sources} == set(
            self.spec.feature_names
        )
        has_sources = self.reading is not None and all(match_key(each.column) in keys for each in self.reading.sources)
        return None if is_plain and has_sources else own

    def _observed(self, source: TableSource, sources: Sequence[Source], allows_blanks: bool) -> Observed:
        """A label that training lacked gets a feature whose name no other can have."""
        if not sources:
            return Observed.featureless(len(source))
        source = replace(source, case=source.case or "ignore")  # two spellings of a new label are alike in being new
        columns = required_cells(source, [each.column for each in sources], "its features")
        coded = {each.stem for each in sources if each.coded}
        ranged = {feature.name for feature in self.spec.features if feature.categories} - coded
        columns = [_coded(c) if each.stem in ranged else c for c, each in zip(columns, sources, strict=True)]
        worded = [
            cells.name for cells, each in zip(columns, sources, strict=True) if each.labels is not None or each.coded
        ]
        known = {match_key(each.column): self._with_size(each) for each in sources}
        found = read_observations(columns, [], {c.name: c.name for c in columns}, worded, known, allows_blanks, Notes())
        names = [
            name if label is None or label in (before.labels or ()) else f"{before.column} = {label}"
            for before, now in zip(sources, found.sources, strict=True)
            for name, label in zip(now.names, now.labels or [None] * now.width, strict=True)
        ]
        states = recoded(found.states, found.features, [each for each in self.spec.features if each.name in coded])
        return replace(found, features=tuple(map(Feature, names)), states=states)

    def _with_size(self, source: Source) -> Source:
        """The ranges are of all the training rows, and every run has them, imported or not."""
        if not self.ranges or source.stem not in self.spec.feature_names:
            return source
        index = self.spec.feature_names.index(source.stem)
        return replace(source, largest=max(-self.ranges.low[index], self.ranges.high[index]))

    def _at_stages(self, source: TableSource, reading: Reading, stages: np.ndarray) -> history.Named:
        """Columns that no row's stage knows yet may be absent."""
        present, blank = set(map(match_key, source.columns)), pa.chunked_array([pa.nulls(len(source))])
        later = [each.column for each in reading.sources if each.stage > stages.max()]
        source = replace(source, columns=source.columns | {n: blank for n in later if match_key(n) not in present})
        found, allows_blanks = self._observed(source, reading.sources, True), self.options.allows_blanks
        columns = required_cells(source, [each.column for each in reading.sources], "its features")
        found = as_known_at(found, columns, np.arange(len(source)), stages, allows_blanks)
        return _named(without_blanks(found, None, Notes()) if allows_blanks else found)

    def _by_reading(self, source: TableSource, reading: Reading, options: ImportOptions) -> history.Named:
        found = self._observed(source, reading.sources, options.allows_blanks)
        if not self.needs_all_rows(source):
            return _named(without_blanks(found, None, Notes()) if options.allows_blanks else found)
        if options.resample and options.history:
            raise DataError("This run's history is of resampled steps. Make those with `import --like` first.")
        timeline = Timeline.of(source, reading, options)
        found = replace(found, states=found.states[timeline.rows])
        if options.allows_blanks:
            found = without_blanks(found, timeline.episodes if options.missing == "carry" else None, Notes())
        named = _named(found)
        if options.history:
            actions = timeline.actions(source, reading, options)
            past = history.past_features(named, actions, timeline.stretches, options.history)
            amounts = [name for name in named if f"{name}_change" in self.spec.feature_names]
            too_early = timeline.is_late & (timeline.steps < options.history)
            named |= past | history.changes(named, past, amounts) | {"earlier rows that it lacks": too_early}
        back = np.argsort(timeline.rows)
        return {name: column[back] for name, column in named.items()}

    def _allowed(self, source: TableSource) -> np.ndarray | None:
        """By the import's columns of flags, or else by those that a dataset has."""
        if not self.spec.discrete:
            return None
        space, keys = self.spec.discrete_actions(""), set(map(match_key, source.columns))
        imported, own = list(self.options.allowed or ()), self._own_flags
        names = next((names for names in (imported, own) if names and keys >= set(map(match_key, names))), None)
        if names is None:
            if not self.needs_masks:
                return None
            absent = [repr(name) for name in imported or own if match_key(name) not in keys]
            raise DataError(
                f"The table has no column {listing(absent, 24)}, so it does not say which actions each row allows, "
                "and the advice could be a forbidden one. Add the flags, as true wherever nothing is forbidden."
            )
        if names is own and mask_names(space.count + 1)[-1] in keys:
            raise DataError(f"There are more flags of allowed actions than the run's {space.count}. Pass the dataset.")
        columns = required_cells(source, names, "the allowed actions")
        allowed = np.asarray(mask_columns.read_mask(columns))
        if self.reading and mask_columns.flags_a_choice(columns):
            allowed = mask_columns.for_each_action(allowed, space, self.reading.forced_action)
        elif names is not own:
            allowed = allowed[:, mask_columns.flag_order(names, space, allowed.shape[1])]
        columns[0].refuse_any(allowed.sum(axis=1) == 0, "This row allows no action.")
        return allowed


def _named(found: Observed) -> history.Named:
    return {feature.name: column for feature, column in zip(found.features, found.states.T, strict=True)}


def _coded(cells: Cells) -> Cells:
    """Among whole-number categories, a word is one more that training lacked, so it becomes a number that none is."""
    if not is_text(cells.column) or cells.holds_lists():
        return cells
    is_known = (
        cells.looks_numeric()
        | cells.are_amounts()
        | pc.match_substring_regex(cells.column, "(?i)^(true|false|yes|no)$").fill_null(True).to_numpy()
    )
    return cells.holding(pc.if_else(is_known, cells.column, "1e30"))
