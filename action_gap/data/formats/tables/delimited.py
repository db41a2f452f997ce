"""CSV, TSV and spaced text. DuckDB splits the lines, and cells stay text until they have a role."""

import glob
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats import limits
from action_gap.data.formats.limits import MAX_COLUMNS
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.numerals import has
from action_gap.data.formats.tables.source import (
    NOT_DATA,
    Blocking,
    EmptyTable,
    Place,
    SheetColumn,
    TableSource,
    blank_cells,
    named_among,
)
from action_gap.data.formats.tables.spaced import is_spaced, write_spaced_as_csv
from action_gap.data.formats.tables.summary_rows import FOOTNOTE, TOTAL, with_summary_rows_marked
from action_gap.data.formats.tables.text import line_number, open_text, records
from action_gap.data.import_options import SEPARATORS, ImportOptions
from action_gap.data.notes import Notes, counted
from action_gap.data.reading import match_key
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

_MOST_TITLE_LINES = 20
TOP_LINES = _MOST_TITLE_LINES + 1
_MOST_REJECTS = 100_000
_ROWS_AT_ONCE = 16_384
# Titles may fill the top lines, so more show the separator.
_SAMPLED_LINES = 100
# Spaces alone, or a code fence. DuckDB would take either for a row of one cell.
_UNSEEN_LINE = re.compile(r"(```\w*)? *\n?")
_MARKS = ",;\t|"
BLANK_LINE = re.compile(r'[\s\ufeff",;|]*|```\w*\s*')
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
# Left to itself, DuckDB drops lines that start with #, and takes ' for a quote.
_FILE = """$path, all_varchar = true, header = false, comment = '', quote = '"', escape = '"'"""
# Buffers smaller than DuckDB's own keep more cores busy. One must hold the longest line.
_READING = f"store_rejects = true, rejects_limit = {_MOST_REJECTS}, buffer_size = {2**22}"


class _Split(NamedTuple):
    """The `tables` of cells follow the `skipped` ones of the `top` lines. Any `separator` was known beforehand."""

    top: list[str]
    skipped: int
    tables: Iterator[pa.Table]
    separator: str | None
    length: int


def read_delimited(
    path: Path, options: ImportOptions, notes: Notes, blocking: Blocking, sheet: Sequence[SheetColumn] = ()
) -> Iterator[TableSource]:
    """If the text is that of a `sheet`, that knows more of each column."""
    separator = SEPARATORS.get(options.separator or "", "\t" if path.suffix.lower() == ".tsv" else None)
    with _cells(path, separator, options.encoding, blocking, notes) as split:
        first, skipped = next(split.tables), split.skipped
        top = list(zip(*(column.to_pylist() for column in first[:TOP_LINES].columns), strict=True))
        header = header_row(top, blocking)
        names, start = _names(first[header:], options), header + (not options.names)
        if skipped:
            _check_skip(names, skipped, separator)
        if skipped + header:
            notes.append(f"Skipped {counted(skipped + header, 'line')} above the header, as a title.")

        def line(row: int) -> int | None:
            return line_number(path, options.encoding, start + row, skipped, quoted=True)

        found = split.separator or _separator_of([each for each in split.top[skipped:] if each.strip()], len(names))
        above = sum(not BLANK_LINE.fullmatch(each) for each in split.top[:skipped]) + sum(
            map(any, map(filled, top[:start]))
        )
        facts: dict[str, Any] = {
            "headers": {match_key(name): name.strip() for name in names if name.strip()},
            "sheet": dict(zip(_keys(names), sheet, strict=False)),
            "place": Place(path, above, not options.names, len(names), found, split.length),
        }
        rows = (_named(table, names) for table in itertools.chain([first[start:]], split.tables))
        read = (replace(block, **facts) for block in TableSource.blocks(rows, line, untyped=True, blocking=blocking))
        blocks = _with_decimal(read, options.decimal, blocking, found == ";", notes)
        count = 0
        for block in with_summary_rows_marked(blocks, options.totals, notes):
            if not blocking.keeps_every_row:
                is_data = ~block.columns[NOT_DATA].to_numpy()
                block = block.only(name for name in block.columns if name != NOT_DATA)
                block = block if is_data.all() else block.take(np.flatnonzero(is_data))
            if len(block):
                count += len(block)
                yield block
        if not count:
            raise EmptyTable


