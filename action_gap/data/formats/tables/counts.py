"""Rows that each stand for several. They are repeated, so that nothing later needs to know of weights."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.episodes import episode_starts, positions
from action_gap.data.formats.limits import MAX_BYTES
from action_gap.data.formats.log import Converted
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import is_text
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError
from action_gap.spec import refuse_above

MOST_REPEATS = 10_000_000
# Names that surely mean a count of rows; that usually do; and that may as well be a measurement's.
_SURE, _USUAL, _POSSIBLE = range(3)
_NAMES = (
    r"(sample|case|row|f|freq|frequency)_?(weight|wt)s?|row_?count|(n|num)_?(rows|obs)|multiplicity",
    r"n|counts?|count\(\*\)|cnt|_?freq",
    r"(n|num|number|total|count)_.+|.+_(count|n)|frequency|weights?|wt?|num|number|size|total|times|"
    r"(visitor|user|customer|patient|case|unit|subject|participant|person|impression|session|visit|trial)s|people",
)
# How many pairs of rows chance would make alike, for it to be telling that none is: with such a name, and with any.
_PAIRS_IF_NAMED, _PAIRS_OTHERWISE = 1, 10
_MOST_ROWS, _MOST_COLUMNS = 5_000, 64


def episode_counts(cells: Cells, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each episode's count [E], which may stand on any of its `rows` of the table, or on all."""
    values = cells.scalars().astype(np.float64)
    is_bad = (values < 0) | (values != np.floor(values)) | np.isinf(values)
    cells.refuse_any(is_bad & ~np.isnan(values), "A count is a whole number, 0 or more. Other weights are not read.")
    first = np.flatnonzero(starts)
    low, high = np.fmin.reduceat(values[rows], first), np.fmax.reduceat(values[rows], first)
    if np.isnan(low).any():
        cells.refuse(rows[first[np.isnan(low).argmax()]], "It needs a count: 1 for itself alone, or 0 to leave it out.")
    if (low != high).any():
        cells.refuse(rows[first[(low != high).argmax()]], "Its episode also has another count, and must have one.")
    return low


