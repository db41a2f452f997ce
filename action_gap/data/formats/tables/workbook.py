"""An Excel sheet as CSV text, so that it is read exactly as the same table saved that way would be."""

import csv
import datetime
import itertools
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

import numpy as np

from action_gap.data.formats.tables.archives import checked_zip
from action_gap.data.formats.tables.delimited import TOP_LINES, given_names, header_row
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

_MOST_CELLS, _MOST_ROWS = 50_000_000, 1_048_576


def write_sheet_as_csv(path: Path, out: Path, options: ImportOptions, least: int, notes: Notes) -> dict[str, str]:
    """Each of the sheet's rows is a line, so that messages give the numbers that Excel shows.

    The header has at `least` that many names. Returns a range for each column that has several rows' cells merged.
    """
    checked_zip(path).close()
    rows, blanks, width = [], set(), 0
    with _sheet(path, options.sheet, True, notes) as (values, xml):
        ranges, title, titles = _merged_ranges(xml), values.title, values.parent.sheetnames
        for row in values.iter_rows():
            rows.append([cell.value for cell in row])
            # A formula that gave empty text is stored with the type "str".
            blanks |= {(len(rows), cell.column) for cell in row if cell.value is None and _is_unset(cell)}
            width = max(width, len(row))
            refuse_above(len(rows), _MOST_ROWS, "rows in the sheet")
            refuse_above(len(rows) * width, _MOST_CELLS, "cells in the sheet")
    if blanks:
        _refuse_formulas_without_values(path, options.sheet, blanks)
    if len(titles) > 1 and all(len(row) - row.count(None) < least for row in rows[:TOP_LINES]):
        raise DataError(
            f"The sheet {title!r} holds no table. Name one of {listing([*map(repr, titles)], 24)} with --sheet."
        )
    rows = [row + [None] * (width - len(row)) for row in rows]
    merged = _spread(rows, ranges, given_names(options), least) if ranges and width else {}
    timed = {index for row in rows for index, value in enumerate(row) if _has_time_of_day(value)}
    with out.open("w", encoding="utf-8", newline="") as file:
        texts = ([_text(value, index in timed) for index, value in enumerate(row)] for row in rows)
        csv.writer(file, lineterminator="\n").writerows(texts)
    return merged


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


def _spread(rows: list[list[Any]], ranges: list[Any], names: list[str], least: int) -> dict[str, str]:
    """A merged range is stored in its first cell alone, and shown across all. Below the header, each gets the value.

    Rows and columns with nothing of their own are only there for the layout, and stay blank.
    """
    is_filled = np.array([[bool(_text(value, False).strip()) for value in row] for row in rows])
    header = header_row(is_filled[:TOP_LINES], least)
    names, first_row = names or [_text(value, False) for value in rows[header]], header + (not names)
    has_row, has_column, count = is_filled.sum(axis=1) > 0, is_filled.sum(axis=0) > 0, 0
    merged: dict[str, str] = {}
    for cells in ranges:
        top, left = cells.min_row - 1, cells.min_col - 1
        if first_row <= top < len(rows) and left < len(names) and left < len(has_column) and is_filled[top, left]:
            down = top + np.flatnonzero(has_row[top : cells.max_row])
            across = left + np.flatnonzero(has_column[left : cells.max_col])
            refuse_above(count := count + len(down) * len(across), _MOST_CELLS, "merged cells in the sheet")
            for row, column in itertools.product(down, across):
                rows[row][column] = rows[top][left]
            if len(down) > 1 and rows[top][left]:
                merged.setdefault(match_key(names[left]), cells.coord)
    return merged


@contextmanager
def _sheet(path: Path, name: str | None, values: bool, notes: Notes) -> Iterator[tuple[Any, IO[bytes]]]:
    """The sheet, and its XML."""
    from openpyxl.reader.excel import ExcelReader

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):  # on styles
            reader = ExcelReader(file, read_only=True, data_only=values, keep_links=False)
            reader.read()
            with closing(reader.wb) as book:
                sheet = _chosen(book, name, notes)
                sheet.reset_dimensions()  # some programs declare a single cell
                parts = {each.name: relation.target for each, relation in reader.parser.find_sheets()}
                with reader.archive.open(parts[sheet.title]) as xml:
                    yield sheet, xml
    except DataError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise DataError(f"The workbook is damaged ({brief(error)}). Save it again from Excel.") from error


def _chosen(book: Any, name: str | None, notes: Notes) -> Any:
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
    titles = listing([repr(sheet.title) for sheet in book.worksheets], 24)
    if name is None:
        if len(shown) > 1:
            _refuse_rivals(shown)
            notes.append(f"Only the sheet {shown[0].title!r} is read. Name another of {titles} with --sheet.")
        return shown[0]
    if found := [sheet for sheet in book.worksheets if match_key(sheet.title) == match_key(name)]:
        return found[0]
    raise DataError(f"There is no sheet {name!r}. The sheets are: {titles}.")


def _refuse_rivals(sheets: list[Any]) -> None:
    """A sheet with the first one's columns may be more of the log, or another version of it."""
    headers = []
    for sheet in sheets:
        sheet.reset_dimensions()
        top = sheet.iter_rows(max_row=TOP_LINES, values_only=True)
        names = ({match_key(value) for value in row if isinstance(value, str)} for row in top)
        headers.append(max(names, key=len, default=set()))
    rivals = [sheet.title for sheet, header in zip(sheets, headers, strict=True) if header and header == headers[0]]
    if len(rivals) > 1:
        raise ChoiceNeeded(
            "Several sheets have the same columns. To use them all, put their rows on one sheet, or save each as CSV "
            "and name those files together.",
            {f"only {title!r} is meant": {"sheet": title} for title in rivals[:24]},
        )


def _refuse_formulas_without_values(path: Path, sheet: str | None, blanks: set[tuple[int, int]]) -> None:
    with _sheet(path, sheet, False, Notes()) as (formulas, _):
        for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
            if (cell.row, cell.column) in blanks:
                raise DataError(
                    f"Cell {cell.coordinate} of the sheet {formulas.title!r} holds a formula with no stored value. "
                    "Open the workbook in a spreadsheet program and save it, which stores the values."
                )


def _is_unset(cell: Any) -> bool:
    return hasattr(cell, "column") and cell.data_type != "str"


def _has_time_of_day(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.time() != datetime.time()


def _text(value: Any, is_timed: bool) -> str:
    if isinstance(value, datetime.datetime) and not is_timed:
        return value.date().isoformat()
    return "" if value is None else str(value)
