"""An Excel sheet as CSV text, so that it is read exactly as the same table saved that way would be."""

import csv
import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from action_gap.data.formats.tables.archives import checked_zip
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

_MOST_CELLS, _MOST_ROWS = 50_000_000, 1_048_576


def write_sheet_as_csv(path: Path, sheet: str | None, out: Path, notes: Notes) -> None:
    """Each of the sheet's rows is a line, so that messages give the numbers that Excel shows."""
    checked_zip(path).close()
    rows, blanks, width = [], set(), 0
    with _sheet(path, sheet, True, notes) as values:
        for row in values.iter_rows():
            rows.append([cell.value for cell in row])
            # A formula that gave empty text is stored with the type "str".
            blanks |= {(len(rows), cell.column) for cell in row if cell.value is None and _is_unset(cell)}
            width = max(width, len(row))
            refuse_above(len(rows), _MOST_ROWS, "rows in the sheet")
            refuse_above(len(rows) * width, _MOST_CELLS, "cells in the sheet")
    if blanks:
        _refuse_formulas_without_values(path, sheet, blanks)
    timed = {index for row in rows for index, value in enumerate(row) if _has_time_of_day(value)}
    with out.open("w", encoding="utf-8", newline="") as file:
        texts = ([_text(value, index in timed) for index, value in enumerate(row)] for row in rows)
        csv.writer(file, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in texts)


@contextmanager
def _sheet(path: Path, name: str | None, values: bool, notes: Notes) -> Iterator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):  # on styles
            book = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
            with closing(book):
                sheet = _chosen(book, name, notes)
                sheet.reset_dimensions()  # some programs declare a single cell
                yield sheet
    except DataError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise DataError(f"The workbook is damaged ({brief(error)}). Save it again from Excel.") from error


def _chosen(book: Any, name: str | None, notes: Notes) -> Any:
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
    titles = listing([repr(sheet.title) for sheet in book.worksheets], 24)
    if name is None:
        if len(shown) > 1:
            notes.caution(f"Only the sheet {shown[0].title!r} is read. Name another of {titles} with --sheet.")
        return shown[0]
    if found := [sheet for sheet in book.worksheets if match_key(sheet.title) == match_key(name)]:
        return found[0]
    raise DataError(f"There is no sheet {name!r}. The sheets are: {titles}.")


def _refuse_formulas_without_values(path: Path, sheet: str | None, blanks: set[tuple[int, int]]) -> None:
    with _sheet(path, sheet, False, Notes()) as formulas:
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
