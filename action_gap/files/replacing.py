"""Putting a finished draft in an older output's place, so that the older one survives any failure."""

import os
import platform
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from action_gap.files.ownership import remove_own
from action_gap.files.paths import is_real_folder


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A private folder on the target's file system, where alone a rename is atomic. Parquet readers skip dot names."""
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_scratch_prefix(target), dir=target.parent) as scratch:
            yield Path(scratch)
    finally:
        for folder in new_folders:  # they are empty only if the write failed
            with suppress(OSError):
                folder.rmdir()


def flush(draft: Path) -> None:
    for file in [draft, *draft.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def move_into_place(draft: Path, target: Path, ours: list[str]) -> Path | None:
    """`ours` are the entries of `target` that may go, and the rest move into the new folder.

    Returns the folder that is left holding any that could not.
    """
    for name in (".", *ours):
        _keep_permissions(target / name, draft / name)
    if not (target.exists() and (draft.is_dir() or target.is_dir())):
        draft.replace(target)
        return None
    # No rename replaces a folder that has contents, or swaps a file for a folder. The older output steps
    # aside, outside the scratch folder, and is taken apart only once the new one stands.
    older = target.with_name(f".older{draft.parents[1].name}")
    try:
        target.replace(older)
        draft.replace(target)
    finally:
        if not target.exists():
            older.replace(target)
        elif older.exists():
            remove_own(older, ours)
            if older.is_dir() and target.is_dir():
                _carry_over(older, target)
    return older if older.exists() else None


def _carry_over(older: Path, newer: Path) -> None:
    with suppress(OSError):
        for entry in list(older.iterdir()):
            if not os.path.lexists(place := newer / entry.name):
                entry.rename(place)
            elif is_real_folder(entry) and is_real_folder(place):
                _carry_over(entry, place)
        older.rmdir()


def _keep_permissions(older: Path, newer: Path) -> None:
    if not (older.exists() and newer.exists()):
        return
    status = older.stat()
    mode = status.st_mode & 0o7777
    if older.is_dir() != newer.is_dir():  # a dataset that changes form: whoever may read a folder may also enter it
        mode = mode | (mode & 0o444) >> 2 | 0o700 if newer.is_dir() else mode & 0o666
    if sys.platform != "win32":
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only a member may give a file to a group, and only root to a user
                os.chown(newer, *owner)
    with suppress(OSError):  # some file systems have no permissions
        newer.chmod(mode)


def _scratch_prefix(target: Path) -> str:
    """It names this machine and process, so that the next write can clear away what a killed one left."""
    stem = f".partial-{zlib.crc32(os.fsencode(platform.node() + target.name)):08x}-"
    for leftover in target.parent.glob(f"{stem}*"):
        import psutil

        process = leftover.name.removeprefix(stem).partition("-")[0]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(leftover, ignore_errors=True)
    return f"{stem}{os.getpid()}-"
