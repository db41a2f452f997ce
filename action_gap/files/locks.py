"""Keeping two processes from writing the same output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from action_gap.errors import DataError, brief
from action_gap.files.paths import PathLike


@contextmanager
def exclusive(lock: Path, what: PathLike) -> Iterator[None]:
    """Hold a lock that the system frees however the process ends. Windows cannot delete `lock` while it is held."""
    from filelock import FileLock, Timeout

    held = FileLock(lock, blocking=False)
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except Timeout:
        raise DataError(f"Another process is writing {what}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise DataError(f"Cannot write {what}: {error.strerror or brief(error)}.") from error
    try:
        yield
    finally:
        held.release()
