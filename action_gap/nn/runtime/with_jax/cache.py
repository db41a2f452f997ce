"""Compiled programs on disk, so that a second fit starts quickly."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import jax

from action_gap.files.paths import cache_folder

_MOST_BYTES, _MOST_FILES = 500e6, 5000


def keep_programs() -> None:
    """Unless the user has given JAX a cache of their own. A folder that cannot be written only costs time."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with suppress(OSError):
        folder = cache_folder() / "programs"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        _trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Keras builds a model with dozens of small operations, each of which is a program.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # JAX then compiles


def _is_private(folder: Path) -> bool:
    """Its files are machine code, so no other user may be able to put one there."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _trim(folder: Path) -> None:
    """The oldest go. JAX's own limit would read the whole folder for every program that it adds."""
    files = sorted(((path.stat(), path) for path in folder.glob("*-cache")), key=lambda pair: -pair[0].st_mtime)
    total = 0
    for count, (status, path) in enumerate(files, 1):
        total += status.st_size
        if total > _MOST_BYTES or count > _MOST_FILES or not status.st_size:  # a full disk leaves empty ones
            path.unlink(missing_ok=True)
