"""A foreign table, as its reader hands it over."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats.limits import MAX_COLUMNS, batches
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import refuse_above

_DIGITS = re.compile("([0-9]{1,18})")
# Where every row is kept, the column that flags those of totals, units or notes. No header can spell it.
NOT_DATA = " not data "


class EmptyTable(DataError):
    def __init__(self, message: str = "The table has no rows.") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Blocking:
    """How to cut a table up: into blocks of `size` bytes, read `rows` at a time. By default, as an import does."""

    size: int | None = None
    rows: int | None = None
    keeps_every_row: bool = False
    # An observation, an action and a reward. A row with fewer cells cannot be the header.
    least_columns: int = 3
    # That of earlier files. It holds unless the numbers show another.
    usual_decimal: str | None = None
    # Names or globs of the columns that are needed, by which the sheet and its header are found.
    wanted: tuple[str, ...] = ()


class SheetColumn(NamedTuple):
    """What a sheet knows of a column beyond its text.

    Its cells are all of one `type`, if that is set. It `has_fractions` that are stored as numbers, and `is_percent` if
    its format shows them so. `merged` is a range of several rows, and `unset` a formula with no stored value.
    """

    type: pa.DataType | None = None
    has_fractions: bool = False
    is_percent: bool = False
    merged: str = ""
    unset: str = ""


class Place(NamedTuple):
    """Where a table's data lie in the file at `path`: under the filled rows `above`, the last if it `has_header`.

    Text has a `separator` between its `width` cells, or else is aligned with spaces to `length` characters. A workbook
    has the table in its member `part`, whose filled rows have the numbers `sheet_rows`.
    """

    path: Path
    above: int
    has_header: bool
    width: int
    separator: str
    length: int = 0
    part: str = ""
    sheet_rows: Sequence[int] = ()


class ValueLabels(NamedTuple):
    """The `codes` that a column's labels stand for as numbers. It is `complete` if every value has a label."""

    codes: dict[str, float]
    complete: bool


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def blank_cells(column: pa.ChunkedArray) -> np.ndarray:
    if is_text(column):
        return pc.fill_null(pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)), True).to_numpy()
    return pc.is_null(column, nan_is_null=True).to_numpy()


def named_among(cells: Iterable[object], wanted: Sequence[str]) -> int:
    """How many of the `wanted` names or globs are in a row."""
    keys = {match_key(cell) for cell in cells if isinstance(cell, str)}
    return sum(key in keys or ("*" in key and bool(fnmatch.filter(keys, key))) for key in set(map(match_key, wanted)))


def natural_order(name: str | PurePath) -> list[str | int]:
    """A sort key under which part-2 comes before part-10."""
    pieces = _DIGITS.split(str(name))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces


@dataclass(frozen=True)
class TableSource:
    """Columns by name. `rows` are their rows' numbers in the whole table, and `line` finds one in a text file.

    `untyped` says that the file has no types, so that text may stand for numbers, save in the columns `known_text`.
    Those numbers have the `decimal` mark, if it is known. If not, and the file `doubts_points`, 1.234 may be thousands.
    `case` is the import's option, and `notes` gets what is decided about cells. `headers` has the names as they were
    written, where they differ. A table is at one `place` in a file, or else is several files, and then `row_name` names
    a row. A workbook knows more of its `sheet` columns, and a Stata file's may have `value_labels`.
    """

    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    line: Callable[[int], int | None] | None = None
    untyped: bool = False
    known_text: frozenset[str] = frozenset()
    decimal: str | None = None
    doubts_points: bool = False
    case: str | None = None
    notes: Notes = field(default_factory=Notes)
    headers: dict[str, str] = field(default_factory=dict)
    place: Place | None = None
    row_name: Callable[[int], str] | None = None
    sheet: dict[str, SheetColumn] = field(default_factory=dict)
    value_labels: dict[str, ValueLabels] = field(default_factory=dict)

    @classmethod
    def blocks(
        cls,
        tables: Iterable[pa.Table],
        line: Callable[[int], int | None] | None = None,
        untyped: bool = False,
        blocking: Blocking | None = None,
    ) -> Iterator[Self]:
        """Consecutive tables, joined into blocks of about the size that is read at once. Blank rows go."""
        first, any_rows, blocking = 0, False, blocking or Blocking()
        for batch in batches(tables, limit=blocking.size):
            table = cls._flat(joined_tables(batch))
            if len(kept := np.arange(len(table)) if blocking.keeps_every_row and not untyped else _filled_rows(table)):
                filled, any_rows = table.take(kept) if len(kept) < len(table) else table, True
                yield cls(dict(zip(table.column_names, filled.columns, strict=True)), first + kept, line, untyped)
            first += len(table)
        if not any_rows:
            raise EmptyTable

    @classmethod
    def joined(cls, sources: Sequence[Self]) -> Self:
        table = joined_tables([pa.table(source.columns) for source in sources])
        columns = dict(zip(table.column_names, table.columns, strict=True))
        decimal = next((source.decimal for source in sources if source.decimal), None)
        rows = np.concatenate([each.rows for each in sources])
        sheet: dict[str, SheetColumn] = {}
        for name, column in {(name, each): None for source in sources for name, each in source.sheet.items()}:
            pairs: Iterable[Any] = zip(column[1:], sheet.get(name, column)[1:], strict=True)
            sheet[name] = SheetColumn(None, *(own or earlier for own, earlier in pairs))
        doubts = any(source.doubts_points for source in sources)
        return replace(sources[0], columns=columns, rows=rows, decimal=decimal, doubts_points=doubts, sheet=sheet)

    @staticmethod
    def _flat(table: pa.Table) -> pa.Table:
        """Struct members become columns."""
        while any(pa.types.is_struct(each.type) for each in table.schema):
            table = table.flatten()
        refuse_above(table.num_columns, MAX_COLUMNS, "columns")
        seen: dict[str, str] = {}
        for name in table.column_names:
            if match_key(name) in seen:
                raise DataError(f"Two columns have the same name, {seen[match_key(name)]!r} and {name!r}. Rename one.")
            seen[match_key(name)] = name
        return pa.table([_plain(column) for column in table.columns], names=table.column_names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, columns={name: c.take(rows) for name, c in self.columns.items()}, rows=self.rows[rows])

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def where(self, row: int) -> str:
        """A row as the user would find it."""
        if self.row_name:
            return self.row_name(int(self.rows[row]))
        number = self.line(int(self.rows[row])) if self.line else None
        return f"row {self.rows[row]}" + (f" (line {number})" if number else "")


def joined_tables(tables: Sequence[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive") if len(tables) > 1 else tables[0]
    except pa.ArrowException as error:
        raise DataError(f"A column's type changes along the rows: {brief(error)}.") from error


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if isinstance(column.type, pa.BaseExtensionType):
        return _plain(pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type))
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _filled_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), bool)
    for column in table.columns:
        if not blank.any():
            break
        blank &= blank_cells(column)
    return np.flatnonzero(~blank)
