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

    These rules hold for a table:

    - A column with a role's own name, such as `reward`, needs no option, and one with no role is kept as an extra. A
      column may have two roles only where both make sense, as a step that is also a feature does.
    - Without `step` or `time`, rows are taken in the order written. If a spare column of dates falls within episodes,
      they are reversed, and if one is otherwise out of order, that is an error which `step` or `order` settles.
    - No transition crosses a jump in `step`, since rows are taken to be missing there. A last row with no action holds
      its episode's end state. With `time`, an episode's last row gets the median duration.
    - Each word of a category gets a 0-or-1 feature, and so does each code if they are far apart. Over 256 of them are
      one feature of codes. `missing="indicate"` adds `NAME_is_missing`. `history` adds such features as `bp_lag1`,
      `action_wait_lag1` and `bp_change`, and repeats the first observation before an episode's start.
    - The flags of `allowed` go with the actions that they are named after, as in `can_wait` and `can_repair` or
      `dose_10` and `dose_20`. Failing that, they follow the actions' rising order, or else count from action 0. An
      episode's last row takes its next mask from an equal state, and has no target if that is unknown.
    - With `stage`, a column holds one value in every episode until its stage, and each stage allows only the actions
      that it ever took. `action_prob` takes a column for each stage. A blank later action needs `ends="terminated"` if
      the unit had no such decision, or `drop_incomplete` if it was lost.
    - `count` takes whole numbers, of which 0 leaves a row out, and may add up to 10 million rows. The repeats are
      independent unless there is a `cluster`.

    A source of over 160 MB is imported in pieces, and whether an unused column is a cluster or a count is judged on the
    first. One that must be read whole may have 16 GB. A table may have 16,384 columns. An archive that would expand
    past 128 MB and 200 times its size is refused.

    In a text file or a sheet, `2,325` is thousands if a cell such as `0.5`, `1,200.5` or `870`, or a sign such as `$`,
    shows it. Subtotals need a label, and a last row of totals needs none. A footnote with no totals above it is an
    error. Letter case may count in short codes, such as `Aa` and `aa`, so those stop the import unless one is rare.
    Episode ids such as `ann` and `Ann` stay two if they have a step in common or, without `step`, their rows lie apart.
    Up to 12 repeated actions such as `10%` and `20%` stay labels. In Stata, a feature whose values all have labels is a
    category, unless `trust` names it.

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

    Discrete actions are written as their indices. Minari's storage is HDF5, since its 0.5.4 misreads long Arrow and
    Parquet episodes. For D4RL, a row with both flags is marked only as terminal, as d3rlpy demands. Both keep what they
    cannot express in a group `actiongap/`, and write each stack of frames whole. In CSV, which holds no pictures, text
    that a spreadsheet would run or convert starts with an apostrophe.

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
