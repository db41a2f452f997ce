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
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table_values import LoggedActions, read_actions
from action_gap.data.import_options import FILE_COLUMN, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, match_key
from action_gap.spec import DiscreteActions

_FLAGS = ("terminated", "truncated", "done")
ORDER_ROLES = ("episode", "step", "time", *_FLAGS)


class Timeline(NamedTuple):
    """The table's `rows` in time order. The rest are [N] in that order.

    `episodes` and `stretches` mark the rows that start one. A stretch has no row missing. A row is `too_early` if its
    history would reach back before the table, in an episode that began earlier.
    """

    rows: np.ndarray
    episodes: np.ndarray
    stretches: np.ndarray
    too_early: np.ndarray

    @classmethod
    def of(cls, source: TableSource, reading: Reading, options: ImportOptions) -> Self:
        if are_new_rows_reversed(source, options):
            found = cls.of(source.take(np.arange(len(source))[::-1]), reading, replace(options, order="oldest-first"))
            return found._replace(rows=len(source) - 1 - found.rows)
        if options.episode_per_file and FILE_COLUMN not in source.columns:
            source = replace(source, columns=source.columns | {FILE_COLUMN: pa.chunked_array([0 * source.rows])})
        names = {"episode": options.episode, "step": options.step or options.time}
        names |= {} if options.episode else {role: getattr(options, role) for role in _FLAGS}
        cells = {role: required_cells(source, [name], "the order of its rows") for role, name in names.items() if name}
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
        return cls(rows, episodes, stretches, is_late & (place < (options.history or 0)))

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


def _action_cells(source: TableSource, options: ImportOptions) -> list[Cells]:
    return required_cells(source, list(options.action or ()), "the earlier actions")


def _logged(source: TableSource, reading: Reading, options: ImportOptions) -> LoggedActions:
    columns = _action_cells(source, options)
    names = dict(zip((cells.name for cells in columns), options.action or (), strict=True))
    return read_actions(columns, names, options.discrete, reading.action_labels)
