"""Putting a table's rows in order: by episode, then by time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.dates import read_times
from action_gap.data.formats.tables.labels import ask_about_case, in_one_case, is_typed, is_word, note_merged, renamed
from action_gap.data.formats.tables.source import natural_order
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.spelling import bare
from action_gap.data.tables import extra_column
from action_gap.errors import DataError, UsageError

_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.0+)?")
_GROUPED = re.compile(r"[0-9]{1,3}([.,' ][0-9]{3})*")
_COUNT = re.compile(r"[0-9]{1,3}")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]{2}")
# Times count as steps if this share of them are one usual interval apart, and the rest nearly a multiple of it.
_REGULAR, _JITTER = 0.85, 0.1


@dataclass(frozen=True)
class Order:
    """`rows` are the table's rows in time order, or None if they already are. The next are as in a `Log`.

    `times` are the steps as logged, in that order. The counter rises by 1 in a `tick` of them, or of their seconds.
    """

    rows: np.ndarray | None = None
    ends: np.ndarray | None = None
    episode: np.ndarray | None = None
    counter: np.ndarray | None = None
    times: np.ndarray | None = None
    tick: float | None = None

    def counter_by(self, tick: float | None) -> np.ndarray | None:
        """The counter for the `tick` that other rows showed."""
        return None if tick is None or self.times is None else _counted(_intervals(self.times) / tick)

    def first_step(self) -> float | None:
        """The number at which every episode starts, if they share one."""
        if self.times is None or self.ends is None or self.times.dtype.kind not in "iuf":
            return None
        firsts = np.unique(self.times[np.roll(self.ends, 1)])
        return float(firsts[0]) if len(firsts) == 1 and self.ends.sum() > 1 else None


def order_of(
    cells: Mapping[str, Sequence[Cells]],
    actionless: np.ndarray,
    states: tuple[np.ndarray, np.ndarray] | None,
    options: ImportOptions,
    notes: Notes,
) -> tuple[Order, dict[str, pa.ChunkedArray]]:
    """The order, and the columns that gave it, which stay as extras so that rows can be traced back."""
    order, ids, keys = Order(), None, {}
    if options.date_format and not {"step", "time"} & set(cells):
        raise UsageError("--date-format describes the column of --step or --time. Name that too.")
    for episodes in cells.get("episode", []):
        ids, keys[episodes.name] = episode_ids(episodes, cells.get("step", ()), notes)
        if "step" not in cells:
            notes.append("Rows of an episode are taken in the order written.")
            order = order_as_written(ids, None if options.time else episodes, states)
    for steps in cells.get("step", []):
        is_clock = not options.time or options.time == options.step
        times = read_times(steps, options.date_format if is_clock else None, notes)
        order = order_by_time(ids, times, steps, actionless, Notes() if options.time or options.duration else notes)
        keys[steps.name] = extra_column(steps.name, times)
    # With a clock, a long wait is a long row and not a missing one.
    return replace(order, counter=None, tick=None) if options.time or options.duration else order, keys


def episode_ids(cells: Cells, steps: Sequence[Cells], notes: Notes) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Whole numbers [N], and the ids as logged. Ids that are not whole numbers are numbered in sorted order."""
    if pa.types.is_floating(cells.column.type):
        values = cells.scalars()
        cells.refuse_any(np.isnan(values), "Every row needs its episode.")
        too_large = np.abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1)
        cells.refuse_any(too_large, "Ids this large lose digits as floats. Store them as integers or text.")
        if (values == np.round(values)).all():
            return values.astype(np.int64), pa.chunked_array([values.astype(np.int64)])
    labels, codes = cells.labels()
    cells.refuse_any(codes < 0, "Every row needs its episode.")
    if all(map(_GROUPED.fullmatch, labels)) and not all(map(str.isdigit, labels)):
        labels, codes = whole if all(map(str.isdigit, (whole := cells.respelt().labels())[0])) else (labels, codes)
    if len(set(map(str.casefold, labels))) < len(labels):
        labels, codes = (
            in_one_case(cells, labels, codes) if cells.source.case else _without_case_slips(cells, labels, codes, steps)
        )
    texts = list(map(bare, labels))
    if all(map(_WHOLE.fullmatch, texts)):
        numbers = np.array([int(text.partition(".")[0]) for text in texts])
        if len(np.unique(numbers)) < len(numbers):
            twice = np.flatnonzero(numbers == np.sort(numbers)[np.argmin(np.diff(np.sort(numbers)))])
            cells.refuse(int(np.argmax(codes == twice[1])), f"It is also written {labels[twice[0]]}. Use one spelling.")
        return numbers[codes], pa.chunked_array([numbers[codes]])
    for code, label in enumerate(labels):
        if _ROUNDED.fullmatch(label):
            cells.refuse(int(np.argmax(codes == code)), "A spreadsheet has rounded this id. Export the ids as text.")
    ranks = np.argsort(sorted(range(len(labels)), key=lambda code: natural_order(texts[code])))
    notes.append(f"Episodes are numbered from 0 in the sorted order of {cells.name}.")
    return ranks[codes], pa.chunked_array([labels]).take(codes)


