"""Other tools' files and users' own logs, to and from a `Memory`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Never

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
from action_gap.keywords import documenting, given_options
from action_gap.options import one_of

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["export_dataset", "import_dataset", "import_to_file"]

_WRITERS = {"minari": write_minari, "d4rl": d4rl.write_d4rl, "csv": write_csv}
_FORMAT_BY_SUFFIX = {".h5": "d4rl", ".hdf5": "d4rl", ".csv": "csv"}
EXPORT_FORMAT = one_of(*_WRITERS)
_IMPORT = {"import": ImportOptions}


@documenting(_IMPORT)
def import_dataset(
    source: "PathLike | pd.DataFrame",
    *,
    obs: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | Sequence[str] | None = None,
    cost: str | Sequence[str] | None = None,
    weights: Sequence[float] | None = None,
    outcome: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    order: str | None = None,
    episode_per_file: bool | None = None,
    duration: str | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    resample: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    done: str | None = None,
    next_obs: str | Sequence[str] | None = None,
    action_prob: str | None = None,
    prob_of: str | int | None = None,
    allowed: str | Sequence[str] | None = None,
    next_allowed: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    missing: str | None = None,
    history: int | None = None,
    horizon: int | None = None,
    ends: str | None = None,
    shift_rewards: bool | None = None,
    unshifted: bool | None = None,
    shift_actions: bool | None = None,
    ignore_gaps: bool | None = None,
    discrete: bool | None = None,
    bounds: tuple[float, float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    separator: str | None = None,
    names: str | Sequence[str] | None = None,
    sheet: str | None = None,
    trust: str | Sequence[str] | None = None,
    like: PathLike | None = None,
    **unknown: Never,
) -> Memory:
    """Read logs into memory, and write no file. Every decision taken is listed in `metadata.notes`.

    Several columns are given as a list or as text with commas, and their names may be globs.

    Args:
        source: A DataFrame, the path of a table or of another tool's dataset, or a pattern for several tables.
    """
    options = given_options(locals(), _IMPORT) | unknown
    first, *rest = within_limit(imported(source, options), lambda piece: piece._columns.nbytes)
    if not rest:
        return first
    return Memory(Columns.concatenate([piece._columns for piece in (first, *rest)]), first.spec, first.metadata)


@documenting(_IMPORT)
def import_to_file(
    source: "PathLike | pd.DataFrame",
    out: PathLike,
    *,
    force: bool = False,
    obs: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | Sequence[str] | None = None,
    cost: str | Sequence[str] | None = None,
    weights: Sequence[float] | None = None,
    outcome: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    order: str | None = None,
    episode_per_file: bool | None = None,
    duration: str | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    resample: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    done: str | None = None,
    next_obs: str | Sequence[str] | None = None,
    action_prob: str | None = None,
    prob_of: str | int | None = None,
    allowed: str | Sequence[str] | None = None,
    next_allowed: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    missing: str | None = None,
    history: int | None = None,
    horizon: int | None = None,
    ends: str | None = None,
    shift_rewards: bool | None = None,
    unshifted: bool | None = None,
    shift_actions: bool | None = None,
    ignore_gaps: bool | None = None,
    discrete: bool | None = None,
    bounds: tuple[float, float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    separator: str | None = None,
    names: str | Sequence[str] | None = None,
    sheet: str | None = None,
    trust: str | Sequence[str] | None = None,
    like: PathLike | None = None,
    **unknown: Never,
) -> Dataset:
    """Import logs as `import_dataset` does, but a piece at a time, so that they may be larger than memory.

    Args:
        source: A DataFrame, the path of a table or of another tool's dataset, or a pattern for several tables.
        out: The dataset to write.
        force: Replace a dataset that is there.
    """
    options = given_options(locals(), _IMPORT) | unknown
    minari = isinstance(source, str | os.PathLike) and minari_storage.data_folder(Path(source))
    matched = table_files(Path(source)) if isinstance(source, str | os.PathLike) and not Path(source).exists() else []
    output = Output(out, DATASET, force=force, made_from=[source], inputs=[minari, like, *matched])
    pieces = imported(source, options)
    return write_dataset(resumed([next(pieces)], pieces), output)  # a refusal comes before any folder is made


def export_dataset(
    dataset: Memory | PathLike, out: PathLike, *, format: str | None = None, force: bool = False
) -> list[str]:
    """Write a dataset in another tool's format, and return notes on what had to change.

    Args:
        dataset: A dataset's path, or a `Memory`.
        out: The file to write or, for Minari, the folder.
        format: "minari", "d4rl" or "csv". By default the suffix of `out` decides.
        force: Replace what is at `out`.
    """
    format = format or _FORMAT_BY_SUFFIX.get(Path(out).suffix.lower())
    if format is None:
        raise UsageError(f"The name {out} does not tell the format. Pass --format minari, d4rl or csv.")
    write = _WRITERS[EXPORT_FORMAT.check("--format", format)]
    output = Output(out, MINARI if write is write_minari else FILE, force=force, inputs=[dataset])
    data, notes = opened(dataset), Notes()
    with output.draft() as draft:
        write(data, draft, notes)
    return notes.finished()
