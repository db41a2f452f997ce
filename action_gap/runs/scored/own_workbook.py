"""A copy of a workbook, in which one sheet's rows have more cells.

openpyxl would drop the formulas' stored values, and charts. So the cells are spliced into the sheet's XML, and every
other part is copied as it is, but for the range of a table.
"""

import itertools
import math
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

import pyarrow as pa
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

from action_gap.data.formats.limits import MAX_COLUMNS
from action_gap.data.formats.tables.source import Place
from action_gap.errors import DataError
from action_gap.runs.scored.own_text import OUT_OF_STEP
from action_gap.runs.scored.table_ranges import widened_ranges
from action_gap.spec import refuse_above

_CHUNK = 2**20


class _Row(NamedTuple):
    """Places in the XML: where the row's tag starts, each of its `closing` empty cells by column, and its end tag."""

    start: int
    closing: tuple[tuple[int, int], ...]
    end: int


class _Layout:
    """The `rows` by number, the `last` column in use, and the `style` of the last filled cell in the `header` row."""

    def __init__(self, xml: IO[bytes], header: int) -> None:
        self.rows: dict[int, _Row] = {}
        self.last, self.style, self.prefix = 0, "", ""
        self._header, self._number, self._column, self._start, self._style = header, 0, 0, 0, ""
        self._closing: list[tuple[int, int]] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._opened, self._closed
        self._parser.ParseFile(xml)

    def _opened(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        if name == "sheetData":
            self.prefix = tag.removesuffix(name)
        elif tag == f"{self.prefix}row":
            self._number = int(float(attributes.get("r", self._number + 1)))
            self._column, self._start, self._closing = 0, self._parser.CurrentByteIndex, []
        elif tag == f"{self.prefix}c":
            self._column = coordinate_to_tuple(attributes["r"])[1] if "r" in attributes else self._column + 1
            self._closing.append((self._column, self._parser.CurrentByteIndex))
            self._style = attributes.get("s", "")
        elif name in ("v", "f", "is") and self._closing:
            self._closing = []
            if self._number >= self._header:
                self.last = max(self.last, self._column)
            self.style = self._style if self._number == self._header else self.style
        elif name == "mergeCell":
            _, _, right, bottom = range_boundaries(attributes["ref"])
            self.last = max(self.last, right or 0) if (bottom or math.inf) >= self._header else self.last

    def _closed(self, tag: str) -> None:
        if tag == f"{self.prefix}row" and self._number not in self.rows:
            self.rows[self._number] = _Row(self._start, tuple(self._closing), self._parser.CurrentByteIndex)
            self._closing = []


def extend_workbook(place: Place, added: Iterator[pa.Table], out: Path) -> None:
    """`added` has a row for each filled row below the header."""
    numbers = place.sheet_rows[place.above - place.has_header :]
    with zipfile.ZipFile(place.path) as book, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as copy:
        with book.open(place.part) as xml:
            layout = _Layout(xml, numbers[0])
        first = next(added)
        ranges = widened_ranges(book, place.part, (numbers[0], layout.last), first.column_names)
        for member in dict.fromkeys(book.namelist()):
            is_huge = book.getinfo(member).file_size > 2**26  # with the added cells, it may pass zip's 2 GB
            with book.open(member) as part, copy.open(member, "w", force_zip64=is_huge) as new:
                if member == place.part:
                    _splice(part, new, layout, list(numbers), first, added, place.has_header)
                elif member in ranges:
                    new.write(ranges[member])
                else:
                    shutil.copyfileobj(part, new)


def _splice(
    xml: IO[bytes],
    out: IO[bytes],
    layout: _Layout,
    numbers: list[int],
    first: pa.Table,
    added: Iterator[pa.Table],
    has_header: bool,
) -> None:
    left, right = layout.last + 1, layout.last + first.num_columns
    refuse_above(right, MAX_COLUMNS, "columns in the sheet")
    letters = [get_column_letter(column) for column in range(left, right + 1)]
    tables = itertools.chain([first], added)
    values = (row for table in tables for row in zip(*(column.to_pylist() for column in table.columns), strict=True))
    head = xml.read(layout.rows[numbers[0]].start)
    if b"\0" in head:
        raise DataError("The workbook's text is not UTF-8. Save it again from Excel.")
    out.write(_widened(head, "dimension", right))
    for number, cells in itertools.zip_longest(numbers, itertools.chain([first.column_names] * has_header, values)):
        if number is None or cells is None:
            raise DataError(OUT_OF_STEP)
        row, style = layout.rows[number], layout.style if has_header and number == numbers[0] else ""
        # Empty cells that hold only a style give way to ours.
        start, stop = (
            next((at for column, at in row.closing if column >= edge), row.end) for edge in (left, right + 1)
        )
        _copy_up_to(row.start, xml, out)
        own = re.sub(rb"^([^>]*?)\sspans=(\"[^\"]*\"|'[^']*')", rb"\1", xml.read(start - row.start))  # an optional hint
        ours = (_cell(layout.prefix, f"{at}{number}", value, style) for at, value in zip(letters, cells, strict=True))
        out.write(own + "".join(ours).encode("ascii", "xmlcharrefreplace"))
        xml.read(stop - start)
    _copy_up_to(max(layout.rows.values()).end, xml, out)
    out.write(_widened(xml.read(), "autoFilter", right, layout.last))


def _copy_up_to(place: int, xml: IO[bytes], out: IO[bytes]) -> None:
    while (count := min(place - xml.tell(), _CHUNK)) > 0:
        out.write(xml.read(count))


def _widened(xml: bytes, tag: str, right: int, only_from: int | None = None) -> bytes:
    """With the tag's range reaching the `right` column. A filter must, or sorting would part the cells of a row."""

    def widened(found: re.Match[bytes]) -> bytes:
        column = coordinate_to_tuple(f"{found[2].decode()}1")[1]
        return found[1] + get_column_letter(max(column, right)).encode() if only_from in (None, column) else found[0]

    return re.sub(rf"(<(?:\w+:)?{tag}\s[^>]*?ref=[\"'][A-Z]+\d+:)([A-Z]{{1,3}})".encode(), widened, xml, count=1)


def _cell(prefix: str, place: str, value: Any, style: str) -> str:
    """Text is stored as text, so it is never a formula."""
    if value is None or value != value:
        return ""
    start = f'<{prefix}c r="{place}"' + (f' s="{int(style)}"' if style else "")
    if isinstance(value, int | float) and abs(value) < 1e15:
        kind = "b" if isinstance(value, bool) else "n"
        return f'{start} t="{kind}"><{prefix}v>{value + 0}</{prefix}v></{prefix}c>'
    if ILLEGAL_CHARACTERS_RE.search(text := str(value)):
        raise DataError(f"A workbook cannot hold the text {text[:40]!r}. Write .parquet or .csv instead.")
    text = f'<{prefix}is><{prefix}t xml:space="preserve">{escape(text)}</{prefix}t></{prefix}is>'
    return f'{start} t="inlineStr">{text}</{prefix}c>'
