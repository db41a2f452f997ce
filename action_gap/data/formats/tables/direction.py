"""Whether rows that have no column for their order were written newest first, as a spare column of dates can show."""

import datetime
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.dates import possible_times
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.reading import match_key
from action_gap.errors import DataError

# For each role, its columns.
Marks = Mapping[str, Collection[str]]

_CLOCK_NAME = re.compile(
    r"((event|visit|log|logged|created|recorded|observed|obs|chart|decision|unix|epoch)_?)?"
    r"(date|time|date_?time|time_?stamp|ts|(?<=.)(at|on)|when)(_?(utc|s|ms|ns))?|t|year"
    r"|(step|frame)_id|(transition|frame)_(index|number)"
    r"|(day|week|month|period|visit|turn|round|wave|(time_?)?step)(_?(no|num|number|index))?"
)
_DATE = re.compile(
    r"\s*(\d{1,4}([-/.]) ?\w{1,9}\2 ?\d{2,4}\b|\d{4}-(\d\d|W\d\d|Q\d)\s*$|\d\d?:\d\d|[\w., ]{3,24}[ -]\d{4}\b)"
)
# Dates as 20240131 and Unix times are above this. A smaller number that falls may be a countdown.
_LEAST_STAMP = 1e7
# A time of day alone is put on a date before this. It starts again at midnight.
_NO_DAY = np.datetime64("1901")
# Under another name, a column is suspected of being the clock only if this many moves, and this share of them, fall.
_ENOUGH_FALLS, _MOSTLY = 8, 0.8
_FLAGS = ("terminated", "truncated", "done")


class _Run(NamedTuple):
    """Which way a column runs within episodes. `first_fall` is the row after which it first does."""

    way: Literal["forwards", "backwards", "unclear"]
    first_fall: int = 0
    has_ties: bool = False


def may_be_clock(name: str, value: Any) -> bool:
    """By a column's name and one of its values."""
    is_date = isinstance(value, datetime.date) or (isinstance(value, str) and _DATE.match(value))
    return bool(is_date or _is_named_so(name))


def spare_clocks(source: TableSource, marks: Marks, options: ImportOptions) -> list[str]:
    """The columns that could show the rows' order, if that matters and nothing else gives it."""
    if options.order or options.horizon == 1 or {"step", "time"} & set(marks):
        return []
    # A clock is often a feature too.
    taken = {name for role, names in marks.items() for name in names if role != "obs" or not _is_named_so(name)}
    spare = [Cells(source, name) for name in source.columns if name not in taken]
    return [cells.name for cells in spare if may_be_clock(cells.name, cells.sample())]


def is_newest_first(
    blocks: Iterable[TableSource], clocks: Collection[str], marks: Marks, horizon: int | None
) -> str | None:
    """The one of the `clocks` that shows it, if any. Rows that could be in either order are refused."""
    parts = [(block.only(clocks), _episode_ends(block, marks)) for block in _overlapping(blocks)]
    table = TableSource.joined([part.take(np.arange(index > 0, len(part))) for index, (part, _) in enumerate(parts)])
    forwards, backwards = ~np.concatenate([ends for _, ends in parts], axis=1)
    if horizon and "episode" not in marks:
        forwards, backwards = _uncut(forwards, horizon), _uncut(backwards[::-1], horizon)[::-1]
    found = {name: run for name in clocks if (run := _run_of(Cells(table, name), forwards, backwards))}
    found = {name: run for name, run in found.items() if _is_named_so(name)} or found
    by_way = {run.way: name for name, run in reversed(found.items())}
    if "backwards" in by_way and "forwards" not in by_way:
        return by_way["backwards"]
    if not (name := by_way.get("backwards" if "forwards" in by_way else "unclear")):
        return None
    row, readings = found[name].first_fall, {}
    if not found[name].has_ties:
        readings["it gives their order"] = {"step": name}
    readings |= {
        f"they are written {order.replace('-', ' ')}": {"order": order} for order in ("newest-first", "oldest-first")
    }
    raise ChoiceNeeded(
        f"Column {name} goes back in time at {table.where(row + 1)}, after {table.where(row)}, so the rows may not be "
        "oldest first.",
        readings,
    )


