"""Finding the reader for a source, and the steps that follow every reader."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap.data.building import table_from_frame, with_named_index
from action_gap.data.conforming import feature_places, united_spec
from action_gap.data.dataset import Dataset
from action_gap.data.formats.arrays import d3rlpy, d4rl
from action_gap.data.formats.arrays.action_gap_rl import read_action_gap_rl
from action_gap.data.formats.arrays.containers import open_arrays
from action_gap.data.formats.arrays.flat import read_flat
from action_gap.data.formats.joining_pieces import united
from action_gap.data.formats.limits import resumed
from action_gap.data.formats.minari import storage as minari_storage
from action_gap.data.formats.tables import arrow_files, files
from action_gap.data.formats.tables.lerobot import is_lerobot, read_lerobot
from action_gap.data.formats.tables.mapping import wanted_names
from action_gap.data.formats.tables.source import Blocking, TableSource
from action_gap.data.formats.tables.table import read_table
from action_gap.data.history import with_history
from action_gap.data.import_options import FILE_COLUMN, ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading
from action_gap.errors import DataError, UsageError, naming_source, warn
from action_gap.files import PathLike
from action_gap.spec import Spec, listing

if TYPE_CHECKING:
    import pandas as pd

# With --like, giving one of a set of options drops the stored ones of that set.
_RIVALS = (
    {"reward", "cost", "weights", "outcome"}, {"time", "duration"}, {"time_unit", "resample"}, {"done", "terminated"},
    {"episode", "episode_per_file"}, {"step", "order"},
)  # fmt: skip
# A reader gives pieces of whole episodes: one, unless the source is large.
Reader = Callable[[Path, ImportOptions, Notes], Iterator[Memory]]


def _read_minari(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    from action_gap.data.formats.minari.reading import read_minari  # it loads Gymnasium

    return read_minari(path, options, notes)


def _read_hdf5_or_npz(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    with open_arrays(path) as stored:
        if d4rl.is_own_export(stored):
            yield from d4rl.read_own_export(stored, options, notes)
        elif d3rlpy.is_d3rlpy_dump(stored):
            yield from d3rlpy.read_d3rlpy_dump(stored, options, notes)
        elif "episode_0/actions" in stored:
            yield from _read_minari(path, options, notes)
        else:
            yield from read_flat(stored, options, notes)


_ARRAY_READERS: dict[str, Reader] = {
    **dict.fromkeys([".h5", ".hdf5", ".npz"], _read_hdf5_or_npz),
    **dict.fromkeys([".pkl", ".pickle"], read_action_gap_rl),
}


def imported(source: Any, options: dict[str, Any]) -> Iterator[Memory]:
    ImportOptions.refuse_unknown(list(options), "import")
    references = ImportOptions(reference_returns=options.get("reference_returns")).reference_returns
    options = {name: value for name, value in options.items() if name != "reference_returns"}  # no reader needs it
    model = Dataset(like) if (like := ImportOptions(like=options.get("like")).like) else None
    reading = None if model is None else model.metadata.reading
    if reading is None and model is not None:
        raise DataError(f"{like} does not record how it was read. Import its own table again, and then this one.")
    overruled = {name for rivals in _RIVALS if rivals & set(options) for name in rivals}
    stored = {name: value for name, value in reading.options.items() if name not in overruled} if reading else {}
    if stored.get("order") == "newest-first":  # that was so of one file
        del stored["order"]
    if "action_prob" in options:
        stored.pop("prob_of", None)
    settings = ImportOptions(**stored | options)
    for piece in _pieces(source, settings, reading):
        piece = with_history(piece, settings.history) if settings.history else piece
        if reading and not Reading.common([reading, piece.metadata.reading]):
            raise DataError(f"These options give other features than {like} has. Leave out --like, or those options.")
        piece.metadata = replace(piece.metadata, reference_returns=references or piece.metadata.reference_returns)
        yield piece if model is None else _like(piece, model.spec)


def is_foreign(path: PathLike) -> bool:
    """Whether the name alone shows that a path must be imported before it is a dataset."""
    others = {*files.TABLES, *files.PACKED, *_ARRAY_READERS} - set(files.PARQUET)
    return Path(path).suffix.lower() in others or bool(minari_storage.data_folder(Path(path))) or is_lerobot(Path(path))


def frame_table(frame: "pd.DataFrame") -> Any:
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise UsageError(f"Import takes a path or a pandas DataFrame, not a {type(frame).__name__}.")
    return table_from_frame(with_named_index(frame))


def _like(piece: Memory, spec: Spec) -> Memory:
    """With the features and actions of `spec`, and after them any categories or actions that are new."""
    feature_places(spec, piece.spec, piece.metadata.reading)
    wider, known = united_spec([spec, piece.spec]), set(spec.features)
    new = [each.name for each in wider.features if each not in known]
    if new or (spec.discrete and wider.actions != spec.actions):
        what = f"categories ({listing(new)})" if new else f"actions: {wider.actions.describe()}"
        warn(
            f"The table has new {what}. It can be merged with the first, but a run that was fitted to that lacks them."
        )
    return piece.conform(wider)


def _pieces(source: Any, options: ImportOptions, like: Reading | None) -> Iterator[Memory]:
    if not isinstance(source, str | os.PathLike):
        if "actiongap" in getattr(source, "attrs", ()) and not options.given():
            yield Memory.from_pandas(source)
            return
        notes = Notes("Imported from a DataFrame.")
        yield from united(read_table(TableSource.blocks([frame_table(source)]), options, notes, like), notes)
        return
    notes = Notes(f"Imported from {os.fsencode(Path(source).resolve().name).decode(errors='replace')}.")
    with naming_source(source, "imported"):
        yield from united(_read_path(Path(source), options, notes, like), notes)


def _read_path(path: Path, options: ImportOptions, notes: Notes, like: Reading | None) -> Iterator[Memory]:
    if path.exists() and (folder := minari_storage.data_folder(path)):
        return _read_minari(folder, options, notes)
    if is_lerobot(path):
        return read_lerobot(path, options, notes)
    if path.is_file() and path.suffix.lower() in _ARRAY_READERS:
        return _ARRAY_READERS[path.suffix.lower()](path, options, notes)
    if path.is_file() and path.suffix.lower() not in (*files.TABLES, *files.PACKED):
        known = ", ".join((*files.TABLES, *files.PACKED, *_ARRAY_READERS))
        raise DataError(f"The name does not end as a known format does: {known}. Save a spreadsheet as .xlsx or CSV.")
    if not (found := files.table_files(path)):
        folder_fault = "This folder is not a Minari or LeRobot dataset, and holds no table. Name one file or dataset."
        raise DataError(folder_fault if path.is_dir() else "There is no such file.")
    if path.exists() and found[0].suffix.lower() in files.PARQUET and not options.episode_per_file:
        return _read_parquet(path, found, options, notes, like)
    return _read_tables(found, options, notes, like)


def _read_tables(found: list[Path], options: ImportOptions, notes: Notes, like: Reading | None) -> Iterator[Memory]:
    blocking = Blocking(usual_decimal=like.decimal if like else None, wanted=wanted_names(options))
    with files.opened_table(found, options, notes, blocking) as blocks:
        if options.episode_per_file:
            options = replace(options, episode=FILE_COLUMN)
        yield from read_table(blocks, options, notes, like)


def _read_parquet(
    path: Path, found: list[Path], options: ImportOptions, notes: Notes, like: Reading | None
) -> Iterator[Memory]:
    tables = arrow_files.read_tables(found)
    read = list(itertools.islice(tables, 1))
    if len(found) > 1:
        notes.append(f"The rows of {len(found):,} files are joined, in the order of their names.")
    if read and arrow_files.is_own_dataset(read[0]) and set(options.given()) <= {"history"}:
        return Dataset(path).parts()
    return read_table(TableSource.blocks(resumed(read, tables)), options, notes, like)
