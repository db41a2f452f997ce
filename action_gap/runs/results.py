"""Handing results to the user: tables as files, and the warnings that a run carries."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.errors import UsageError, warn
from action_gap.files import PathLike, atomic_output, refuse_existing
from action_gap.runs.folder import Run, record_of

if TYPE_CHECKING:
    import pandas as pd


def check_table_path(path: PathLike, force: bool) -> None:
    if Path(path).suffix.lower() not in (".parquet", ".csv"):
        raise UsageError(f"A table is written as .parquet or .csv, and {path} ends in neither.")
    refuse_existing(path, force)


def write_table(parts: Iterable["pd.DataFrame"], path: PathLike, force: bool) -> dict[str, Any]:
    """Returns the count of rows, the columns and the `attrs`. Numbers only: a spreadsheet could run text in a CSV."""
    rows, writer = 0, None
    with atomic_output(path, force) as draft, ExitStack() as stack:
        for part in parts:
            if Path(path).suffix.lower() == ".csv":
                part.to_csv(draft, mode="a", header=not rows, index=False)
            else:
                table = pa.Table.from_pandas(part, preserve_index=False)
                schema = table.schema.with_metadata({"PANDAS_ATTRS": json.dumps(part.attrs)})
                writer = writer or stack.enter_context(pq.ParquetWriter(draft, schema))
                writer.write_table(table.cast(writer.schema))
            rows += len(part)
    return {"rows": rows, "columns": list(part.columns), **part.attrs}


def repeat_warnings(run: Run) -> None:
    for message in record_of(run).warnings:
        warn(f"{run}: {message}")
