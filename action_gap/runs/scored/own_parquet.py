"""A copy of a Parquet file with more columns. Its own keep their types, and the file its metadata."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.files.kinds import stored_attributes
from action_gap.runs.scored.new_files import write_parquet


def extend_parquet(path: Path, added: Iterator[pa.Table], out: Path, facts: dict[str, Any], rows: int) -> None:
    """`added` has a row for each of the file's, which are read that many `rows` at a time."""

    def parts() -> Iterator[pa.Table]:
        with pq.ParquetFile(path) as file:
            groups = (file.iter_batches(rows, [index]) for index in range(file.num_row_groups))
            batches, held = (batch for group in groups for batch in group), file.schema_arrow.empty_table()
            attributes = stored_attributes(path) or {}
            for ours in added:
                while len(held) < len(ours):
                    held = pa.concat_tables([held, pa.table(next(batches))])
                theirs, held = held[: len(ours)], held[len(ours) :]
                metadata = (file.schema_arrow.metadata or {}) | {b"PANDAS_ATTRS": json.dumps(facts | attributes)}
                schema = pa.schema([*theirs.schema, *ours.schema], metadata)
                yield pa.table([*theirs.columns, *ours.columns], schema=schema)

    write_parquet(parts(), out)