def are_new_rows_reversed(source: TableSource, options: ImportOptions) -> bool:
    """`options` are those of a run's import. That its own file was newest first says nothing of this one."""
    options = replace(options, order=None) if options.order == "newest-first" else options
    by_key, marks = {match_key(name): name for name in source.columns}, {}
    for role in ("episode", "step", "time", *_FLAGS, "action", "obs"):
        if names := getattr(options, role):
            keys = map(match_key, [names] if isinstance(names, str) else names)
            marks[role] = [by_key[key] for key in keys if key in by_key]
    clocks = spare_clocks(source, marks, options)
    try:
        return bool(clocks and is_newest_first([source], clocks, marks, options.horizon))
    except ChoiceNeeded as doubt:
        raise DataError(f"{doubt.cause} Write them in that order, and leave that column out.") from None


def _is_named_so(name: str) -> bool:
    return bool(_CLOCK_NAME.fullmatch(match_key(name)))


def _overlapping(blocks: Iterable[TableSource]) -> Iterable[TableSource]:
    """Each block after the last row of the one before."""
    last: list[TableSource] = []
    for block in blocks:
        yield TableSource.joined([*last, block])
        last = [block.take(np.array([len(block) - 1]))]


def _episode_ends(block: TableSource, marks: Marks) -> np.ndarray:
    """[2, N - 1]: whether an episode ends between two rows, if they are read forwards and if backwards."""
    for name in marks.get("episode", ()):
        return np.tile(np.diff(Cells(block, name).labels()[1]) != 0, (2, 1))
    is_last = [Cells(block, name).flags() == 1 for role in _FLAGS for name in marks.get(role, ())]
    is_last += [Cells(block, name).blank() for name in list(marks.get("action", ()))[:1]]
    ends = np.any([np.zeros(len(block), bool), *is_last], axis=0)
    return np.stack([ends[:-1], ends[1:]])


def _uncut(goes_on: np.ndarray, horizon: int) -> np.ndarray:
    """Those of the moves [N - 1] that also cross no time limit."""
    moves = np.arange(1, len(goes_on) + 1)
    return goes_on & ((moves - np.maximum.accumulate(np.where(goes_on, 0, moves))) % horizon != 0)


def _run_of(cells: Cells, forwards: np.ndarray, backwards: np.ndarray) -> _Run | None:
    """None if the column says nothing of the rows' order. The flags [N - 1] mark the moves within an episode."""
    if pa.types.is_duration(cells.column.type):
        return None
    runs = [_run(times, _is_named_so(cells.name), forwards, backwards) for times in possible_times(cells)]
    # Of day first and month first, the one that puts the dates in order is the right one.
    orderly = {run.way: run for run in runs if run and run.way != "unclear"}
    if len(orderly) > 1:
        return orderly["backwards"]._replace(way="unclear")
    return next(iter([*orderly.values(), *runs]), None)


def _run(times: np.ndarray, is_named: bool, forwards: np.ndarray, backwards: np.ndarray) -> _Run | None:
    rises, falls = times[1:] > times[:-1], times[1:] < times[:-1]
    if not (falls & forwards).any():
        return _Run("forwards") if (rises & forwards).any() else None
    is_dated = np.nanmax(times) > _NO_DAY if times.dtype.kind == "M" else np.nanmin(times) > _LEAST_STAMP
    count, moves = (falls & backwards).sum(), ((rises | falls) & backwards).sum()
    # Rows that share a date may have kept their own order when the table was sorted.
    run = _Run("unclear", int(np.argmax(falls & forwards)), bool(((times[1:] == times[:-1]) & backwards).any()))
    if 0 < count == moves and (is_dated or not run.has_ties):
        is_clear = is_dated and not run.has_ties and (is_named or count >= _ENOUGH_FALLS)
        return run._replace(way="backwards") if is_clear else run
    if is_named and (is_dated or _is_shuffled_count(times, forwards)):
        return run
    return run if count >= max(_ENOUGH_FALLS, _MOSTLY * moves) else None


def _is_shuffled_count(times: np.ndarray, goes_on: np.ndarray) -> bool:
    """Whether each episode's rows, once sorted, would count up by 1. A count that only wraps round is a weekday."""
    if times.dtype.kind not in "iuf":
        return False
    falls = np.flatnonzero(goes_on & (times[1:] < times[:-1]))
    wraps = (times[falls] == times.max()) & (times[falls + 1] == times.min())
    rises = np.diff(times[np.lexsort((times, np.append(0, np.cumsum(~goes_on))))])[goes_on]
    return bool(rises.min() == 1 and np.mean(rises == 1) >= _MOSTLY and not wraps.all())
