"""LeRobot datasets, versions 2 and 3. Both keep one row for each frame in Parquet files under data/."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from action_gap.data.formats.tables import arrow_files
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table import read_table
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief
from action_gap.spec import listing

_INFO = Path("meta", "info.json")
_STATES, _REWARDS = ("observation.state", "observation.environment_state"), ("next.reward", "reward")


def is_lerobot(path: Path) -> bool:
    return (path / _INFO).is_file() and (path / "data").is_dir()


def read_lerobot(folder: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    try:
        info = json.loads((folder / _INFO).read_bytes())
        version, kinds = str(info["codebase_version"]), {name: each["dtype"] for name, each in info["features"].items()}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{_INFO} is not that of a LeRobot dataset ({brief(error)}).") from error
    if not version.startswith(("v2", "v3")):
        raise DataError(f"This LeRobot dataset has version {version[:20]}. Convert it to v2 or v3 first.")
    if pictures := [name for name, kind in kinds.items() if kind in ("image", "video")]:
        notes.append(f"Left out, as they are pictures: {listing(pictures)}.")
    usual: dict[str, Any] = {
        "obs": tuple(name for name in _STATES if name in kinds),
        "action": "action",
        "episode": "episode_index",
    }
    usual["step"] = "frame_index"
    if not (options.cost or options.outcome):
        usual["reward"] = next((name for name in _REWARDS if name in kinds), "")
    if lacking := [role for role, name in usual.items() if not name and not getattr(options, role)]:
        raise DataError(
            f"This LeRobot dataset has no usual column for --{lacking[0]}. Name one of: {listing([*kinds], 40)}."
        )
    options = ImportOptions(**usual | options.given())
    if options.discrete is None and str(kinds.get("action")).startswith("float"):
        options = replace(options, discrete=False)
    tables = arrow_files.read_tables(arrow_files.files_under(folder / "data", ".parquet"), left_out=pictures)
    return read_table(TableSource.blocks(tables), options, notes)