def _without_case_slips(
    cells: Cells, labels: list[str], codes: np.ndarray, steps: Sequence[Cells]
) -> tuple[list[str], np.ndarray]:
    """Ids such as ann and Ann are two episodes if they have a step in common or, without steps, lie apart.

    Otherwise they are one if they are words, if one stands amid the other's rows, if their steps count on, or if most
    ids have no twin and are all in one case.
    """
    keys = [bare(label).casefold() if is_typed(label) else label for label in labels]
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    kind = kinds[codes]
    rows = np.flatnonzero(counts[kind] > 1)
    if steps:
        pairs, repeats = np.unique([kind[rows], steps[0].labels()[1][rows]], axis=1, return_counts=True)
        doubtful = rows[~np.isin(kind[rows], pairs[0, repeats > 1])]
    else:
        doubtful = np.flatnonzero((np.diff(kind) == 0) & (np.diff(codes) != 0) & (np.diff(cells.source.rows) ** 2 == 1))
    if not len(doubtful):
        return labels, codes
    rows = rows[np.argsort(kind[rows], kind="stable")]
    runs = 1 + np.count_nonzero(np.diff(codes[rows]))
    is_amid, counts_on = (
        runs > len(np.unique(codes[rows])),
        bool(steps) and all(map(_COUNT.fullmatch, steps[0].labels()[0])),
    )
    spellings: dict[int, list[str]] = {each: [] for each in kind[doubtful].tolist()}
    for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
        spellings.get(kinds[code], []).append(labels[code])
    others = [label for label, each in zip(labels, kinds, strict=True) if counts[each] == 1]
    is_one_case = len(others) > len(spellings) and (all(map(str.islower, others)) or all(map(str.isupper, others)))
    is_shown = is_amid or counts_on or is_one_case or all(map(is_word, spellings.values()))
    are_slips = is_shown and len(spellings) == np.sum(counts > 1)
    if not are_slips:
        row = doubtful[0]
        ask_about_case(cells, row, next(each for each in spellings[kind[row]] if each != labels[codes[row]]))
    note_merged(cells)
    return renamed([spellings.get(each, [label])[0] for each, label in zip(kinds.tolist(), labels, strict=True)], codes)


def order_by_time(
    ids: np.ndarray | None, times: np.ndarray, steps: Cells, actionless: np.ndarray, notes: Notes
) -> Order:
    unknown = np.isnan(times)
    steps.refuse_any(unknown & ~actionless | np.isinf(times), "Every row with an action needs its step.")
    ends = None
    if ids is None:
        rows, ends = _order_without_ids(steps, times, unknown, notes)
    elif _is_sorted(ids, times):
        rows = None
    else:
        rows = np.lexsort((times, ids))  # a missing step sorts last, where an end state belongs
    if rows is not None:
        ids, times, unknown = None if ids is None else ids[rows], times[rows], unknown[rows]
    if ids is not None:
        ends = np.append(ids[1:] != ids[:-1], True)
        if rows is not None and (repeats := np.flatnonzero(~ends[:-1] & (times[1:] == times[:-1]))).size:
            _refuse_repeat(steps, rows[repeats[0] :], "Both are in one episode, so remove or correct one.")
    if rows is not None and (np.diff(rows) < 0).any():
        notes.append(f"Rows are sorted by {'' if ids is None else 'episode and '}{steps.name}.")
    counter, tick = _counter(times, unknown, ends)
    if counter is None:
        notes.append(f"{steps.name} gives only the order: each row is one step, however much time passed (see --time).")
    return Order(rows, ends, ids, counter, times, tick)


