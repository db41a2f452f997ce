"""What a path means, however it is spelt."""

import os
from collections.abc import Iterator
from pathlib import Path

from action_gap.errors import UsageError

PathLike = str | os.PathLike[str]


def resolved(path: PathLike) -> Path:
    """Absolute, with no link and no `..`. Parts that do not exist yet are taken as they are written."""
    if Path(path).parts[:1] == ("~",) and not Path("~").is_dir():
        raise UsageError(f"No shell has expanded the ~ in {path}. Write the home folder's path in full.")
    return Path(os.path.realpath(path))


def usable(path: PathLike, target: Path) -> Path:
    """The user's own spelling of `target`, unless it leads through a folder that may not be there, as in `gone/..`."""
    parts = Path(path).parts
    return Path(path) if ".." not in parts[parts.count("..") :] else shortest(target)


def shortest(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def relative(path: Path, start: Path) -> str:
    """The way from `start` to `path`, in a form that any system reads. Between Windows drives it is `path` itself."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.as_posix()


def is_same(first: Path, second: Path) -> bool:
    """The file system is asked, as names can differ by a hard link, a mount or the case of a letter."""
    try:
        return first == second or first.samefile(second)
    except OSError:
        return False


def is_within(path: Path, folder: Path) -> bool:
    """Whether a resolved path is `folder`, or lies anywhere under it."""
    return any(is_same(place, folder) for place in (path, *path.parents))


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def names_under(folder: Path) -> Iterator[str]:
    """Every entry, as a relative name, with each folder ahead of what it holds. Links are not followed."""
    for entry in sorted(folder.iterdir()):
        yield entry.name
        if is_real_folder(entry):
            yield from (f"{entry.name}/{name}" for name in names_under(entry))


def cache_folder() -> Path:
    """For what can be made again: oracles' solutions, and compiled programs."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "actiongap")
    return Path(os.environ.get("ACTIONGAP_CACHE") or default).expanduser()
