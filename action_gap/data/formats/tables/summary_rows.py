"""Rows of a text file or sheet that hold no data: units under the header, totals, and footnotes."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.numerals import has
from action_gap.data.formats.tables.source import NOT_DATA, TableSource
from action_gap.data.import_options import ChoiceNeeded
from action_gap.data.notes import Notes

_MEAN = "averages?|means?|avg|mittelwert|durchschnitt|moyenne|promedio"
_WORDS = f"(grand |sub[- ]?)?totals?|sums?|overall|gesamt(summe|ergebnis)?|summe|totaa?le?|totaux|合计|合計|{_MEAN}"
TOTAL = rf"[\s*]*({_WORDS})[\s:*.]*"
_HAS_TOTAL = rf"(?i)^[\s*]*({_WORDS})($|[\s:*.(])|\s({_WORDS})[\s:*.]*$"
# What stands in for a number in a real row.
_NO_READING = r"(?i)^(#.*|\?+|\.|unknown|missing|pending|refused|tb[acd]|error|not .*|[-+]?inf(inity)?)$"
_UNIT = r"^([(\[].*[)\]]|[%\p{Sc}]|[A-Z]{3}|kg|mg|cm|mm|km|ml|mmHg|bpm|min|(year|month|week|day|hour)s|\S+/\S+)$"
_STATISTIC = r"(?i)^\s*(median|min(imum)?|max(imum)?|count|n|s\.?[de]\.?|st(an)?d(ard)?\.? ?(dev.*|err.*)?)[\s:.]*$"
# It starts with a mark or with a word and a colon, or is a sentence. A name or an id is neither.
FOOTNOTE = r"^\s*([*†‡©¹²³#]+ ?[A-Za-z]+ |\*+ |[A-Za-z][A-Za-z ]*:( |$)|(\S+ +)+([a-z]\S* +){2}\S+|(\S+ +){2,}\S+\.$)"
_SAMPLE, _MOST_SUMMED, _MOST_LEVELS, _MANY_TERMS = 1000, 64, 64, 10
_TOTALS_NOTE = "Passed over {count} of totals, first at {first}. If that is data, pass --totals read."
_FOOTNOTES_NOTE = "Passed over {count}, first at {first}. If that is data, pass --totals read."


def with_summary_rows_marked(blocks: Iterator[TableSource], choice: str | None, notes: Notes) -> Iterator[TableSource]:
    """Each block gets the column NOT_DATA. `choice` is the option `totals`."""
    block, sums = next(blocks, None), None
    while block is not None:
        following, marked = next(blocks, None), np.zeros(len(block), bool)
        if is_first := sums is None:
            head = block.take(np.arange(min(len(block), _SAMPLE)))
            numeric = [name for name in head.columns if _is_numeric(Cells(head, name))]
            sums = _Sums(numeric, choice, notes)
            if choice != "read" and _starts_with_units(head, numeric):
                marked[0] = True
                notes.append(f"Passed over {block.where(0)}, which holds units. If it is data, pass --totals read.")
        if sums and choice != "read":
            end = len(block) if following else _first_footnote(block)
            marked[end:] = True
            if end:
                above = replace(block, columns={n: c[:end] for n, c in block.columns.items()}, rows=block.rows[:end])
                sums.mark(above, marked[:end], is_first, following is None)
            if end < len(block):
                notes.tally(_FOOTNOTES_NOTE, len(block) - end, "footnote", block.where(end))
        yield replace(block, columns=block.columns | {NOT_DATA: pa.chunked_array([marked])})
        block = following


def _is_numeric(cells: Cells) -> bool:
    """Judged without the first row, which may hold units."""
    present = ~cells.missing()[1:]
    return bool(present.any() and cells.are_amounts()[1:][present].mean() >= 0.5)


def _starts_with_units(head: TableSource, numeric: list[str]) -> bool:
    """Words stand above all the numbers, and the rest of the row is nothing like the rows below."""
    columns = [Cells(head, name) for name in head.columns]
    if any(cells.are_amounts()[0] for cells in columns if cells.name in numeric):
        return False
    filled = {cells.name: cells.column[0].as_py().strip() for cells in columns if not cells.missing()[0]}
    words = pa.chunked_array([[text for name, text in filled.items() if name in numeric]], pa.string())
    if not has(words, r"^\D").any() or has(words, f"{_NO_READING}|{_HAS_TOTAL}").any():
        return False
    for name, text in filled.items():
        codes = Cells(head, name).labels()[1]
        is_like_others = np.sum(codes == codes[0]) > 1 and text != "-"
        if is_like_others or (name not in numeric and re.fullmatch(r"[^(\[/]*\d.*|[\d/]+", text)):
            return False
    if has(words, _UNIT).any() or len(words.filter(has(words, r"\pL")).unique()) > 1:
        return True
    return len(columns) > 1 and all(name in numeric or text == "-" for name, text in filled.items())


def _first_footnote(block: TableSource) -> int:
    """Footnotes fill at most two cells on the left, or one merged one, and start unlike any row above them."""
    tail = [[(cell or "").strip() for cell in column[-100:].to_pylist()] for column in block.columns.values()]
    rows, width = list(zip(*tail, strict=True)), min(2, len(tail) - 2)
    start = len(rows)
    while start and width > 0 and set(rows[start - 1][width:]) <= {"", rows[start - 1][0]}:
        start -= 1
    reads_as_note = [bool(re.search(FOOTNOTE, a[:200])) or (" " in a and rest[:2] == [a, a]) for a, *rest in rows]
    if not start or np.mean(reads_as_note[:start]) > 0.1 or True not in reads_as_note[start:]:
        return len(block)
    return len(block) - len(rows) + reads_as_note.index(True, start)


def _labels_totals(cells: Cells) -> np.ndarray:
    """Flags [N] for Total and May total. A longer label that recurs, such as Total knee, is a category."""
    if not cells.has_words_like(_HAS_TOTAL):
        return np.zeros(len(cells.column), bool)
    return has(cells.column, f"(?i)^{TOTAL}$") | _unrepeated(cells.column, has(cells.column, _HAS_TOTAL))


def _unrepeated(column: pa.ChunkedArray, flags: np.ndarray) -> np.ndarray:
    """Those of the `flags` [N] whose cells differ from all the other flagged ones."""
    codes = column.filter(flags).combine_chunks().dictionary_encode().indices.to_numpy()
    flags = flags.copy()
    flags[flags] = np.bincount(codes)[codes] == 1
    return flags


class _Row(NamedTuple):
    """A row that may hold totals. It has `gaps` where no other row does, and `is_usual` if its words are others' too.

    Its `label` is a cell that speaks of totals. `values` [C] are those of the numeric columns, or NaN.
    """

    label: str
    values: np.ndarray
    gaps: int
    has_words: bool
    is_usual: bool

    @property
    def is_plain(self) -> bool:
        return bool(re.fullmatch(f"(?i){TOTAL}", self.label))

    @property
    def is_mean(self) -> bool:
        return bool(re.search(f"(?i){_MEAN}", self.label))

    @property
    def least_terms(self) -> int:
        """How many values a cell must be the sum of. The more the row is like data, the less is left to chance."""
        if self.gaps and self.label and (self.is_plain or not self.is_usual):
            return 1
        return 3 if self.is_usual or not self.label else 2


class _Sums:
    """The numeric columns' sums over the rows so far, and as they were at each earlier row of totals."""

    def __init__(self, numeric: list[str], choice: str | None, notes: Notes) -> None:
        self._numeric, self._summed, self._choice, self._notes = numeric, numeric[:_MOST_SUMMED], choice, notes
        # For each column: its sum, how many values it has, and how many of those are not 0.
        self._running = np.zeros((3, len(self._summed)))
        self._earlier: deque[np.ndarray] = deque(maxlen=_MOST_LEVELS)
        self._largest = np.zeros(len(self._summed))
        self._has_fractions = np.zeros(len(self._summed), bool)

    def mark(self, block: TableSource, marked: np.ndarray, is_first: bool, is_last: bool) -> None:
        """Set `marked` [N] for each row of totals."""
        columns = {name: Cells(block, name) for name in block.columns}
        worded = [name for name in columns if name not in self._numeric]
        # A label among numbers stands to the left of the sums.
        searched = list(dict.fromkeys([*worded, *list(columns)[:2]]))
        is_labelled = np.any([_labels_totals(columns[name]) for name in searched], axis=0)
        is_suspect = is_labelled.copy()
        is_suspect[-1] |= is_last and (self._choice == "skip" or self._stands_out(block, worded))
        if is_last and not is_suspect.any():
            return
        values = np.reshape([columns[name].numbers_or_nan() for name in self._summed], (-1, len(block))).T
        if not is_suspect.any():
            self._add(values[~marked])
            return
        is_blank = np.transpose([cells.missing() for cells in columns.values()])
        is_note = (np.sum(~is_blank, axis=1) == 1) & np.isnan(values).all(axis=1) & (len(columns) > 2)
        if is_last:  # other statistics may follow the totals
            leftmost = list(block.columns.values())[:2]
            is_statistic = np.any([_unrepeated(each, has(each, _STATISTIC)) for each in leftmost], axis=0)
            is_footer = np.logical_and.accumulate((is_note | is_suspect | is_statistic)[::-1])[::-1]
            is_below = np.logical_or.accumulate(is_footer & is_labelled)
            is_note, is_suspect = is_note | (is_statistic & is_below), is_suspect & ~(is_statistic & is_below)
        is_ordinary = ~(marked | is_note | is_suspect)
        is_always_filled = ~is_blank[is_ordinary].any(axis=0) & is_ordinary.any()
        usual = {name: set(block.columns[name].filter(is_ordinary).unique().to_pylist()) for name in worded}
        end = np.flatnonzero(is_ordinary).max(initial=-1)

        def described(row: int) -> _Row:
            cells = {
                n: each.column[row].as_py()
                for n, each, b in zip(columns, columns.values(), is_blank[row], strict=True)
                if not b
            }
            label = next((n for n in searched if is_labelled[row] and re.search(_HAS_TOTAL, cells.get(n, ""))), "")
            words = [name for name in cells if name in usual and name != label]
            gaps = np.sum(is_blank[row] & is_always_filled) + (label in self._numeric)
            is_usual = any(cells[name] in usual[name] for name in words)
            return _Row(cells.get(label, ""), values[row], int(gaps), bool(words), is_usual)

        suspects = {row: described(row) for row in np.flatnonzero(is_suspect).tolist()}
        full_rows = Counter(found.label for found in suspects.values() if found.label and not found.gaps)
        start, top = 0, int(marked[0])
        for row, found in suspects.items():
            self._add(values[start:row][~marked[start:row]])
            start, is_forced = row, self._choice == "skip" and is_last and row == len(block) - 1
            if full_rows[found.label] > 2 and not is_forced:  # it may be a category, such as the rating "average"
                is_totals = self._is_unlike_data(found) and self._agrees(found, self._running)
            elif is_first and is_last and row == top and found.label:  # totals may also stand above their rows
                is_totals = self._agrees(found, self._terms(values[is_ordinary]))
            elif is_last and row > end:
                is_totals = self._closes(found, block, row)
            else:
                is_totals = self._agrees(found, self._running)
            if is_totals:
                marked[row] = True
                full_rows[found.label] -= 1
                self._earlier.append(self._running)
                self._notes.tally(_TOTALS_NOTE, 1, "row", "" if len(self._earlier) > 1 else block.where(row))
            if is_totals and is_last and row > end:
                self._notes.tally("Passed over {count} below the totals.", np.sum((is_note & ~marked)[row:]), "row")
                marked[row:] |= is_note[row:]
        self._add(values[start:][~marked[start:]])

    def _stands_out(self, block: TableSource, worded: list[str]) -> bool:
        """Whether the last row has one word at most, and a blank or a value beyond those above. Few need the sums."""
        tail = block.take(np.arange(max(len(block) - _SAMPLE, 0), len(block)))
        last = {name: (column[-1].as_py() or "").strip() for name, column in tail.columns.items()}
        if len({last[name] for name in worded} - {"", "-"}) > 1:
            return False
        sizes = (np.abs(Cells(tail, name).numbers_or_nan()) for name in self._summed)
        return not all(last.values()) or any(each[-1] > np.fmax.reduce(each[:-1], initial=0) for each in sizes)

    @staticmethod
    def _terms(values: np.ndarray) -> np.ndarray:
        return np.array(
            [np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0), np.sum(np.abs(values) > 0, axis=0)]
        )

    def _add(self, values: np.ndarray) -> None:
        self._running = self._running + self._terms(values)
        self._largest = np.fmax(self._largest, np.fmax.reduce(np.abs(values), axis=0, initial=0))
        self._has_fractions |= (values > np.floor(values)).any(axis=0)

    def _is_unlike_data(self, row: _Row) -> bool:
        """Whether it has a fraction among whole numbers or, unless it is of means, a value beyond those above."""
        is_large = not row.is_mean and (np.abs(row.values) > self._largest).any()
        return bool(is_large or ((row.values % 1 > 0) & ~self._has_fractions).any())

    def _matches(self, row: _Row, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Flags [S, C] of the cells that are the sum of their column, and of those that are the mean.

        There is a span of rows from the start, and one from each earlier row of totals. The cells may be rounded.
        """
        total, count, terms = np.array([running, *(running - each for each in self._earlier)]).transpose(1, 0, 2)
        digit = 10.0 ** -np.array([len(f"{value:.10f}".rstrip("0").partition(".")[2]) for value in row.values])
        slack = digit / 2 + 1e-12 * np.abs(total)
        rounding = np.minimum(digit * np.sqrt(count), np.where(digit < 1, np.inf, 1e-3 * np.abs(total)))
        rounding *= (np.abs(row.values) > self._largest) | bool(row.label)
        is_sum = (np.abs(row.values - total) <= slack + rounding) & (row.values != 0)
        return is_sum & (terms >= row.least_terms), (np.abs(row.values - total / count.clip(1)) <= slack) & (
            count >= row.least_terms
        )

    def _agrees(self, row: _Row, running: np.ndarray) -> bool:
        """Whether a labelled row has nothing but sums and means, and enough of them to rule out chance."""
        is_sum, is_mean = self._matches(row, running)
        is_whole = (is_sum | is_mean | np.isnan(row.values) | (row.values == 0)).all(axis=1)
        count = (is_mean if row.is_mean else is_sum).sum(axis=1)
        if row.is_mean and not (row.gaps or (row.values % 1 > 0).any()):
            return False  # small whole numbers are often their columns' rounded means
        return bool((is_whole & (count >= (1 if row.gaps else 2))).any())

    def _closes(self, row: _Row, block: TableSource, place: int) -> bool:
        """For a row that no ordinary one follows."""
        is_sum, is_mean = (each[0] for each in self._matches(row, self._running))
        is_large = np.abs(row.values) > self._largest
        has_large_sum, is_whole = (is_sum & is_large).any(), (is_sum | is_mean | np.isnan(row.values)).all()
        if row.label:
            is_sure = self._agrees(row, self._running) or (
                has_large_sum and not row.is_usual and (row.is_plain or row.gaps > 0)
            )
            is_sure |= row.is_plain and not row.has_words and row.gaps > (not np.isnan(row.values).all())
            is_possible = row.is_plain and not row.is_usual and (row.gaps > 0 or is_large.any() or is_whole)
        else:
            is_wordless_sum = is_whole and not row.has_words and is_sum.any()
            has_large_sums = np.sum(is_sum & is_large) > 1 and not row.is_usual
            is_unlikely = (is_sum & (is_large | (row.values % 1 > 0))).any() and row.gaps + is_sum.sum() > 2
            is_sure = (is_wordless_sum and (is_unlikely or has_large_sums)) or (has_large_sums and row.gaps > 0)
            signs = np.sum(is_sum & (self._running[2] >= _MANY_TERMS)) + (row.gaps > 1)
            is_sure |= is_whole and has_large_sum and signs > 1 and not row.is_usual
            is_possible = has_large_sums or (row.gaps > 0 and (is_wordless_sum or (has_large_sum and not row.is_usual)))
        if is_sure or (self._choice == "skip" and (is_possible or place == len(block) - 1)):
            return True
        if is_possible:
            raise ChoiceNeeded(
                f"The table ends with {block.where(place)}, which could be data or totals.",
                {"it holds totals": {"totals": "skip"}, "it is data": {"totals": "read"}},
            )
        return False
