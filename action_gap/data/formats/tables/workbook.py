"""An Excel sheet as CSV text, so that it is read exactly as the same table saved that way would be."""

import csv
import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.archives import checked_zip
from action_gap.data.formats.tables.delimited import TOP_LINES, filled, header_row
from action_gap.data.formats.tables.source import Blocking, SheetColumn, named_among
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

_MOST_CELLS, _MOST_ROWS = 50_000_000, 1_048_576
_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([datetime.datetime]): pa.timestamp("us"),
}


class Sheet(NamedTuple):
    """The workbook's member `part`, the numbers of its filled `rows`, and its `columns` from the left."""

    part: str
    rows: list[int]
    columns: list[SheetColumn]


def write_sheet_as_csv(path: Path, out: Path, options: ImportOptions, blocking: Blocking, notes: Notes) -> Sheet:
    """Each of the sheet's rows is a line, so that messages give the numbers that Excel shows."""
    checked_zip(path).close()
    rows, blanks, percentages, width = [], set(), set(), 0
    with _workbook(path, values=True) as reader:
        sheet = _chosen(reader.wb, options.sheet, blocking, notes)
        title, part = (
            sheet.title,
            next(to.target for each, to in reader.parser.find_sheets() if each.name == sheet.title),
        )
        with reader.archive.open(part) as xml:
            ranges = _merged_ranges(xml)
        for row in sheet.iter_rows():
            rows.append([cell.value for cell in row])
            # A formula that gave empty text is stored with the type "str".
            blanks |= {(len(rows), cell.column) for cell in row if cell.value is None and _is_unset(cell)}
            percentages |= {cell.column - 1 for cell in row if cell.value and _shows_percent(cell.number_format)}
            width = max(width, len(row))
            refuse_above(len(rows), _MOST_ROWS, "rows in the sheet")
            refuse_above(len(rows) * width, _MOST_CELLS, "cells in the sheet")
    rows = [row + [None] * (width - len(row)) for row in rows]
    first = header_row(rows[:TOP_LINES], blocking) + (not options.names) if width else 0
    unset = _formulas_without_values(path, title, {place for place in blanks if place[0] > first})
    merged = _spread(rows, ranges, first) if ranges and width else {}
    timed = {index for row in rows for index, value in enumerate(row) if _has_time_of_day(value)}
    with out.open("w", encoding="utf-8", newline="") as file:
        texts = ([_text(value, index in timed) for index, value in enumerate(row)] for row in rows)
        csv.writer(file, lineterminator="\n").writerows(texts)
    columns = []
    for index in range(width):
        values = [row[index] for row in rows[first:] if row[index] is not None and row[index] != ""]
        kinds = frozenset(float if type(value) is int and abs(value) >= 2**63 else type(value) for value in values)
        facts = float in kinds, index in percentages, merged.get(index, ""), unset.get(index, "")
        columns.append(SheetColumn(_TYPES.get(kinds), *facts))
    return Sheet(part, [number for number, row in enumerate(rows, 1) if any(filled(row))], columns)


def _merged_ranges(xml: IO[bytes]) -> list[Any]:
    """openpyxl tells them only if it holds every cell in memory, those of a range over the whole sheet included."""
    from openpyxl.worksheet.cell_range import CellRange

    ranges, parser = [], expat.ParserCreate()

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            ranges.append(CellRange(attributes["ref"]))

    parser.StartElementHandler = note
    parser.ParseFile(xml)
    return ranges


def _spread(rows: list[list[Any]], ranges: list[Any], first_row: int) -> dict[int, str]:
    """A merged range is stored in its first cell alone, and shown across all. Below the header, each gets the value.

    Rows and columns with nothing of their own are only there for the layout, and stay blank. Returns a range for each
    column that has several rows' cells merged.
    """
    is_filled = np.array(list(map(filled, rows)))
    has_row, has_column, count = is_filled.sum(axis=1) > 0, is_filled.sum(axis=0) > 0, 0
    merged: dict[int, str] = {}
    for cells in ranges:
        top, left = cells.min_row - 1, cells.min_col - 1
        if first_row <= top < len(rows) and left < len(has_column) and is_filled[top, left]:
            down = top + np.flatnonzero(has_row[top : cells.max_row])
            across = left + np.flatnonzero(has_column[left : cells.max_col])
            refuse_above(count := count + len(down) * len(across), _MOST_CELLS, "merged cells in the sheet")
            for row, column in itertools.product(down, across):
                rows[row][column] = rows[top][left]
            if len(down) > 1 and rows[top][left]:
                merged.setdefault(left, cells.coord)
    return merged


