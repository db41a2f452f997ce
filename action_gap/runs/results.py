"""Handing results to the user: tables as files, and the warnings that a run carries."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from action_gap.data.formats.tables.spreadsheet import without_formulas
from action_gap.errors import UsageError, warn
from action_gap.files import Output, PathLike
from action_gap.runs.folder import Run, record_of

if TYPE_CHECKING:
    import pandas as pd


def table_output(path: PathLike, force: bool, inputs: Iterable[object]) -> Output:
    if Path(path).suffix.lower() not in (".parquet", ".csv"):
        raise UsageError(f"A table is written as .parquet or .csv, and {path} ends in neither.")
    return Output(path, force=force, inputs=inputs)


def write_table(parts: Iterable["pd.DataFrame"], output: Output) -> dict[str, Any]:
    """Returns the count of rows, the columns and the `attrs`."""
    rows, writer = 0, None
    with output.draft() as draft, ExitStack() as stack:
        for part in parts:
            if draft.suffix.lower() == ".csv":
                if "best_label" in part and part.best_label.dtype == "string":
                    part = part.assign(best_label=without_formulas(pa.array(part.best_label)).to_pylist())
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
