"""The quick way to split a CSV file into cells, for files that can be split in only one way.

It gives the cells that DuckDB would, or none. So it never explains a fault: DuckDB then reads the file, and does.
"""

import codecs
import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from action_gap.data.cores import meanwhile
from action_gap.data.import_options import SEPARATORS

# DuckDB refuses a line of megabytes, which would fill a whole block of this size.
_SCANNED_BYTES = 2**18
# Arrow makes an array of each column in each block, which in a wider table takes more memory than the cells.
_BLOCK_BYTES, _MOST_COLUMNS = 2**22, 2048


def plain_cells(path: Path, top: list[str], separator: str | None, encoding: str | None) -> pa.Table | None:
    """Every line's cells as text, and null where empty. None unless the file, which begins with `top`, is plain.

    A plain file is UTF-8, and has one kind of separator, as many cells on each line as on the first, and quotation
    marks only round whole cells.
    """
    marks = [separator] if separator else list(SEPARATORS.values())
    separator = max(marks, key=top[0].count)
    width = top[0].count(separator) + 1
    if not 1 < width <= _MOST_COLUMNS or codecs.lookup(encoding or "utf-8").name != "utf-8":
        return None
    forbidden = ["\0", *(mark for mark in marks if mark != separator)]
    if any(mark in line for line in top for mark in forbidden):
        return None
    with meanwhile(lambda: _split(path, separator, width)) as split:
        quotes = _quotes_in(path, forbidden)
        import pandas  # noqa: F401  (Arrow loads it on meeting a Python value, when the other cores would be idle)
    if quotes is None or (cells := split()) is None:
        return None
    return _unquoted(cells, quotes)


def _split(path: Path, separator: str, width: int) -> pa.Table | None:
    names = [f"column{number}" for number in range(width)]
    try:
        with pa.OSFile(os.fsencode(path)) as file:
            return csv.read_csv(
                file,
                csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
                # Arrow would pass over misplaced quotation marks, so they stay in the cells to be checked.
                csv.ParseOptions(delimiter=separator, quote_char=False),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,  # the scan does that
                ),
            )
    except pa.ArrowInvalid:
        return None


def _quotes_in(path: Path, forbidden: list[str]) -> int | None:
    """How many quotation marks there are. None if the text is not UTF-8, or has a forbidden mark or a huge line."""
    quotes, marks, decoder = 0, [mark.encode() for mark in forbidden], codecs.getincrementaldecoder("utf-8")()
    with suppress(UnicodeError), path.open("rb") as file:
        while block := file.read(_SCANNED_BYTES):
            if any(mark in block for mark in marks) or (len(block) == _SCANNED_BYTES and b"\n" not in block):
                return None
            # ASCII is UTF-8, unless it follows half a character, which its first byte shows.
            decoder.decode(block[:1] if block.isascii() else block)
            quotes += block.count(b'"') if b'"' in block else 0  # finding is far quicker than counting
        decoder.decode(b"", final=True)
        return quotes
    return None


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
