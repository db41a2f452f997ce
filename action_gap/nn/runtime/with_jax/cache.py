"""Compiled programs on disk, so that a second fit starts quickly.

JAX writes an entry in place, and never replaces one. So each process gives it a folder of its own, which starts with
hard links to the shared entries. A new entry is linked back only once it is whole, with its size in its name.
"""

import atexit
import os
import shutil
import uuid
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import jax
import pyarrow as pa
from filelock import FileLock

from action_gap.files.paths import cache_folder

_MOST_BYTES, _MOST_FILES = 500e6, 2000
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"


class Programs:
    """This process's `own` folder inside the `shared` one. A lock beside it shows that it is in use."""

    def __init__(self, shared: Path) -> None:
        self._shared, self.own = shared, shared / f"process-{uuid.uuid4().hex}"
        _remove_abandoned(shared)
        self._lock = FileLock(self.own.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()
        self.own.mkdir()
        for entry in _trimmed(shared):
            with suppress(OSError):  # another process has just removed it, or two have stored the same program
                os.link(entry, self.own / entry.name.partition("-")[2])
        self._shared_already = set(self.own.iterdir())

    def share(self) -> None:
        with suppress(OSError):
            for entry in set(self.own.iterdir()) - self._shared_already:
                if _is_whole(content := entry.read_bytes()):
                    self._shared_already.add(entry)
                    with suppress(FileExistsError):
                        os.link(entry, self._shared / f"{len(content)}-{entry.name}")

    def close(self) -> None:
        self.share()
        self._lock.release()
        _remove_abandoned(self._shared)


_programs: Programs | None = None


def keep_programs() -> None:
    """Unless the user has given JAX a cache of their own. A folder that cannot be written only costs time."""
    global _programs
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    with suppress(OSError):
        folder = cache_folder() / "programs"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        _programs = Programs(folder)
        atexit.register(_programs.close)
        jax.config.update("jax_compilation_cache_dir", str(_programs.own))
        # XLA's own caches would put the folder's name into every program's key.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        # Keras builds a model with dozens of small operations, each of which is a program.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # JAX then compiles


def share_programs() -> None:
    if _programs:
        _programs.share()


def _is_private(folder: Path) -> bool:
    """Its files are machine code, so no other user may be able to put one there."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _is_whole(content: bytes) -> bool:
    """A full disk or Ctrl-C cuts an entry short. JAX compresses it with Zstandard if it can, and else with zlib."""
    try:
        if content.startswith(_ZSTANDARD_MAGIC):
            return bool(pa.input_stream(pa.py_buffer(content), compression="zstd").read())
        return bool(zlib.decompress(content))
    except (OSError, zlib.error):
        return False


def _remove_abandoned(shared: Path) -> None:
    for lock in shared.glob("process-*.lock"):
        with suppress(OSError):  # as FileLock's Timeout is
            with FileLock(lock, blocking=False):
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            lock.unlink(missing_ok=True)


def _trimmed(shared: Path) -> list[Path]:
    """The entries that stay. The oldest go, and so does any that has lost its size, as in a power cut."""
    found, kept, total = [], list[Path](), 0
    for entry in shared.glob("*-cache"):
        with suppress(FileNotFoundError):
            found.append((entry.stat(), entry))
    for status, entry in sorted(found, key=lambda pair: -pair[0].st_mtime):
        is_sound = entry.name.startswith(f"{status.st_size}-")
        if is_sound and total + status.st_size <= _MOST_BYTES and len(kept) < _MOST_FILES:
            kept.append(entry)
            total += status.st_size
        else:
            entry.unlink(missing_ok=True)
    return kept
