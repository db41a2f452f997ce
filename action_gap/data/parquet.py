"""Reading and writing the Parquet container: a file, a folder of shards, or bytes."""

import concurrent.futures.thread  # noqa: F401  (pandas needs it, and it cannot load in a save as Python exits)
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.data.metadata import from_json
from action_gap.errors import DataError, brief
from action_gap.files import PathLike

# The one schema key that pandas keeps when it rewrites a file. It shows as DataFrame.attrs.
_ATTRS_KEY = b"PANDAS_ATTRS"
ROW_GROUP = 131_072
PICTURE_COLUMNS = ("obs_picture", "next_obs_picture")


class Writer:
    """Tables of whole episodes, one after another. The first gives the file its columns and metadata."""

    def __init__(self, sink: Path | pa.BufferOutputStream) -> None:
        self._sink = sink
        self._writer: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self._writer:
            self._writer.close()

    def add(self, table: pa.Table, stored: dict[str, Any]) -> None:
        self._writer = self._writer or self._open(table.schema, _readable_json(stored), "picture" in stored["spec"])
        # A row group ends with an episode unless one is very long, so that readers need not join groups.
        ids, first = table["episode"].to_numpy(), 0
        while first < len(ids):
            last = first + ROW_GROUP
            if last < len(ids) and (start := int(np.searchsorted(ids, ids[last]))) > first:
                last = start
            self._writer.write_table(table[first:last], row_group_size=ROW_GROUP)
            first = last

    def _open(self, schema: pa.Schema, attrs: str, has_pictures: bool) -> pq.ParquetWriter:
        cells = [field.name for field in schema if has_pictures and field.name in PICTURE_COLUMNS]
        return pq.ParquetWriter(
            self._sink,
            schema.with_metadata({_ATTRS_KEY: attrs}),
            # A dictionary of floats that never repeat costs time and saves nothing.
            use_dictionary=[f.name for f in schema if not pa.types.is_floating(f.type) and f.name not in cells],
            compression="zstd" if cells else "snappy",
            write_batch_size=16 if cells else None,  # a page ends only between batches, and holds at most 2 GB
            write_page_checksum=True,
        )


def _readable_json(stored: dict[str, Any]) -> str:
    """What could not be read again is not written."""
    try:
        attrs = json.dumps({"actiongap": stored}, allow_nan=False)
        from_json(json.loads(attrs)["actiongap"])
        return attrs
    except (TypeError, ValueError) as error:
        raise DataError(f"The metadata cannot be stored as JSON: {brief(error.__cause__ or error)}.") from error


class _Group(NamedTuple):
    shard: Path | bytes
    footer: pq.FileMetaData
    number: int
    first: int
    rows: int

    def read(self, columns: list[str] | None = None) -> pa.Table:
        with _opened(self.shard, self.footer) as file:
            return file.read_row_group(self.number, columns)

    def picture_bytes(self) -> int:
        group = self.footer.row_group(self.number)
        columns = (group.column(index) for index in range(group.num_columns))
        return sum(column.total_uncompressed_size for column in columns if column.path_in_schema in PICTURE_COLUMNS)

    def may_hold(self, episode: int) -> bool:
        names = [self.footer.schema.column(index).path for index in range(self.footer.num_columns)]
        found = self.footer.row_group(self.number).column(names.index("episode")).statistics
        return not (found and found.has_min_max) or found.min <= episode <= found.max


class RowGroups:
    """The footers of a dataset's files, from which any of its rows can be read. `stored` is its metadata."""

    def __init__(self, source: PathLike | bytes) -> None:
        self._groups: list[_Group] = []
        self.rows, schemas, stored = 0, [], []
        shards: list[Any] = [source] if isinstance(source, bytes) else shard_paths(source)
        for shard in shards:
            with _opened(shard) as file:
                footer = file.metadata
                schemas.append(file.schema_arrow.remove_metadata())
                stored.append(_stored(file.schema_arrow))
            for number in range(footer.num_row_groups):
                if rows := footer.row_group(number).num_rows:
                    self._groups.append(_Group(shard, footer, number, self.rows, rows))
                    self.rows += rows
        if any(other != stored[0] for other in stored):
            raise DataError("This folder holds different datasets. Name one, or join them with `actiongap merge`.")
        self.stored: dict[str, Any] = stored[0]
        try:
            self.schema = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
        except pa.ArrowException as error:
            raise DataError(f"The shards' columns disagree: {brief(error)}.") from error

    @cached_property
    def picture_bytes(self) -> int:
        """About what all the frames take in memory."""
        return sum(group.picture_bytes() for group in self._groups)

    def read(self, start: int, stop: int) -> pa.Table:
        groups = [group for group in self._groups if start < group.first + group.rows and group.first < stop]
        return self._joined(groups).slice(start - groups[0].first if groups else 0, stop - start)

    def column(self, name: str) -> Iterator[np.ndarray]:
        """One row group at a time."""
        self._require(name)
        return (group.read([name])[0].to_numpy() for group in self._groups)

    def episode(self, episode: int) -> pa.Table:
        self._require("episode")
        table = self._joined([group for group in self._groups if group.may_hold(episode)])
        return table.filter(table["episode"].to_numpy() == episode)

    def _require(self, name: str) -> None:
        if name not in self.schema.names:
            raise DataError(f"The table lacks the column {name}, which a dataset needs.")

    def _joined(self, groups: list[_Group]) -> pa.Table:
        tables = [group.read() for group in groups]
        if tables and all(table.schema.equals(self.schema) for table in tables):
            return pa.concat_tables(tables)
        return pa.concat_tables([self.schema.empty_table(), *tables], promote_options="permissive")


def shard_paths(path: PathLike) -> list[Path]:
    """The dataset's files: the file itself, or a folder's shards in name order."""
    path = Path(path)
    if not path.exists():
        raise DataError("There is no such dataset. Make one with `actiongap gen-dataset` or `actiongap import`.")
    if not path.is_dir():
        return [path]
    if shards := sorted(path.glob("[!._]*.parquet")):
        return shards
    raise DataError("This folder holds no .parquet shards. Name a dataset file.")


@contextmanager
def _opened(shard: Path | bytes, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    if (len(shard) if isinstance(shard, bytes) else shard.stat().st_size) == 0:
        raise DataError("The file is empty. Generate or copy it again.")
    try:
        source = pa.BufferReader(shard) if isinstance(shard, bytes) else shard
        with pq.ParquetFile(source, metadata=footer, page_checksum_verification=True) as file:
            yield file
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(
            f"This is not a readable Parquet file; it may be truncated or damaged ({brief(error)}). "
            "Copy it again, or use `actiongap import` if it is in another format."
        ) from error


def _stored(schema: pa.Schema) -> dict[str, Any]:
    try:
        attrs = json.loads((schema.metadata or {}).get(_ATTRS_KEY, b"{}"))
    except (RecursionError, ValueError) as error:
        raise DataError(f"The dataset's metadata is damaged ({brief(error)}). Copy or make it again.") from error
    if isinstance(attrs, dict) and "actiongap" in attrs:
        return attrs["actiongap"]
    raise DataError(
        "This Parquet file is not an actiongap dataset: it has no actiongap metadata. "
        "Make one of it with `actiongap import`."
    )
