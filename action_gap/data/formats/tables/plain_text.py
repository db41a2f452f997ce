"""The quick way to split a CSV file into cells, for files that can be split in only one way.

It gives the cells that DuckDB would, or none. So it never explains a fault: DuckDB then reads the file, and does.
"""

import codecs
import os
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.import_options import SEPARATORS

# A stretch this long without a line's end may be part of a line that DuckDB refuses as too long.
_SCANNED_BYTES = 2**18
# Arrow makes an array of each column in each block, which in a wider table takes more memory than the cells.
_BLOCK_BYTES, _MOST_COLUMNS = 2**22, 2048


class _Contents(NamedTuple):
    quotes: int
    is_ascii: bool


def plain_cells(path: Path, first_line: str, separator: str | None, encoding: str | None) -> pa.Table | None:
    """Every line's cells as text, and null where empty. None unless the file is plain.

    A plain file is UTF-8, and has one kind of separator, as many cells on each line as on the first, and quotation
    marks only round whole cells.
    """
    from pyarrow import csv

    marks = [separator] if separator else list(SEPARATORS.values())
    separator = max(marks, key=first_line.count)
    width = first_line.count(separator) + 1
    if not 1 < width <= _MOST_COLUMNS or codecs.lookup(encoding or "utf-8").name != "utf-8":
        return None
    if not (contents := _scanned(path, ["\0", *(mark for mark in marks if mark != separator)])):
        return None
    names = [f"column{number}" for number in range(width)]
    try:
        with pa.OSFile(os.fsencode(path)) as file:
            cells = csv.read_csv(
                file,
                csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                # Arrow would pass over misplaced quotation marks, so they stay in the cells to be checked.
                csv.ParseOptions(delimiter=separator, quote_char=False),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=not contents.is_ascii,
                ),
            )
    except pa.ArrowInvalid:
        return None
    return _unquoted(cells, contents.quotes)


def _scanned(path: Path, forbidden: list[str]) -> _Contents | None:
    quotes, is_ascii = 0, True
    with path.open("rb") as file:
        while stretch := file.read(_SCANNED_BYTES):
            is_unbroken = len(stretch) == _SCANNED_BYTES and b"\n" not in stretch
            if is_unbroken or any(mark.encode() in stretch for mark in forbidden):
                return None
            quotes += stretch.count(b'"') if b'"' in stretch else 0  # finding is far quicker than counting
            is_ascii &= stretch.isascii()
    return _Contents(quotes, is_ascii)


def _unquoted(cells: pa.Table, quotes: int) -> pa.Table | None:
    """None unless pairs round whole cells account for all of the file's `quotes`. Often the header has them all."""
    parts = []
    for part in (cells[:1], cells[1:]):
        columns = part.columns
        for index, column in enumerate(columns):
            if quotes and pc.any(is_opened := pc.starts_with(column, '"')).as_py():
                is_quoted = pc.and_(is_opened, pc.and_(pc.ends_with(column, '"'), pc.not_equal(column, '"')))
                quotes -= 2 * pc.sum(is_quoted).as_py()
                bare = pc.ascii_trim(column, '"')
                columns[index] = pc.if_else(pc.equal(bare, ""), None, bare)
        parts.append(pa.table(columns, names=cells.column_names))
    return None if quotes else pa.concat_tables(parts)
