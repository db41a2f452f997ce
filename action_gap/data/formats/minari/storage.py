"""The episodes of a Minari dataset, from any of its three storages, as arrays under the names that HDF5 uses."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap.data.formats.arrays.containers import Stored, hdf5_attributes, open_arrays
from action_gap.data.formats.limits import within_limit
from action_gap.data.formats.tables.arrow_files import files_under, read_tables
from action_gap.data.formats.tables.source import joined_tables
from action_gap.errors import DataError, brief

METADATA_FILE = "metadata.json"
HDF5_FILE = "main_data.hdf5"
PER_STEP = ("actions", "rewards", "terminations", "truncations")
REFERENCE_KEYS = ("ref_min_score", "ref_max_score")
_ATTRIBUTES = ("observation_space", "action_space", "env_spec", "eval_env_spec", "total_episodes", "combined_datasets")

Episode = dict[str, np.ndarray]


def data_folder(path: Path) -> Path | None:
    """The folder with the data, if `path` is a Minari dataset, that folder, or one of its two files."""
    if path.name in (METADATA_FILE, HDF5_FILE) and (path.parent / METADATA_FILE).is_file():
        return path.parent
    marks = (folder / name for name in (METADATA_FILE, HDF5_FILE) for folder in (path / "data", path))
    return next((mark.parent for mark in marks if mark.is_file()), None)


def read_metadata(folder: Path, hdf5: Path) -> dict[str, Any]:
    """Before 0.5, Minari kept it in the attributes of the `hdf5` file."""
    if hdf5.name != HDF5_FILE or not (folder / METADATA_FILE).is_file():
        if "action_space" not in (attributes := hdf5_attributes(hdf5, _ATTRIBUTES + REFERENCE_KEYS)):
            raise DataError(
                f"These are Minari's episodes, without their spaces. Copy the {METADATA_FILE} that belongs beside "
                "them or, if they are from before Minari 0.4, save them again with a later one."
            )
        return attributes | {"data_format": "hdf5"}
    try:
        metadata = json.loads((folder / METADATA_FILE).read_bytes())
        if metadata["data_format"] in ("hdf5", "arrow", "parquet"):
            return metadata
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{METADATA_FILE} is damaged, or not Minari's ({brief(error)}).") from error
    raise DataError(f"Minari's {metadata['data_format']} storage is not supported. Use hdf5, arrow or parquet.")


def read_episodes(folder: Path, hdf5: Path, storage: str) -> Iterator[tuple[int, Episode]]:
    """With their ids, in rising order."""
    if storage != "hdf5":
        children = [child for child in folder.iterdir() if re.fullmatch("[0-9]{1,18}", child.name)]
        for child in sorted(children, key=lambda child: int(child.name)):
            if tables := list(within_limit(read_tables(files_under(child, f".{storage}")))):
                yield int(child.name), _without_padding(joined_tables(tables))
        return
    if not hdf5.is_file():
        raise DataError(f"{HDF5_FILE} is missing. Copy the whole dataset again.")
    with open_arrays(hdf5) as stored:
        episodes: dict[int, dict[str, Stored]] = {}
        for name, array in stored.items():
            if match := re.fullmatch("episode_([0-9]{1,18})/(.+)", name):
                episodes.setdefault(int(match[1]), {})[match[2]] = array
        for number in sorted(episodes):
            yield number, {name: array.read() for name, array in episodes[number].items()}


def _without_padding(table: pa.Table) -> Episode:
    """The last row is there for the end state. The rest of it looks like a step, and is not one."""
    arrays: Episode = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        arrays |= dict(_leaves(name, (column[:-1] if name in PER_STEP else column).combine_chunks()))
    return arrays


def _leaves(name: str, array: pa.Array) -> Iterator[tuple[str, np.ndarray]]:
    if pa.types.is_struct(array.type):
        for field, member in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", member)
    elif pa.types.is_fixed_size_list(array.type) and not array.null_count:
        yield name, array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), array.type.list_size)
    else:
        yield name, array.to_numpy(zero_copy_only=False)
