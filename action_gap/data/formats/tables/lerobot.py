"""LeRobot datasets, versions 2 and 3. Both keep one row for each frame in Parquet files under data/."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap.data.formats.limits import refuse_lfs_pointer
from action_gap.data.formats.tables import arrow_files
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table import read_table
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief
from action_gap.spec import listing

_INFO = Path("meta", "info.json")
_STATES, _REWARDS = ("observation.state", "observation.environment_state"), ("next.reward", "reward", "next.success")


def is_lerobot(path: Path) -> bool:
    info = path / _INFO
    return info.is_file() and ((path / "data").is_dir() or b'"codebase_version"' in info.read_bytes())


def read_lerobot(folder: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    refuse_lfs_pointer(folder / _INFO)
    try:
        info = json.loads((folder / _INFO).read_bytes())
        version, kinds = str(info["codebase_version"]), {name: each["dtype"] for name, each in info["features"].items()}
        frames = int(info.get("total_frames", 0))
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{_INFO} is not that of a LeRobot dataset ({brief(error)}).") from error
    if not version.startswith(("v2", "v3")):
        raise DataError(f"This LeRobot dataset has version {version[:20]}. Convert it to v2 or v3 first.")
    if pictures := [name for name, kind in kinds.items() if kind in ("image", "video")]:
        notes.append(f"Left out, as they are pictures: {listing(pictures)}.")
    usual: dict[str, Any] = {"action": "action", "episode": "episode_index", "step": "frame_index"}
    usual["obs"] = tuple(name for name in _STATES if name in kinds)
    if not (usual["obs"] or options.obs):
        raise DataError(f"This LeRobot dataset has no usual column for --obs. Name one of: {listing([*kinds], 40)}.")
    tables = _whole(folder / "data", frames, pictures)
    if not (options.reward or options.cost or options.outcome):
        usual["reward"] = next((name for name in _REWARDS if name in kinds), "reward")
        if usual["reward"] not in kinds:
            notes.caution(
                "This recording has no rewards, so each is 0, and all that can be learned is to copy its actions "
                "(fit --algo bc). If a column does hold them, pass it as --reward."
            )
            tables = (table.append_column("reward", [np.zeros(len(table))]) for table in tables)
    options = ImportOptions(**usual | options.given())
    if options.discrete is None and str(kinds.get("action")).startswith("float"):
        options = replace(options, discrete=False)
    return read_table(TableSource.blocks(tables), options, notes)


def _whole(data: Path, frames: int, pictures: list[str]) -> Iterator[pa.Table]:
    """The tables, if they have as many `frames` as were recorded."""
    count = 0
    for table in arrow_files.read_tables(arrow_files.files_under(data, ".parquet"), left_out=pictures):
        count += len(table)
        yield table
    if count < frames:
        some = f" To use only those, import {shlex.quote(str(data))} as a folder of tables." if count else ""
        raise DataError(f"There are {count:,} of the {frames:,} frames that {_INFO} counts. Download the rest.{some}")
