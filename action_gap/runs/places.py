"""Paths as a run stores them: with no folder's name, since those tell of the user and their work."""

import hashlib
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from action_gap.errors import DataError
from action_gap.files import Output
from action_gap.files.paths import cache_folder, relative

_STAND_IN = re.compile(r"<private path ([0-9a-f]{16})>")
# One byte of a hash picks a folder out from among its neighbours, and is too little to guess its name from.
_MARK = re.compile(r"<[0-9a-f]{2}>")


def stand_in(path: str) -> str:
    """Text that only this user's cache can turn back into `path`."""
    folder = cache_folder() / "paths"
    if not (salt := _recalled(folder / "salt")):
        _remember(folder / "salt", salt := secrets.token_hex(16))
    key = hashlib.sha256(os.fsencode(salt + path)).hexdigest()[:16]
    _remember(folder / key, path)
    return f"<private path {key}>"


def concealed(document: Any) -> Any:
    """JSON values, with a stand-in for each path that leads out of the working folder."""
    return _each_text(document, lambda text: stand_in(text) if _leads_out(text) else text)


def revealed(document: Any) -> Any:
    """The reverse, for the stand-ins that were made here."""

    def path_of(text: str) -> str:
        found = _STAND_IN.fullmatch(text)
        return (found and _recalled(cache_folder() / "paths" / found[1])) or text

    return _each_text(document, path_of)


def way_to(path: Path, start: Path) -> str:
    """The relative path, with a mark in place of each folder's name."""
    *folders, name = PurePosixPath(relative(path, start)).parts
    return "/".join([*(folder if folder == ".." else _mark(folder) for folder in folders), name])


def ends_of(way: str, start: Path) -> list[Path]:
    """Where a relative path leads. One with marks may lead to several places, or to none."""
    places = [start]
    for part in PurePosixPath(way).parts:
        if _MARK.fullmatch(part):
            places = [entry for place in places for entry in _entries(place) if _mark(entry.name) == part]
        else:
            places = [place / part for place in places]
    return [place.resolve() for place in places]


def _mark(name: str) -> str:
    return f"<{hashlib.sha256(os.fsencode(name)).hexdigest()[:2]}>"


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _leads_out(text: str) -> bool:
    """Through named folders. Other text may start with a slash too, as the name of a device or a web page does."""
    *folders, _ = Path(text).parts or ("",)
    if folders[:1] == [".."]:
        return not all(folder == ".." or _MARK.fullmatch(folder) for folder in folders)
    return Path(text).is_absolute() and bool(folders) and os.path.isdir(Path(*Path(text).parts[:2]))  # noqa: PTH112 (any text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(each, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _remember(file: Path, text: str) -> None:
    """Without a cache, a dataset can still be found by its way from the run."""
    if _recalled(file) != text:
        with suppress(DataError), Output(file, force=True).draft() as draft:
            draft.write_bytes(os.fsencode(text))


def _recalled(file: Path) -> str | None:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return None