class Repeats:
    """The rows of all of a table's pieces, before and after they are repeated."""

    def __init__(self) -> None:
        self._written = self._meant = 0

    def judge(self, notes: Notes) -> None:
        notes.append(f"{self._written:,} rows are repeated as --count says, which makes {self._meant:,}.")

    def of(self, rows: Converted, options: ImportOptions) -> Converted:
        """Each copy of an episode is an episode of its own. The counts are among the extras."""
        columns, name = rows.columns, str(options.count)
        first = np.flatnonzero(episode_starts(columns))
        counts, lengths = columns.extras[name].to_numpy()[first], np.diff(first, append=len(columns))
        total = int(min(counts @ lengths, 2.0**62))
        self._written, self._meant = self._written + len(columns), self._meant + total
        if self._meant - self._written > MOST_REPEATS:
            raise DataError(
                f"The counts in {name} come to {self._meant:,} rows or more, and at most {MOST_REPEATS:,} may be "
                "added. Import a part of the table, or draw a random sample of what it counts."
            )
        refuse_above(columns.nbytes // len(columns) * total, MAX_BYTES, "bytes of repeated rows")
        _refuse_averages(columns, counts, options)
        copied = np.repeat(np.arange(len(first)), counts.astype(np.int64))
        episode = np.repeat(np.arange(len(copied)), lengths[copied])
        origin = first[copied][episode] + positions(np.diff(episode, prepend=-1) > 0)
        columns = replace(columns, extras={key: each for key, each in columns.extras.items() if key != name})
        return rows._replace(
            columns=replace(columns.take(origin), episode=episode),
            unflagged=rows.unflagged[origin],
            where=lambda row, of_reward: rows.where(origin[row], of_reward),
        )


def _refuse_averages(columns: Columns, counts: np.ndarray, options: ImportOptions) -> None:
    """A table with one row for each situation and action holds means, whose repeats would show no noise at all."""
    paid = [str(name) for name in (*(options.reward or ()), *(options.cost or ()), options.outcome) if name]
    if len(counts) < len(columns) or np.median(counts) < 5 or options.trusts(paid):
        return
    situations = _joined(columns.observation.T)
    is_crossed = _recur(situations) and _are_distinct(_joined([situations, *_actions(columns)]))
    if is_crossed and len(np.unique(columns.reward)) > 1 + (len(columns) > 2):
        raise ChoiceNeeded(
            f"Each situation and action has one row, so {paid[0]} seems to be a mean or a total of the rows counted. "
            "Repeating it would hide how they vary. Write a row for each different outcome, with its own count.",
            {"every counted row earned exactly that": options.trusting(paid)},
        )


def refuse_unused_count(columns: Columns, unused: Sequence[str], options: ImportOptions, notes: Notes) -> None:
    """For those of the extras that have no role. Each episode is judged by its last row."""
    starts = episode_starts(columns)
    last, found = np.flatnonzero(np.roll(starts, -1)), []
    for name in unused:
        if _is_number(columns.extras[name]) and not options.trusts([name]):
            values = columns.extras[name].to_numpy().astype(np.float64)
            if _could_count(values[last]) and ((values == np.roll(values, 1)) | starts).all():
                found.append(name)
            elif _name_rank(name) == _SURE and len(np.unique(values)) > 1:
                notes.caution(f"{name} was not used, so all rows count alike. Only whole numbers can be a --count.")
    if not found:
        return
    is_whole = len(last) == len(columns) or bool(options.stage)
    rows, ordered = columns.take(last[:_MOST_ROWS]), sorted(found, key=_name_rank)[:_MOST_COLUMNS]
    codes = {name: each for name in unused[:_MOST_COLUMNS] if (each := _grouping(rows.extras[name])) is not None}
    situation = _joined(rows.observation.T[:_MOST_COLUMNS])
    for name in ordered:
        rank, others = _name_rank(name), [each for other, each in codes.items() if other != name]
        if rank == _SURE or (_is_counted(rows, situation, others, name) if is_whole else rank == _USUAL):
            raise ChoiceNeeded(
                f"Column {name} has no role, but seems to say how many rows each one stands for.",
                {"it does": {"count": name}, "each row is only one": options.trusting([name])},
            )


def _name_rank(name: str) -> int:
    return next((rank for rank, pattern in enumerate(_NAMES) if re.fullmatch(pattern, match_key(name))), len(_NAMES))


def _is_counted(rows: Columns, situation: np.ndarray, others: Sequence[np.ndarray], name: str) -> bool:
    """Counting leaves no two rows alike, although situations recur and chance would have made some so.

    The rows may also have been grouped by the `others`, which are unused columns' codes.
    """
    rank = _name_rank(name)
    if rank != _USUAL and not _recur(situation):
        return False
    cell, action, reward = _joined([situation, *others]), _joined(_actions(rows)), _joined([rows.reward])
    if not (is_distinct := _are_distinct(_joined([cell, action, reward]))) or rank == _USUAL:
        return is_distinct
    if not _recur(cell) or _joined([cell, rows.extras[name].to_numpy()]).max() == cell.max():
        return False
    pairs = len(cell) * (len(cell) - 1) / 2 * _chance_alike(cell) * _chance_alike(action)
    if _are_distinct(_joined([cell, action])):  # so is a trial in which everyone tries each action
        return rank == _POSSIBLE and pairs >= _PAIRS_IF_NAMED and not others
    pairs *= _chance_alike(reward) - 1 / len(cell)
    return pairs >= (_PAIRS_IF_NAMED if rank == _POSSIBLE else _PAIRS_OTHERWISE)


def _grouping(column: pa.ChunkedArray) -> np.ndarray | None:
    """A column's codes [N], if rows may have been grouped by it."""
    if not (_is_number(column) or is_text(column) or pa.types.is_temporal(column.type)):
        return None
    codes = column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return codes if 0 < codes.max() < len(codes) / 2 else None


def _recur(codes: np.ndarray) -> bool:
    """Whether most rows share their code with another."""
    return bool(codes.max() < 0.6 * len(codes))


def _is_number(column: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def _could_count(values: np.ndarray) -> bool:
    """Whole numbers that are not flags, all alike, or the rows' own numbers."""
    if not ((values >= 0) & (values == np.floor(values))).all() or values.max() < 2 or values.min() == values.max():
        return False
    return len(values) < 5 or not (np.diff(np.sort(values)) == 1).all()


def _actions(columns: Columns) -> np.ndarray:
    return columns.action.reshape(len(columns), -1).T


def _joined(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """A code [N], from 0, for each different row of the columns."""
    codes = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        codes = np.unique(codes * len(codes) + np.unique(values, return_inverse=True)[1], return_inverse=True)[1]
        if _are_distinct(codes):
            break
    return codes


def _are_distinct(codes: np.ndarray) -> bool:
    return bool(codes.max() == len(codes) - 1)


def _chance_alike(codes: np.ndarray) -> float:
    return float(np.sum((np.bincount(codes) / len(codes)) ** 2))
