"""Which files in a folder are ours.

Each folder that we write holds a list: its kind, and then every name that we put there, as one JSON string a line.
So a policy class may write whatever files it likes, and a user's file is never taken for ours by its name.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from action_gap.files.kinds import DATASET, Kind, shards_in
from action_gap.files.paths import is_real_folder, is_regular, names_under

LIST = ".actiongap-files"
# The draft of a process that was killed, and all that is in it.
_SCRATCH = re.compile(r"(^|/)\.partial-[0-9a-f]{8}-\d+-")


def write_list(folder: Path, kind: Kind, names: Iterable[str]) -> None:
    (folder / LIST).write_text(_lines([kind.name, *sorted(names)]), encoding="ascii")


def add_to_list(folder: Path, kind: Kind, names: Iterable[str]) -> None:
    """Record what we put into a folder after it was written. Lines are appended, so processes need no lock.

    A folder without a list gets none, which would disown the rest of its files.
    """
    known = claimed(folder, kind)
    new = {part for name in names for part in (name, *map(str, PurePosixPath(name).parents[:-1]))} - known
    if known and new:
        with (folder / LIST).open("a", encoding="ascii") as file:
            file.write(_lines(sorted(new)))


def claimed(folder: Path, kind: Kind) -> set[str]:
    """The names that we wrote in a folder, whatever has since become of them. None if it is not of that kind."""
    lines = []
    for line in (folder / LIST).read_bytes().splitlines() if is_regular(folder / LIST) else ():
        with suppress(ValueError):  # a line that a full disk cut short
            lines.append(str(json.loads(line)))
    if not lines:
        return shards_in(folder) if kind is DATASET else set()
    return {LIST, *lines[1:]} if lines[0] == kind.name else set()


def own_entries(folder: Path, kind: Kind) -> list[str]:
    """Our regular files and subfolders that are there now, each subfolder ahead of what it holds."""
    if not (names := claimed(folder, kind)):
        return []
    present = list(names_under(folder))
    for name in present:  # a run's checkpoint keeps its own list
        if name in names and is_real_folder(folder / name) and (folder / name / LIST).exists():
            names |= {f"{name}/{inner}" for inner in claimed(folder / name, kind)}
    ours = (name for name in present if name in names or name == LIST or _SCRATCH.search(name))
    return [name for name in ours if is_regular(folder / name) or is_real_folder(folder / name)]


def scratch_entries(folder: Path) -> list[str]:
    return [name for name in names_under(folder) if _SCRATCH.search(name)] if folder.is_dir() else []


def other_entries(folder: Path, ours: Iterable[str]) -> list[str]:
    """What else is there. A subfolder of someone else's stands for all that it holds."""
    known = {".", *ours}
    return [name for name in names_under(folder) if name not in known and str(PurePosixPath(name).parent) in known]


def remove_own(folder: Path, ours: list[str]) -> None:
    """Delete these entries. A subfolder, and the folder itself, goes only if that leaves it empty."""
    for path in [*(folder / name for name in reversed(ours)), folder]:
        with suppress(OSError):
            path.rmdir() if is_real_folder(path) else path.unlink()


def _lines(names: Iterable[str]) -> str:
    return "".join(json.dumps(name) + "\n" for name in names)
