"""Other tools' Parquet and Arrow files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.data.formats.limits import MAX_BYTES, check_declared_bytes, refuse_lfs_pointer
from action_gap.data.formats.tables.source import natural_order
from action_gap.errors import DataError, brief
from action_gap.progress import tracked
from action_gap.spec import refuse_above

_VALUE_BYTES = 8


def files_under(folder: Path, suffix: str) -> list[Path]:
    """In the order written. Names that start with a dot or an underscore are writers' scratch files."""
    found = (path.relative_to(folder) for path in folder.rglob(f"*{suffix}") if path.is_file())
    visible = (path for path in found if not any(part.startswith((".", "_")) for part in path.parts))
    return [folder / path for path in sorted(visible, key=natural_order)]


def read_tables(paths: Sequence[Path], rows: int | None = None, left_out: Sequence[str] = ()) -> Iterator[pa.Table]:
    """The rows of all files, a row group at a time or else that many `rows`."""
    for path in paths:
        refuse_lfs_pointer(path)
        try:
            yield from [_read_arrow(path)] if path.suffix == ".arrow" else _read_parquet(path, rows, left_out)
        except DataError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(f"{path.name} is truncated, damaged or not {path.suffix} ({brief(error)}).") from error


def is_own_dataset(table: pa.Table) -> bool:
    try:
        return "actiongap" in json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", b"{}"))
    except (TypeError, ValueError):
        return False


def _read_parquet(path: Path, rows: int | None, left_out: Sequence[str]) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        declared = sum(max(chunk.num_values * _VALUE_BYTES, chunk.total_uncompressed_size) for chunk in chunks)
        check_declared_bytes(declared, path.stat().st_size)
        names = [name for name in file.schema_arrow.names if name not in left_out]
        for index in tracked(range(file.num_row_groups), f"Reading {path.name}", file.num_row_groups):
            refuse_above(file.metadata.row_group(index).total_byte_size, MAX_BYTES, "bytes in a row group")
            parts = (
                file.iter_batches(rows, [index]) if rows else [file.read_row_group(index, names if left_out else None)]
            )
            for table in map(pa.table, parts):
                # pandas saves the row labels of a filtered or shuffled frame.
                yield table.drop_columns([name for name in table.column_names if name == "__index_level_0__"])


def _read_arrow(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
    table.validate(full=True)
    return table
