"""The kinds of output, and how to tell our files in one that does not list them, as 0.1.0's folders do not.

The names here are those of 0.1.0, and stay as they are. Anything newer is in its folder's list.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from action_gap.files.paths import is_real_folder, is_regular, names_under

_MEASURES = "overview|return_mean|gap_median|agreement|regret|gap_error|fqe_value"
_EVALUATION_PLOTS = "predicted_against_target|learned_against_true|gap_distribution|phase_plane|gap_maps"


@dataclass(frozen=True)
class Kind:
    """`recognise` gives our entries in a folder that has no list, and none if the folder is not of this kind.

    A kind that `may_be_file` never gets a list, and is not written among other files.
    """

    name: str
    recognise: Callable[[Path], set[str]] = lambda folder: set()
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


def _shards(folder: Path) -> set[str]:
    return {path.name for path in folder.glob(f"part-{'[0-9]' * 10}.parquet") if path.is_file() and is_dataset(path)}


def _run(folder: Path) -> set[str]:
    config, provenance = _json(folder / "config.json"), _json(folder / "provenance.json")
    if not ({"format_version", "kind", "spec"} <= set(config) or {"versions", "dataset_hash"} <= set(provenance)):
        return set()
    kind, held_out = config.get("kind"), config.get("held_out")
    patterns = [
        r"config\.json|provenance\.json|metrics\.csv|checkpoints",
        rf"plots(/(learning|loss)\.png|/(rollouts|[^/]+-[0-9a-f]{{6}})(/({_EVALUATION_PLOTS})\.png)?)?",
        r"tensorboard(/events\.out\.tfevents\.[^/]+)?",
    ]
    patterns += [r"model\.keras"] * (kind not in ("grid", "table"))
    patterns += [r"values\.npz"] * (kind not in ("network", "actor"))
    patterns += [r"held_out\.parquet"] * (isinstance(held_out, dict) and not held_out.get("path"))
    patterns += [r"recorded\.parquet"] * (config.get("finished") is False)
    names = _matching(folder, "|".join(patterns))
    for checkpoint in _matching(folder, r"checkpoints/step-\d+"):
        if is_real_folder(folder / checkpoint) and (inner := _run(folder / checkpoint)):
            names |= {checkpoint, *(f"{checkpoint}/{name}" for name in inner)}
    return names


def _report(folder: Path) -> set[str]:
    page = folder / "report.html"
    if not (is_regular(page) and b"<p>With actiongap " in page.read_bytes()):
        return set()
    return _matching(folder, rf"report\.html|(summary|results)\.csv|({_MEASURES})\.(png|pdf)")


def _minari(folder: Path) -> set[str]:
    is_ours = "actiongap" in _json(folder / "data" / "metadata.json")
    return _matching(folder, r"data(/metadata\.json|/main_data\.hdf5)?") if is_ours else set()


def _saved_model(folder: Path) -> set[str]:
    if "irresolution" not in _json(folder / "assets.extra" / "policy.json"):
        return set()
    variables = r"variables(/variables\.(index|data-\d+-of-\d+))?"
    return _matching(folder, rf"(saved_model|fingerprint)\.pb|assets|assets\.extra(/policy\.json)?|{variables}")


def _matching(folder: Path, pattern: str) -> set[str]:
    return {name for name in names_under(folder) if re.fullmatch(pattern, name)}


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if is_regular(path) else {}
    except (OSError, RecursionError, TypeError, ValueError):
        return {}


FILE = Kind("a file", may_be_file=True)
DATASET = Kind("a dataset", _shards, may_be_file=True)
RUN = Kind("a run folder", _run)
REPORT = Kind("a report", _report)
MINARI = Kind("a Minari export", _minari)
SAVED_MODEL = Kind("a SavedModel", _saved_model)
