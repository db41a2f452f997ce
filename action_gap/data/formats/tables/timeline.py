"""The order and the episodes of new rows, by the rules that held for the training rows."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from action_gap.data import history
from action_gap.data.building import infer_actions
from action_gap.data.episodes import positions
from action_gap.data.formats.log import Log, stretch_starts, with_actions_moved_up
from action_gap.data.formats.tables import ordering
from action_gap.data.formats.tables.cells import Cells, required_cells
from action_gap.data.formats.tables.direction import are_new_rows_reversed
from action_gap.data.formats.tables.layouts import TIME_UNIT
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table_values import LoggedActions, read_actions
from action_gap.data.import_options import FILE_COLUMN, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, match_key
from action_gap.data.stages import places_among
from action_gap.errors import DataError
from action_gap.spec import DiscreteActions, Feature, Stages

_FLAGS = ("terminated", "truncated", "done")
ORDER_ROLES = ("episode", "step", "time", *_FLAGS)


class Timeline(NamedTuple):
    """The table's `rows` in time order. The rest are [N] in that order.

    `episodes` and `stretches` mark the rows that start one. A stretch has no row missing. `steps` count from an
    episode's first row here, and include any that are missing. A row `is_late` if its episode began before the table.
    """

    rows: np.ndarray
    episodes: np.ndarray
    stretches: np.ndarray
    steps: np.ndarray
    is_late: np.ndarray

    @classmethod
    def of(
        cls, source: TableSource, reading: Reading, options: ImportOptions, purpose: str = "the order of its rows"
    ) -> Self:
        if are_new_rows_reversed(source, options):
            forwards = source.take(np.arange(len(source))[::-1])
            found = cls.of(forwards, reading, replace(options, order="oldest-first"), purpose)
            return found._replace(rows=len(source) - 1 - found.rows)
        if options.episode_per_file and FILE_COLUMN not in source.columns:
            source = replace(source, columns=source.columns | {FILE_COLUMN: pa.chunked_array([0 * source.rows])})
        names = {"episode": options.episode, "step": options.step or options.time}
        names |= {} if options.episode else {role: getattr(options, role) for role in _FLAGS}
        cells = {role: required_cells(source, [name], purpose) for role, name in names.items() if name}
        # Without ids, rows that hold only an end state may be all that marks the episodes.
        is_marked = options.episode or options.step or options.horizon or set(cells) & set(_FLAGS)
        has_actions = set(map(match_key, options.action or ())) <= set(map(match_key, source.columns))
        nothing = np.zeros(len(source), bool)
        actionless = _logged(source, reading, options).missing if has_actions or not is_marked else nothing
        order, _ = ordering.order_of(cells, actionless, None, replace(options, step=names["step"]), Notes())
        rows = np.arange(len(source)) if order.rows is None else order.rows
        flags = np.any([nothing, *(cells[role][0].flags() == 1 for role in _FLAGS if role in cells)], axis=0)[rows]
        flags[-1], actionless = True, actionless[rows]
        log = Log(observation=nothing, action=nothing, reward=nothing, truncated=flags, ends=order.ends)
        log = replace(log, counter=order.counter_by(reading.tick), counts_gaps=True, actionless=actionless)
        log = with_actions_moved_up(log, Notes()) if options.shift_actions else log
        log = log if log.ends is None else replace(log, actionless=log.mask("actionless") & log.ends)
        episodes, stretches = stretch_starts(log, options)
        place, is_late = positions(episodes), nothing
        if reading.first_step is not None and order.times is not None and order.times.dtype.kind in "iuf":
            opens = np.roll(order.ends, 1) if order.ends is not None else np.arange(len(rows)) == 0
            is_late = (opens & (order.times > reading.first_step))[np.arange(len(rows)) - place]
        steps = place
        if log.counter is not None and (stretches & ~episodes).any():
            steps = log.counter - log.counter[np.arange(len(rows)) - place]
        return cls(rows, episodes, stretches, steps, is_late)

    def actions(self, source: TableSource, reading: Reading, options: ImportOptions) -> history.Named:
        """The last of a stretch is never looked back on, and may be blank."""
        is_needed, places = ~np.roll(self.stretches, -1), np.roll(self.rows, -1) if options.shift_actions else self.rows
        if not is_needed.any():
            return {}
        logged = _logged(source, reading, options)
        is_lacking = np.isin(np.arange(len(source)), places[is_needed]) & logged.missing
        _action_cells(source, options)[0].refuse_any(is_lacking, "Later rows need it for their history.")
        values = logged.values[np.where(is_needed, places, places[is_needed.argmax()])]
        if logged.labels is not None:
            return history.action_features(DiscreteActions(tuple(logged.labels)), values)
        return history.action_features(*infer_actions(values, bool(options.discrete), logged.names))


def stage_places(source: TableSource, feature: Feature, reading: Reading | None, is_dataset: bool) -> np.ndarray:
    """Each row's place [N] among the values of the `feature` that is the stage. The table may be a dataset's."""
    stages, keys = feature.stages, set(map(match_key, source.columns))
    assert stages

    def numbers(name: str) -> np.ndarray:
        return required_cells(source, [name], "each row's stage")[0].scalars().astype(np.float64)

    # A dataset has a step of its own, and keeps the imported one under another name.
    is_renamed = is_dataset and stages.column == "step"
    names = [f"obs_{feature.name}", "source_step" if is_renamed else stages.column, None if reading else feature.name]
    if name := next((name for name in names if name and match_key(name) in keys), None):
        return places_among(numbers(name), Stages(stages.values, name))
    if is_dataset and "step" in keys:
        if "duration" in keys and TIME_UNIT not in keys and (numbers("duration") > 1).any():
            raise DataError("The steps of a downsampled table do not give each row's stage. Pass the dataset itself.")
        return np.nan_to_num(numbers("step"), nan=len(stages.values)).clip(0, len(stages.values)).astype(np.int64)
    if reading is None or is_dataset or stages.column:
        raise DataError(
            f"What is best depends on the stage of an episode, and the table does not give it. Add the column "
            f"{'obs_' * is_dataset + feature.name!r}, in which the stages are {stages.describe()}."
        )
    options = ImportOptions(**reading.options)
    if options.resample:
        raise DataError("This run's stages are resampled steps. Make those with `import --like` first.")
    timeline = Timeline.of(source, reading, options, "each row's stage")
    if timeline.is_late.any():
        raise DataError(
            f"The episode at {source.where(int(timeline.rows[timeline.is_late.argmax()]))} lacks its first rows, so "
            f"its stage is unknown. Add each episode's earlier rows, from {options.step or options.time} "
            f"{reading.first_step:g} on."
        )
    return timeline.steps[np.argsort(timeline.rows)]


def _action_cells(source: TableSource, options: ImportOptions) -> list[Cells]:
    return required_cells(source, list(options.action or ()), "the earlier actions")


def _logged(source: TableSource, reading: Reading, options: ImportOptions) -> LoggedActions:
    columns = _action_cells(source, options)
    names = dict(zip((cells.name for cells in columns), options.action or (), strict=True))
    return read_actions(columns, names, options.discrete, reading.action_labels)
