"""CSV and TSV. DuckDB splits the lines, and cells stay text until they have a role."""

import glob
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats import limits
from action_gap.data.formats.limits import MAX_COLUMNS
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import Blocking, EmptyTable, TableSource, blank_cells
from action_gap.data.formats.tables.text import line_number, open_text
from action_gap.data.import_options import SEPARATORS, ImportOptions
from action_gap.data.notes import Notes, counted
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

_MOST_TITLE_LINES = 20
TOP_LINES = _MOST_TITLE_LINES + 1
_MOST_REJECTS = 100_000
_ROWS_AT_ONCE = 16_384
_TOTAL = re.compile(r"\s*(grand )?(total|sum|average|mean)s?:?\s*", re.IGNORECASE)
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
# Left to itself, DuckDB drops lines that start with #, and takes ' for a quote.
_FILE = """$path, all_varchar = true, header = false, comment = '', quote = '"', escape = '"'"""
# Buffers smaller than DuckDB's own keep more cores busy. One must hold the longest line.
_READING = f"store_rejects = true, rejects_limit = {_MOST_REJECTS}, buffer_size = {2**22}"


def read_delimited(path: Path, options: ImportOptions, notes: Notes, blocking: Blocking) -> Iterator[TableSource]:
    separator = SEPARATORS.get(options.separator or "", "\t" if path.suffix.lower() == ".tsv" else None)
    with _cells(path, separator, options.encoding, blocking) as (top, skipped, tables):
        first = next(tables)
        header = header_row(~np.transpose([blank_cells(c) for c in first[:TOP_LINES].columns]), blocking.least_columns)
        names, start = _names(first[header:], options), header + (not options.names)
        if skipped:
            _check_skip(names, skipped, separator)
        if skipped + header:
            notes.append(f"Skipped {counted(skipped + header, 'line')} above the header, as a title.")

        def line(row: int) -> int | None:
            return line_number(path, options.encoding, start + row, skipped, quoted=True)

        rows = (_named(table, names) for table in itertools.chain([first[start:]], tables))
        decimal, headers = options.decimal, {match_key(name): name.strip() for name in names if name.strip()}
        top_line = top[min(skipped + header, len(top) - 1)]
        for source in TableSource.blocks(rows, line, untyped=True, blocking=blocking):
            if not blocking.keeps_blank_rows:  # where every row is to come out again, totals mislead nothing
                _refuse_totals(source)
            may_have_commas = re.search("[;\t|]", top_line) or blocking.usual_decimal == ","
            shown = _decimal_mark(source) if decimal is None and may_have_commas else None
            if shown == ",":
                decimal = ","
                notes.append("The decimal mark is a comma, as some numbers can be read in no other way.")
            decimal = decimal or (blocking.usual_decimal if shown is None else None)
            if decimal is None and shown is None and ";" in top_line:
                _refuse_doubtful_points(source)
            yield replace(source, decimal=decimal, headers=headers)


@contextmanager
def _cells(
    path: Path, separator: str | None, encoding: str | None, blocking: Blocking
) -> Iterator[tuple[list[str], int, Iterator[pa.Table]]]:
    """The first lines, how many of them were skipped, and the cells of the rest."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        with open_text(path, encoding) as file:
            top = list(itertools.islice(file, TOP_LINES))
            _check_top(top)
            # DuckDB knows only three encodings without a download, so it gets a UTF-8 copy.
            with copy.open("w", encoding="utf-8", newline="\n") as text:
                text.writelines(top)
                shutil.copyfileobj(file, text, 2**16)
        with _split(copy, separator, blocking) as (skipped, tables):
            yield top, skipped, tables


def _is_small(path: Path, blocking: Blocking) -> bool:
    """Whether the file is read all at once, which is faster."""
    return path.stat().st_size < (blocking.size or limits.PIECE_BYTES)


def _names(rows: pa.Table, options: ImportOptions) -> list[str]:
    """From the first of the rows, unless they are given."""
    first = [column[0].as_py() or "" for column in rows.columns]
    if options.names:
        names = given_names(options)
        if len(names) != len(first):
            raise DataError(f"--names gives {counted(len(names), 'name')} for {counted(len(first), 'column')}.")
        return names
    numeric = [name for name, c in zip(first, rows.columns, strict=True) if len(c) > 1 and _is_number(c[1].as_py())]
    # pandas numbers the columns of a bare array from 0.
    if numeric and all(map(_is_number, numeric)) and first != [str(number) for number in range(len(first))]:
        raise DataError(
            f"The header is missing: the first line holds values ({listing(first, 4)}). Add one, or name the "
            f"{len(first)} columns as in --names a,b,c."
        )
    return first


def given_names(options: ImportOptions) -> list[str]:
    return options.names.split(",") if isinstance(options.names, str) else list(options.names or ())


def _is_number(text: str | None) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*", text or ""))


def _decimal_mark(source: TableSource) -> str | None:
    """1418,86 cannot be thousands. Such a cell shows the mark, unless another has a decimal point."""

    def any_cell(pattern: str, unless: str) -> bool:
        for column in (column[:_ROWS_AT_ONCE] for column in source.columns.values()):
            found = pc.and_not(pc.match_substring_regex(column, pattern), pc.match_substring_regex(column, unless))
            if pc.any(found).as_py() and not pc.any(pc.match_substring_regex(column, r"\d,\d+,\d")).as_py():
                return True
        return False

    grouped = r"^\s*[-+\x{{2212}}]?[1-9]\d{{0,2}}{}\d{{3}}\s*$"
    has_commas = any_cell(r"^\s*[-+\x{2212}]?[\d.\p{Zs}]*,\d+([eE][-+]?\d+)?\s*$", grouped.format(","))
    return "." if any_cell(r"^\s*-?[\d,]*\.\d+\s*$", grouped.format(r"\.")) else "," if has_commas else None


def _named(cells: pa.Table, names: list[str]) -> pa.Table:
    """Names are folded, so that the header's case and spacing make no difference to the dataset."""
    columns = [
        (match_key(name) or f"column_{number}", column)
        for number, (name, column) in enumerate(zip(names, cells.columns, strict=True), 1)
        if name or not blank_cells(column).all()
    ]
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])


