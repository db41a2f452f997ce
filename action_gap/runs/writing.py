"""Naming and writing run folders."""

import csv
import itertools
import json
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap import __version__
from action_gap.backends import current_backend
from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.files import Output
from action_gap.policy import Policy
from action_gap.runs import storage
from action_gap.runs.folder import FORMAT_VERSION, RUNS, Record, Run
from action_gap.runs.places import concealed, stand_in
from action_gap.runs.record import WITH_PATHS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LIBRARIES = ("numpy", "scipy", "pyarrow", "gymnasium", "keras")


def folder_name(name: str, number: int = 1) -> str:
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:100] + ("" if number == 1 else f"-{number}")


def claim_folder(name: str, parent: Path = RUNS) -> Path:
    """Make an empty `parent/name`, or `name-2` and so on, so that runs started together never share one."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (path := parent / folder_name(name, number)).mkdir()
                break
    except OSError as error:
        raise DataError(f"Cannot write under {parent}: {error.strerror}. Choose a folder with --out.") from error
    return path


def write_run(
    output: Output,
    policy: Policy,
    record: Record,
    summary: Mapping[str, Any],
    *,
    metrics: Sequence[Mapping[str, Any]] = (),
    figures: Mapping[str, "Figure"] | None = None,
    datasets: Mapping[str, Memory] | None = None,
    pages: Mapping[str, str] | None = None,
) -> Run:
    """Write a whole run folder atomically. `figures` go to plots/NAME.png, `datasets` and `pages` to their names."""
    with output.draft() as folder:
        folder.mkdir()
        config = {
            "format_version": FORMAT_VERSION,
            "kind": storage.write_policy(policy, folder),
            "created": datetime.now(UTC).isoformat(),
            "irresolution": policy.irresolution,
            **vars(record),
            **{name: concealed(getattr(record, name)) for name in WITH_PATHS},
            "objective": record.objective and record.objective.to_json(),
            "reading": record.reading and asdict(record.reading.for_new_rows()),
            "foreign_env": record.foreign_env and concealed(asdict(record.foreign_env)),
            "ranges": record.ranges and asdict(record.ranges),
            "spec": policy.spec.to_json(),
        }
        if (recording := summary.get("record")) and Path(recording).name != recording:
            summary = {**summary, "record": stand_in(recording)}
        provenance = {
            "versions": _versions(),
            "dataset_hash": record.dataset and record.dataset["hash"],
            "device": summary.get("device"),
            "summary": summary,
        }
        for name, document in (("config", config), ("provenance", provenance)):
            (folder / f"{name}.json").write_text(json.dumps(document, indent=2) + "\n")
        write_metrics(folder / "metrics.csv", metrics)
        for name, figure in (figures or {}).items():
            (folder / "plots").mkdir(exist_ok=True)
            figure.savefig(folder / "plots" / f"{name}.png")
        for name, memory in (datasets or {}).items():
            memory.save(folder / name)
        for name, text in (pages or {}).items():
            (folder / name).write_text(text, encoding="utf-8")
    return Run(output.shown)


def write_metrics(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)) or ["step"])
        writer.writeheader()
        writer.writerows(rows)


def _versions() -> dict[str, str]:
    names = (*_LIBRARIES, current_backend())
    loaded = {name: sys.modules[name].__version__ for name in names if name in sys.modules}
    return {"actiongap": __version__, "python": platform.python_version(), **loaded}
