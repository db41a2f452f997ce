"""Other tools' files and users' own logs, to and from a `Memory`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap import common_options as common
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, opened, write_dataset
from action_gap.data.formats.arrays import d4rl
from action_gap.data.formats.importing import imported
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.minari import storage as minari_storage
from action_gap.data.formats.minari.writing import write_minari
from action_gap.data.formats.tables.files import table_files
from action_gap.data.formats.tables.spreadsheet import write_csv
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import UsageError
from action_gap.files import DATASET, FILE, MINARI, Output, PathLike
from action_gap.keywords import with_options
from action_gap.options import one_of, option

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["export_dataset", "import_dataset", "import_to_file"]

_WRITERS = {"minari": write_minari, "d4rl": d4rl.write_d4rl, "csv": write_csv}
_FORMAT_BY_SUFFIX = {".h5": "d4rl", ".hdf5": "d4rl", ".csv": "csv"}
_IMPORT = {"import": ImportOptions}


@with_options(_IMPORT)
def import_dataset(source: "PathLike | pd.DataFrame", **options: Any) -> Memory:
    """Read logs into memory, and write no file. Every decision taken is listed in `metadata.notes`.

    Several columns are given as a list or as text with commas, and their names may be globs.

    Args:
        source: A DataFrame, the path of a table or of another tool's dataset, or a pattern for several tables.
    """
    first, *rest = within_limit(imported(source, options), lambda piece: piece._columns.nbytes)
    if not rest:
        return first
    return Memory(Columns.concatenate([piece._columns for piece in (first, *rest)]), first.spec, first.metadata)


@with_options(_IMPORT)
def import_to_file(
    source: "PathLike | pd.DataFrame", out: PathLike, *, force: bool = common.FORCE, **options: Any
) -> Dataset:
    """Import logs as `import_dataset` does, but a piece at a time, so that they may be larger than memory.

    Args:
        source: A DataFrame, the path of a table or of another tool's dataset, or a pattern for several tables.
        out: The dataset to write.
    """
    minari = isinstance(source, str | os.PathLike) and minari_storage.data_folder(Path(source))
    matched = table_files(Path(source)) if isinstance(source, str | os.PathLike) and not Path(source).exists() else []
    output = Output(out, DATASET, force=force, made_from=[source], inputs=[minari, options.get("like"), *matched])
    pieces = imported(source, options)
    return write_dataset(resumed([next(pieces)], pieces), output)  # a refusal comes before any folder is made


@with_options()
def export_dataset(
    dataset: Memory | PathLike,
    out: PathLike,
    *,
    format: str | None = option(None, one_of(*_WRITERS), "The format. [default: d4rl for .h5 and .hdf5, csv for .csv]"),
    force: bool = common.FORCE,
) -> list[str]:
    """Write a dataset in another tool's format, and return notes on what had to change.

    Args:
        dataset: A dataset's path, or a `Memory`.
        out: The file to write or, for Minari, the folder.
    """
    format = format or _FORMAT_BY_SUFFIX.get(Path(out).suffix.lower())
    if format is None:
        raise UsageError(f"The name {out} does not tell the format. Pass --format minari, d4rl or csv.")
    write = _WRITERS[format]
    output = Output(out, MINARI if write is write_minari else FILE, force=force, inputs=[dataset])
    data, notes = opened(dataset), Notes()
    with output.draft() as draft:
        write(data, draft, notes)
    return notes.finished()