def _check_top(lines: list[str]) -> None:
    if not lines:
        raise EmptyTable("The file is empty.")
    if "\0" in "".join(lines):
        raise DataError("The file is binary, or text in another encoding. If it is text, try --encoding utf-16-le.")
    # DuckDB's time grows with the square of the width.
    refuse_above(max(line.count(mark) for line in lines for mark in SEPARATORS.values()) + 1, MAX_COLUMNS, "columns")


@contextmanager
def _split(path: Path, separator: str | None, blocking: Blocking) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """How many lines were skipped, and the cells of the rest. A line of another width is an error, unless blank."""
    import duckdb

    def tables() -> Iterator[pa.Table]:
        query = connection.sql(f"FROM read_csv({file}, skip = {skipped}, {_READING})", params=parameters)
        ready = None
        for batch in [query.to_arrow_table()] if _is_small(path, blocking) else query.to_arrow_reader(_ROWS_AT_ONCE):
            if ready is not None:
                yield ready
            ready = pa.table(batch)
        if ready is None:
            raise EmptyTable
        _refuse_rejects(connection, skipped, ready.num_columns)
        yield ready

    file = _FILE + (f", delim = '{separator}'" if separator else "")
    parameters = {"path": glob.escape(str(path))}
    try:
        with duckdb.connect(config=_OFFLINE) as connection:
            connection.execute("SET enable_progress_bar = false")
            [(skipped,)] = connection.execute(f"SELECT SkipRows FROM sniff_csv({file})", parameters).fetchall()
            yield skipped, tables()
    except duckdb.Error as error:
        raise DataError(
            "The text cannot be split into cells. Look for a quotation mark that is never closed "
            f"({brief(error).replace(str(path), path.name)})."
        ) from error


def _refuse_rejects(connection: Any, skipped: int, width: int) -> None:
    rejects = connection.sql("SELECT line, error_type, csv_line FROM reject_errors ORDER BY line").fetchall()
    for line, fault, text in rejects:
        if re.search(r'[^\s",;|]', text) or len(rejects) >= _MOST_REJECTS:
            raise DataError(
                f"Line {line} does not fit the {counted(width, 'column')} of line {skipped + 1} "
                f"({fault.lower()}): {text.strip()[:60]!r}. Give every line the same number of cells, remove any title "
                "or footer, and put cells that hold the separator in quotes."
            )


def _check_skip(names: list[str], skipped: int, separator: str | None) -> None:
    """DuckDB takes every line above a wider run of lines for a title, even if they are the header and data."""
    if not separator and re.search("[;\t|]", "".join(names)):
        raise DataError("The lines can be split in more than one way. Say how with --separator, such as semicolon.")
    if skipped > _MOST_TITLE_LINES or any(re.fullmatch(r"\s*-?[\d.,]+\s*", name) for name in names):
        raise DataError(
            f"Line {skipped + 1} has more cells than those above it. Correct it, or remove them if they are a title."
        )


def header_row(is_filled: np.ndarray, least: int) -> int:
    """From the cells [rows, columns] of the top lines. A spreadsheet pads its title, so that arrives as rows."""
    filled = is_filled.sum(axis=1)
    is_wide = (filled >= least) & (filled > np.max(filled) / 2)
    if not is_wide.any():
        raise DataError(
            f"There is no header of at least {counted(least, 'name')}, separated by commas, semicolons, tabs or bars. "
            "If there is, look for a quotation mark that is never closed."
        )
    return int(np.argmax(is_wide))


def _refuse_totals(source: TableSource) -> None:
    for column in source.columns.values():
        last = column[-1].as_py() or ""
        if _TOTAL.fullmatch(last) and column.index(last).as_py() == len(source) - 1:
            raise DataError(f"The last row, {source.where(len(source) - 1)}, holds totals ({last!r}). Remove it.")


def _refuse_doubtful_points(source: TableSource) -> None:
    """Between semicolons, 1.234 usually means a thousand and more, unless a 0.5 shows otherwise."""
    doubtful = None
    for name, column in source.columns.items():
        grouped = pc.match_substring_regex(column, r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$")
        if pc.any(pc.and_not(pc.match_substring_regex(column, r"^\s*-?\d*\.\d+\s*$"), grouped)).as_py():
            return
        if doubtful is None and (row := grouped.index(True).as_py()) >= 0:
            doubtful = Cells(source, name), row
    if doubtful:
        doubtful[0].refuse(doubtful[1], "Pass --decimal , if its point groups thousands, or --decimal . if not.")
