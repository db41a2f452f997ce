"""Writing a table that holds users' text as a new file, a part at a time. No text becomes a formula."""

import datetime
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.data.formats.tables.files import PARQUET
from action_gap.data.formats.tables.spreadsheet import printable, write_text_safely
from action_gap.errors import DataError, UsageError

_SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 1_048_576, 32_767, 15


def write_tables(parts: Iterator[pa.Table], path: Path, facts: dict[str, Any]) -> None:
    """In the format of the path's suffix. Parquet also keeps the `facts`, which are known once there is a part."""
    if (suffix := path.suffix.lower()) in PARQUET:
        write_parquet((part.replace_schema_metadata({"PANDAS_ATTRS": json.dumps(facts)}) for part in parts), path)
    elif suffix == ".csv":
        write_text_safely(parts, path, as_written=True)
    elif suffix == ".xlsx":
        _write_sheet(parts, path)
    else:
        raise UsageError(f"Only one {suffix} file can be scored into another. Write .parquet, .csv or .xlsx instead.")


def write_parquet(parts: Iterator[pa.Table], path: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for part in parts:
            writer = writer or stack.enter_context(pq.ParquetWriter(path, part.schema))
            try:
                writer.write_table(part.cast(writer.schema))
            except (pa.ArrowException, ValueError) as error:
                raise DataError("A column changes its type along the rows. Write a .csv file instead.") from error


def _write_sheet(parts: Iterator[pa.Table], path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: Any) -> Any:
        is_zoned = isinstance(value, datetime.datetime | datetime.time) and value.tzinfo is not None
        is_long = isinstance(value, int) and abs(value) >= 10**_CELL_DIGITS
        if is_zoned or is_long or (isinstance(value, float) and abs(value) == float("inf")):
            value = str(value)
        if not isinstance(value, str):
            return None if value != value else value
        if len(value) > _CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value):
            raise DataError(f"A workbook cannot hold the text {value[:40]!r}. Write .parquet or .csv instead.")
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"
        return text

    book, rows = openpyxl.Workbook(write_only=True), 1
    sheet = book.create_sheet("predictions")
    try:
        for part in parts:
            if rows == 1:
                sheet.append(list(map(cell, part.column_names)))
            if (rows := rows + len(part)) > _SHEET_ROWS:
                raise DataError(f"A sheet has at most {_SHEET_ROWS:,} rows. Write .parquet or .csv instead.")
            for row in zip(*(printable(column).to_pylist() for column in part.columns), strict=True):
                sheet.append(list(map(cell, row)))
    finally:
        book.save(path)  # which also removes openpyxl's own scratch file
