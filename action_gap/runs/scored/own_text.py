"""A copy of a CSV or other text file, in which each row goes on with more cells. No character of it changes."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats.tables import spaced
from action_gap.data.formats.tables.delimited import BLANK_LINE
from action_gap.data.formats.tables.source import Place, is_text
from action_gap.data.formats.tables.spreadsheet import without_formulas
from action_gap.data.formats.tables.text import records
from action_gap.errors import DataError

OUT_OF_STEP = "The rows cannot be matched with their places in the file. Write a .parquet file instead."
# Room for any float, so that aligned columns stay so.
_ALIGNED_WIDTH = 24


def extend_text(place: Place, added: Iterator[pa.Table], out: Path, encoding: str | None, decimal: str | None) -> None:
    """`added` has a row for each filled row below the header. Other lines of the table's width get blank cells."""
    first, encoding, separator = next(added), _literal_encoding(place.path, encoding or "utf-8"), place.separator
    heading = pa.table({name: [name] for name in first.column_names})
    widths = [max(_ALIGNED_WIDTH, len(name)) for name in first.column_names]
    rows = _rows(itertools.chain([heading] * place.has_header, [first], added), place, decimal, widths)
    blank, titles = separator * first.num_columns, place.above - place.has_header
    with place.path.open(encoding=encoding, newline="") as file, out.open("w", encoding=encoding, newline="") as copy:
        for text, ending, width in records(file, separator):
            is_filled = spaced.is_row(text) if separator == " " else not BLANK_LINE.fullmatch(text)
            if is_filled and titles <= 0 and (surplus := (width or place.width) - place.width) >= 0:
                if (cells := next(rows, None)) is None:
                    raise DataError(OUT_OF_STEP)
                end = len(text) - surplus  # a row may end in more separators than the header does
                text = text[:end].ljust(place.length) + cells + text[end:]
            elif width == place.width > 1 and not text.lstrip("\ufeff").startswith("sep="):
                text += blank
            titles -= is_filled
            try:
                copy.write(text + ending)
            except UnicodeError as error:
                raise DataError(f"An action's label cannot be written in {encoding}. Write .xlsx instead.") from error
    if next(rows, None) is not None:
        raise DataError(OUT_OF_STEP)


def _literal_encoding(path: Path, encoding: str) -> str:
    """One in which a byte-order mark is a character like any other, and so is copied."""
    if (name := codecs.lookup(encoding).name) not in ("utf-16", "utf-32"):
        return name.removesuffix("-sig")
    with path.open("rb") as file:
        return f"{name}-le" if file.read(2) == codecs.BOM_LE else f"{name}-be"


def _rows(tables: Iterable[pa.Table], place: Place, decimal: str | None, widths: list[int]) -> Iterator[str]:
    """What follows each row."""
    for table in tables:
        columns = [_spelt(column, place.separator, decimal) for column in table.columns]
        if place.length:
            columns = [
                pc.utf8_lpad(pc.if_else(pc.equal(each, ""), '""', each), width)
                for each, width in zip(columns, widths, strict=True)
            ]
        yield from pc.binary_join_element_wise("", *columns, place.separator * (2 if place.length else 1)).to_pylist()


def _spelt(column: pa.ChunkedArray, separator: str, decimal: str | None) -> pa.ChunkedArray:
    text = column.cast(pa.string())
    if is_text(column):
        text = without_formulas(text)
    elif decimal == ",":
        text = pc.replace_substring(text, ".", ",")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.fill_null(pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted, text), "")