def _with_decimal(
    blocks: Iterator[TableSource], decimal: str | None, blocking: Blocking, has_semicolons: bool, notes: Notes
) -> Iterator[TableSource]:
    """The mark is the one that columns show, if they agree. Between semicolons, 1.234 is often a thousand and more."""
    shown: set[str | None] = set()
    usual = blocking.usual_decimal
    for block in blocks:
        if decimal is None:
            head = replace(block, doubts_points=has_semicolons).take(np.arange(min(len(block), _ROWS_AT_ONCE)))
            texts = [cells for name in head.columns if not (cells := Cells(head, name)).has_stored_fractions]
            has_commas = any(pc.any(pc.match_substring(cells.column, ",")).as_py() for cells in texts)
            if has_commas or has_semicolons or usual == ",":
                shown |= {cells.sure_decimal() for cells in texts} - {None}
                shown |= set() if shown or usual else {cells.likely_decimal() for cells in texts} - {None}
            if shown == {","} and (has_semicolons or not _may_be_lists(texts, blocking.wanted)):
                notes.append("The decimal mark is a comma, as the numbers show.")
                decimal = ","
            elif shown == {"."} and has_commas:
                decimal = "."
            elif not shown or shown == {usual}:
                decimal = usual
        yield replace(
            block, decimal=decimal, doubts_points=not decimal and ("," in shown or (has_semicolons and not shown))
        )


def _may_be_lists(columns: Sequence[Cells], wanted: Sequence[str]) -> bool:
    """Whether commas show only in unused columns of choices such as 1,2. Those must not make 1.125 a thousand."""
    showing = [cells for cells in columns if cells.sure_decimal() == ","]
    return bool(wanted and showing) and not any(
        named_among([cells.name], wanted) or has(cells.column, r"^0,|,\d{3}|[^\d,]").any() for cells in showing
    )


@contextmanager
def _cells(
    path: Path, separator: str | None, encoding: str | None, blocking: Blocking, notes: Notes
) -> Iterator[_Split]:
    with tempfile.TemporaryDirectory() as folder:
        copy, length = Path(folder, "table.csv"), 0
        with open_text(path, encoding) as file:
            top = list(itertools.islice(file, _SAMPLED_LINES))
            _check_top(top)
            # DuckDB knows only three encodings without a download, so it gets a UTF-8 copy.
            with copy.open("w", encoding="utf-8", newline="\n") as text:
                text.writelines("\n" if _UNSEEN_LINE.fullmatch(line) else line for line in top)
                shutil.copyfileobj(file, text, 2**16)
        if has_spaces := separator == " " or (not separator and is_spaced(top, blocking.wanted)):
            notes.append("The columns are separated by spaces.")
            spaced, copy, separator = copy, Path(folder, "spaced.csv"), ","
            length = write_spaced_as_csv(spaced, copy, top, blocking.wanted)
        with _split(copy, separator, blocking, notes) as (skipped, tables):
            yield _Split(top, skipped, tables, " " if has_spaces else separator, length)


def _separator_of(lines: list[str], width: int) -> str:
    """The one that gives the first row that width. Where some line is short, DuckDB's sniffer names another."""
    return max(_MARKS, key=lambda mark: any(row[2] == width for row in itertools.islice(records(lines, mark), 1)))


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


def _keys(names: list[str]) -> list[str]:
    """Names are folded, so that the header's case and spacing make no difference to the dataset."""
    return [match_key(name) or f"column_{number}" for number, name in enumerate(names, 1)]


def _named(cells: pa.Table, names: list[str]) -> pa.Table:
    kept = [at for at, name in enumerate(names) if name or not blank_cells(cells.column(at)).all()]
    return cells.rename_columns(_keys(names)).select(kept)


