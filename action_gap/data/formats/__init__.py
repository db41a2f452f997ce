"""Other tools' files and users' own logs, to and from a `Memory`."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never

from action_gap.data.building import table_from_frame
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, opened, write_dataset
from action_gap.data.formats.arrays import d3rlpy, d4rl
from action_gap.data.formats.arrays.action_gap_rl import read_action_gap_rl
from action_gap.data.formats.arrays.containers import open_arrays
from action_gap.data.formats.arrays.flat import read_flat
from action_gap.data.formats.joining_pieces import united
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.minari import storage as minari_storage
from action_gap.data.formats.minari.writing import write_minari
from action_gap.data.formats.tables import arrow_files
from action_gap.data.formats.tables.delimited import read_delimited
from action_gap.data.formats.tables.json_lines import read_json_lines
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.spreadsheet import write_csv
from action_gap.data.formats.tables.table import read_table
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError, UsageError, brief
from action_gap.files import DATASET, FILE, MINARI, Output, PathLike
from action_gap.keywords import documenting, given_options
from action_gap.options import one_of

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["export_dataset", "import_dataset", "import_to_file"]

# A reader gives pieces of whole episodes: one, unless the source is large.
Reader = Callable[[Path, ImportOptions, Notes], Iterator[Memory]]


def _text_table(read: Callable[[Path, ImportOptions, Notes], Iterator[TableSource]]) -> Reader:
    return lambda path, options, notes: read_table(read(path, options, notes), options, notes)


def _read_parquet(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    files = arrow_files.files_under(path, ".parquet") if path.is_dir() else [path]
    if not files:
        raise DataError("This folder is not a Minari dataset, and holds no Parquet files. Name one file or dataset.")
    tables = arrow_files.read_tables(files)
    read = list(itertools.islice(tables, 1))
    if len(files) > 1:
        notes.append(f"The rows of {len(files):,} files are joined, in the order of their names.")
    if read and arrow_files.is_own_dataset(read[0]) and not options.given():
        return Dataset(path).parts()
    return read_table(TableSource.blocks(resumed(read, tables)), options, notes)


def _read_hdf5_or_npz(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    with open_arrays(path) as stored:
        if d4rl.is_own_export(stored):
            yield from d4rl.read_own_export(stored, options, notes)
        elif d3rlpy.is_d3rlpy_dump(stored):
            yield from d3rlpy.read_d3rlpy_dump(stored, options, notes)
        elif "episode_0/actions" in stored:
            raise DataError("These are Minari's episodes, without the metadata.json that belongs beside them.")
        else:
            yield from read_flat(stored, options, notes)


_READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _text_table(read_delimited)),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _text_table(read_json_lines)),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".h5", ".hdf5", ".npz"], _read_hdf5_or_npz),
    **dict.fromkeys([".pkl", ".pickle"], read_action_gap_rl),
}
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
    reward: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    done: str | None = None,
    next_obs: str | Sequence[str] | None = None,
    action_prob: str | None = None,
    allowed: str | Sequence[str] | None = None,
    next_allowed: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    horizon: int | None = None,
    ends: str | None = None,
    shift_rewards: bool | None = None,
    ignore_gaps: bool | None = None,
    discrete: bool | None = None,
    bounds: tuple[float, float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    separator: str | None = None,
    **unknown: Never,
) -> Memory:
    """Read logs into memory, and write no file. Every decision taken is listed in `metadata.notes`.

    Several columns are given as a list or as text with commas, and their names may be globs.

    Args:
        source: A DataFrame, or the path of a table or of another tool's dataset.
    """
    options = given_options(locals(), _IMPORT) | unknown
    first, *rest = within_limit(_imported(source, options), lambda piece: piece._columns.nbytes)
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
    reward: str | None = None,
    episode: str | None = None,
    step: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    done: str | None = None,
    next_obs: str | Sequence[str] | None = None,
    action_prob: str | None = None,
    allowed: str | Sequence[str] | None = None,
    next_allowed: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    horizon: int | None = None,
    ends: str | None = None,
    shift_rewards: bool | None = None,
    ignore_gaps: bool | None = None,
    discrete: bool | None = None,
    bounds: tuple[float, float] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    separator: str | None = None,
    **unknown: Never,
) -> Dataset:
    """Import logs as `import_dataset` does, but a piece at a time, so that they may be larger than memory.

    Args:
        source: A DataFrame, or the path of a table or of another tool's dataset.
        out: The dataset to write.
        force: Replace a dataset that is there.
    """
    options = given_options(locals(), _IMPORT) | unknown
    minari = isinstance(source, str | os.PathLike) and minari_storage.data_folder(Path(source))
    output = Output(out, DATASET, force=force, made_from=[source], inputs=[minari])
    pieces = _imported(source, options)
    return write_dataset(resumed([next(pieces)], pieces), output)  # a refusal comes before any folder is made


def _imported(source: Any, options: dict[str, Any]) -> Iterator[Memory]:
    ImportOptions.refuse_unknown(list(options), "import")
    settings = ImportOptions(**options)
    if not isinstance(source, str | os.PathLike):
        yield from _read_frame(source, settings)
        return
    notes = Notes(f"Imported from {os.fsencode(Path(source).resolve().name).decode(errors='replace')}.")
    try:
        yield from united(_read_path(Path(source), settings, notes), notes)
    except DataError as error:
        raise DataError(f"{source}: {error}") from error
    except OSError as error:
        raise DataError(f"{source}: It cannot be imported ({error.strerror or brief(error)}).") from error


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


def is_foreign(path: PathLike) -> bool:
    """Whether the name alone shows that a path must be imported before it is a dataset."""
    reader = _READERS.get(Path(path).suffix.lower(), _read_parquet)
    return reader is not _read_parquet or minari_storage.data_folder(Path(path)) is not None


def _read_path(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    if not path.exists():
        raise DataError("There is no such file.")
    if folder := minari_storage.data_folder(path):
        from action_gap.data.formats.minari.reading import read_minari  # it loads Gymnasium

        return read_minari(folder, options, notes)
    reader = _read_parquet if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise DataError(
            f"The name does not end as a known format does: {', '.join(_READERS)}. "
            "Save a spreadsheet as CSV, and unpack an archive, first."
        )
    return reader(path, options, notes)


def _read_frame(frame: "pd.DataFrame", options: ImportOptions) -> Iterator[Memory]:
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise UsageError(f"Import takes a path or a pandas DataFrame, not a {type(frame).__name__}.")
    if "actiongap" in frame.attrs and not options.given():
        return iter([Memory.from_pandas(frame)])
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    table = table_from_frame(frame.reset_index(named_levels) if named_levels else frame)
    notes = Notes("Imported from a DataFrame.")
    return united(read_table(TableSource.blocks([table]), options, notes), notes)