def order_as_written(ids: np.ndarray, cells: Cells | None, states: tuple[np.ndarray, np.ndarray] | None) -> Order:
    """`states` are the observations and the logged next ones, which can prove that an episode's pieces join up.

    Without the ids' `cells`, a clock will prove that instead.
    """
    rows = None if (ids[1:] >= ids[:-1]).all() else np.argsort(ids, kind="stable")
    if rows is not None:
        ids = ids[rows]
        joins = np.flatnonzero((ids[1:] == ids[:-1]) & (np.diff(rows) > 1))
        if states is not None:
            joins = joins[(states[0][rows[joins + 1]] != states[1][rows[joins]]).any(axis=1)]
        if cells and joins.size:
            cells.refuse(
                rows[joins[0] + 1],
                f"That episode was last seen at {cells.source.where(rows[joins[0]])}, with others between. "
                "Say what orders its rows with --step, or give separate episodes separate ids.",
            )
    return Order(rows, np.append(ids[1:] != ids[:-1], True), ids)


def _is_sorted(ids: np.ndarray, times: np.ndarray) -> bool:
    return bool(((ids[1:] > ids[:-1]) | ((ids[1:] == ids[:-1]) & (times[1:] > times[:-1]))).all())


def _order_without_ids(
    steps: Cells, times: np.ndarray, unknown: np.ndarray, notes: Notes
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Steps are either one clock for the whole log, or a count that starts again with each episode."""
    rows = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(times[rows][1:] == times[rows][:-1])
    if not repeats.size and not unknown.any():
        return rows, None
    restarts = np.append(False, (times[1:] <= times[:-1]) | unknown[:-1])
    if times.dtype.kind in "mM" or not restarts.any() or (times[restarts] != times[0]).any():
        if not repeats.size:
            steps.refuse_any(unknown, "Without --episode, every row needs its step.")
        _refuse_repeat(steps, rows[repeats[0] :], "Name the column of episode ids with --episode.")
    notes.append(f"A new episode begins wherever {steps.name} starts again.")
    return None, np.roll(restarts, -1)


def _refuse_repeat(steps: Cells, rows: np.ndarray, advice: str) -> None:
    first, second = (steps.source.where(row) for row in rows[:2])
    raise DataError(f"{steps.name} {steps.column[int(rows[0])].as_py()} is repeated: {first} and {second}. {advice}")


def _counter(times: np.ndarray, unknown: np.ndarray, ends: np.ndarray | None) -> tuple[np.ndarray | None, float | None]:
    """The steps and their tick, if they are whole numbers or regular times, so that a dropped frame shows.

    An end state without a step comes after the row before.
    """
    if times.dtype.kind not in "mM":
        filled = np.where(unknown, np.nan_to_num(np.roll(times, 1)) + 1, times) if unknown.any() else times
        if filled.dtype.kind != "f" or ((filled == np.round(filled)).all() and np.abs(filled).max() < 2**53):
            return filled.astype(np.int64), 1.0
    intervals = _intervals(times)
    if not len(inside := intervals[~np.isnan(intervals) & (True if ends is None else ~ends[:-1])]):
        return None, None
    tick = float(np.median(inside))
    is_regular = np.mean(np.abs(inside / tick - 1) < _JITTER) >= _REGULAR and inside.min() / tick > 1 - 3 * _JITTER
    return (_counted(intervals / tick), tick) if is_regular else (None, None)


def _intervals(times: np.ndarray) -> np.ndarray:
    return np.diff(times) / np.timedelta64(1, "s") if times.dtype.kind in "mM" else np.diff(times).astype(np.float64)


def _counted(ticks: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(np.nan_to_num(ticks, nan=1).round().clip(1, 2**20))).astype(np.int64)