def _check_top(lines: list[str]) -> None:
    if not lines:
        raise EmptyTable("The file is empty.")
    if "\0" in "".join(lines):
        raise DataError("The file is binary, or text in another encoding. If it is text, try --encoding utf-16-le.")
    # DuckDB's time grows with the square of the width.
    refuse_above(max(line.count(mark) for line in lines for mark in _MARKS) + 1, MAX_COLUMNS, "columns")


@contextmanager
def _split(
    path: Path, separator: str | None, blocking: Blocking, notes: Notes
) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """How many lines were skipped, and the cells of the rest."""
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
        _refuse_rejects(connection, path, skipped, ready.num_columns, notes)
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


def _refuse_rejects(connection: Any, path: Path, skipped: int, width: int, notes: Notes) -> None:
    """A line of another width is an error, unless it is blank, or is short and holds totals or a footnote."""
    rejects = connection.sql("SELECT line, error_type, csv_line FROM reject_errors ORDER BY line").fetchall()
    footnotes = _footnotes(path, {text.strip() for _, fault, text in rejects if fault == "MISSING COLUMNS"})
    for line, fault, text in rejects:
        if fault == "MISSING COLUMNS" and re.match(f"(?i){TOTAL}[,;|\t]", text):
            notes.append(f"Passed over line {line}, which is short and holds totals.")
        elif text.strip() in footnotes:
            notes.append(f"Passed over line {line}, as a footnote.")
        elif not BLANK_LINE.fullmatch(text.strip()) or len(rejects) >= _MOST_REJECTS:
            raise DataError(
                f"Line {line} does not fit the {counted(width, 'column')} of line {skipped + 1} "
                f"({fault.lower()}): {text.strip()[:60]!r}. Give every line the same number of cells, remove any title "
                "or footer, and put cells that hold the separator in quotes."
            )


def _footnotes(path: Path, short: set[str]) -> set[str]:
    """Of the `short` lines that end the file, the first whose first cell reads as a note, and those after it."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**14, 0))
        lines = [line.strip() for line in file.read().decode(errors="replace").split("\n")]
    closing = [*itertools.takewhile(lambda line: line in short or BLANK_LINE.fullmatch(line), reversed(lines))][::-1]
    starts = (re.split(f"[{_MARKS}]", line)[0].strip('"') for line in closing)
    first = next((at for at, start in enumerate(starts) if re.search(FOOTNOTE, start)), len(closing))
    return {line for line in closing[first:] if not BLANK_LINE.fullmatch(line)}


def _check_skip(names: list[str], skipped: int, separator: str | None) -> None:
    """DuckDB takes every line above a wider run of lines for a title, even if they are the header and data."""
    if not separator and re.search("[;\t|]", "".join(names)):
        raise DataError("The lines can be split in more than one way. Say how with --separator, such as semicolon.")
    if skipped > _MOST_TITLE_LINES or any(re.fullmatch(r"\s*-?[\d.,]+\s*", name) for name in names):
        raise DataError(
            f"Line {skipped + 1} has more cells than those above it. Correct it, or remove them if they are a title."
        )


def filled(row: Sequence[object]) -> list[bool]:
    return [value is not None and bool(str(value).strip()) for value in row]


def header_row(top: Sequence[Sequence[object]], blocking: Blocking) -> int:
    """The wide row that has most of the wanted names. A spreadsheet pads its title, so that arrives as rows."""
    counts, least = [sum(filled(row)) for row in top], blocking.least_columns
    if not (wide := [at for at, count in enumerate(counts) if count >= least and count > max(counts) / 2]):
        raise DataError(
            f"There is no header of at least {counted(least, 'name')}, separated by commas, semicolons, tabs, bars or "
            "spaces. If there is, look for a quotation mark that is never closed."
        )
    named = [named_among(top[at], blocking.wanted) for at in wide]
    return wide[named.index(max(named))] if max(named) > 1 else wide[0]
