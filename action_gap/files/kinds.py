"""The kinds of output."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Kind:
    """A kind that `may_be_file` never gets a list of its files, and is not written among other files."""

    name: str
    may_be_file: bool = False


def stored_attributes(path: Path) -> dict[str, Any] | None:
    """What pandas would give as a Parquet file's `attrs`, where our tables say what they are. None if unreadable."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_schema(path).metadata if path.is_file() else None
        return dict(json.loads((metadata or {}).get(b"PANDAS_ATTRS", b"{}")))
    except (OSError, TypeError, ValueError, pa.ArrowException):
        return None


def is_dataset(path: Path) -> bool:
    """Whether this is one of our Parquet datasets: a file, or a folder with shards."""
    return any("actiongap" in (stored_attributes(file) or {}) for file in (path, *path.glob("*.parquet")))


def shards_in(folder: Path) -> set[str]:
    return {path.name for path in folder.glob(f"part-{'[0-9]' * 10}.parquet") if path.is_file() and is_dataset(path)}


FILE = Kind("a file", may_be_file=True)
DATASET = Kind("a dataset", may_be_file=True)
RUN = Kind("a run folder")
REPORT = Kind("a report")
MINARI = Kind("a Minari export")
SAVED_MODEL = Kind("a SavedModel")
