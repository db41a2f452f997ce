"""The rows of a table that is one file or many, plain or compressed."""

import bisect
import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from action_gap.data.formats.limits import batches, refuse_lfs_pointer
from action_gap.data.formats.tables import arrow_files
from action_gap.data.formats.tables.archives import unpacked
from action_gap.data.formats.tables.delimited import read_delimited
from action_gap.data.formats.tables.json_lines import read_json_lines
from action_gap.data.formats.tables.source import NOT_DATA, Blocking, EmptyTable, TableSource, natural_order
from action_gap.data.formats.tables.stata import read_stata
from action_gap.data.formats.tables.workbook import write_sheet_as_csv
from action_gap.data.import_options import FILE_COLUMN, ImportOptions
from action_gap.data.notes import Notes
from action_gap.errors import DataError, UsageError, with_flags
from action_gap.progress import tracked
from action_gap.spec import listing

TEXT, JSON = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")
WORKBOOK, PARQUET, PACKED = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".gz", ".zip")
STATA = ".dta"
TABLES = (*TEXT, *JSON, *WORKBOOK, *PARQUET, STATA)


def table_files(path: Path) -> list[Path]:
    """The file itself, the tables in a folder, or those that a pattern matches. A folder's Parquet files come first."""
    if path.is_dir():
        for suffixes in ((".parquet",), (".csv", ".tsv", *WORKBOOK, *PACKED), JSON, (STATA,)):
            if found := [file for suffix in suffixes for file in arrow_files.files_under(path, suffix)]:
                return sorted((file for file in found if not file.name.startswith("~$")), key=natural_order)
        return []
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted((file for file in matches if not file.is_dir()), key=natural_order)


@contextmanager
def opened_table(
    files: list[Path], options: ImportOptions, notes: Notes, blocking: Blocking
) -> Iterator[Iterator[TableSource]]:
    """Blocks of rows. While it is open, their places can be named."""
    with tempfile.TemporaryDirectory() as scratch:
        tables = [table for file in files for table in _tables_in(file, Path(tempfile.mkdtemp(dir=scratch)), files)]
        if options.sheet and not any(path.suffix.lower() in WORKBOOK for _, path in tables):
            raise UsageError("--sheet is for Excel workbooks. Leave it out.")
        if len(tables) == 1 and not options.episode_per_file:
            yield _with_progress(_blocks(tables[0][1], Path(scratch), options, notes, blocking), tables)
            return
        notes.append(f"The rows of {len(tables):,} files are joined, in the order of their names.")
        blocks = _with_progress(_in_turn(tables, Path(scratch), options, notes, blocking), tables)
        yield (TableSource.joined(batch) for batch in batches(blocks, limit=blocking.size))


def _with_progress(blocks: Iterator[TableSource], tables: list[tuple[str, Path]]) -> Iterator[TableSource]:
    """The rows of text are reckoned from its first lines. Other files' are only counted as they come."""
    rows = None
    if tables and all(path.suffix.lower() in (*TEXT, *JSON) and path.is_file() for _, path in tables):  # not a pipe
        with tables[0][1].open("rb") as file:
            start = file.read(2**20)
        rows = start.count(b"\n") * sum(path.stat().st_size for _, path in tables) // max(len(start), 1)
    return tracked(blocks, "Reading rows", rows, len)


def _tables_in(file: Path, scratch: Path, among: list[Path]) -> Iterator[tuple[str, Path]]:
    name = file.name if file.parent == among[0].parent == among[-1].parent else str(file)
    if file.suffix.lower() not in (*TABLES, *PACKED):
        raise DataError(f"{name} does not end as a table does: {', '.join((*TABLES, *PACKED))}.")
    refuse_lfs_pointer(file)
    if file.suffix.lower() not in PACKED:
        yield name, file
        return
    for member, path in unpacked(file, scratch, TABLES):
        yield name if file.suffix.lower() == ".gz" else member if len(among) == 1 else f"{name}/{member}", path


def _blocks(
    path: Path, scratch: Path, options: ImportOptions, notes: Notes, blocking: Blocking
) -> Iterator[TableSource]:
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return TableSource.blocks(arrow_files.read_tables([path], blocking.rows), blocking=blocking)
    if suffix == STATA:
        return read_stata(path, blocking)
    if suffix in JSON:
        return read_json_lines(path, options, notes, blocking)
    if suffix not in WORKBOOK:
        return read_delimited(path, options, notes, blocking)
    text = Path(tempfile.mkdtemp(dir=scratch), "sheet.csv")
    sheet = write_sheet_as_csv(path, text, options, blocking, notes)
    blocks = read_delimited(text, replace(options, separator="comma", encoding=None), notes, blocking, sheet.columns)
    return (
        replace(block, place=block.place and block.place._replace(path=path, part=sheet.part, sheet_rows=sheet.rows))
        for block in blocks
    )


def _in_turn(
    tables: list[tuple[str, Path]], scratch: Path, options: ImportOptions, notes: Notes, blocking: Blocking
) -> Iterator[TableSource]:
    """Each file's blocks, with rows numbered through all files, and columns in the first one's order."""
    firsts: list[int] = []
    origins: list[tuple[str, TableSource]] = []

    def row_name(row: int) -> str:
        name, origin = origins[index := bisect.bisect_right(firsts, row) - 1]
        return f"{replace(origin, rows=np.array([row - firsts[index]])).where(0)} of {name}"

    count, names = 0, None
    for name, path in tables:
        first = count
        try:
            for block in _blocks(path, scratch, options, notes, blocking):
                if blocking.keeps_every_row and NOT_DATA not in block.columns:
                    block = replace(
                        block, columns=block.columns | {NOT_DATA: pa.chunked_array([np.zeros(len(block), bool)])}
                    )
                names = names or list(block.columns)
                if differing := sorted(set(names) ^ set(block.columns)):
                    raise DataError(f"Its columns differ from those of {tables[0][0]}, in {listing(differing)}.")
                if count == first:
                    firsts.append(first)
                    origins.append((name, replace(block, columns={})))
                columns = {each: block.columns[each] for each in names}
                if options.episode_per_file:
                    columns[FILE_COLUMN] = pa.chunked_array([pa.repeat(name, len(block))])
                count = first + int(block.rows[-1]) + 1
                yield replace(block, columns=columns, rows=first + block.rows, place=None, row_name=row_name)
        except EmptyTable:
            notes.tally("Passed over {count} with no rows, such as {first}.", 1, "file", name)
        except DataError as error:
            raise DataError(f"In {name}: {with_flags(error)}") from error
    if not count:
        raise DataError("The tables have no rows.")