@contextmanager
def _workbook(path: Path, values: bool) -> Iterator[Any]:
    """openpyxl's reader, with formulas or their stored `values`."""
    from openpyxl.reader.excel import ExcelReader

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):  # on styles
            reader = ExcelReader(file, read_only=True, data_only=values, keep_links=False)
            reader.read()
            with closing(reader.wb) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some programs declare a single cell
                yield reader
    except DataError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise DataError(f"The workbook is damaged ({brief(error)}). Save it again from Excel.") from error


def _chosen(book: Any, name: str | None, blocking: Blocking, notes: Notes) -> Any:
    """The sheet that is named, or else the one with most of the wanted columns. A table comes before notes."""
    titles = listing([repr(sheet.title) for sheet in book.worksheets], 24)
    if name is not None:
        if found := [sheet for sheet in book.worksheets if match_key(sheet.title) == match_key(name)]:
            return found[0]
        raise DataError(f"There is no sheet {name!r}. The sheets are: {titles}.")
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
    if len(shown) == 1:
        return shown[0]
    headers, fits = zip(
        *(_fit(list(each.iter_rows(max_row=2 * TOP_LINES, values_only=True)), blocking) for each in shown), strict=True
    )
    best = [at for at, fit in enumerate(fits) if fit == max(fits)]
    if not any(headers):
        raise DataError(f"No sheet holds a table. Name one of {titles} with --sheet.")
    are_alike = sum(headers[at] == headers[best[0]] for at in best) > 1
    # New rows on the first sheet are scored, whatever other table has their features too.
    if len(best) > 1 and (are_alike or best[0] or not blocking.keeps_every_row):
        raise ChoiceNeeded(
            "Several sheets have the same columns. To use them all, put their rows on one sheet, or save each as CSV "
            "and name those files together."
            if are_alike
            else "Several sheets could hold the table.",
            {f"only {shown[at].title!r} is meant": {"sheet": shown[at].title} for at in best[:24]},
        )
    notes.append(f"Only the sheet {shown[best[0]].title!r} is read. Name another of {titles} with --sheet.")
    return shown[best[0]]


def _fit(top: Sequence[Sequence[Any]], blocking: Blocking) -> tuple[set[str], tuple[int, bool, bool]]:
    """A sheet's names. Then how many are wanted, whether rows lie below, and whether most of those have numbers."""
    try:
        header = header_row(top[:TOP_LINES], blocking)
    except DataError:
        return set(), (-1, False, False)
    below = [row for row in top[header + 1 :] if any(filled(row))]
    numeric = sum(any(re.fullmatch(r"\W*\d[\d\W]*", str(value)) for value in row) for row in below)
    names = {match_key(value) for value in top[header] if isinstance(value, str)}
    return names or {""}, (named_among(names, blocking.wanted), bool(below), 2 * numeric > len(below))


def _formulas_without_values(path: Path, title: str, blanks: set[tuple[int, int]]) -> dict[int, str]:
    """The first in each column. One that sums up its own column is a total, which nothing needs."""
    found: dict[int, str] = {}
    if not blanks:
        return found
    with _workbook(path, values=False) as reader:
        for cell in (cell for row in reader.wb[title].iter_rows() for cell in row if cell.data_type == "f"):
            own = rf"\$?{cell.column_letter}\$?\d+"
            is_total = re.fullmatch(rf"(?i)=(sum|subtotal|average|counta?)\((\d+, ?)?{own}:{own}\)", str(cell.value))
            if (cell.row, cell.column) in blanks and not is_total:
                found.setdefault(cell.column - 1, f"{cell.coordinate} of the sheet {title!r}")
    return found


@cache
def _shows_percent(number_format: str) -> bool:
    """A sign in quotes or after a backslash is only text, and does not scale the number."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format)


def _is_unset(cell: Any) -> bool:
    return hasattr(cell, "column") and cell.data_type != "str"


def _has_time_of_day(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.time() != datetime.time()


def _text(value: Any, is_timed: bool) -> str:
    if isinstance(value, datetime.datetime) and not is_timed:
        return value.date().isoformat()
    return "" if value is None else str(value)
