"""JAX's own cache of compiled programs on disk, so that a second fit starts quickly.

A file that a full disk or a kill has cut short makes JAX compile that program anew each time, until it is deleted.
"""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import jax

from action_gap.files.paths import cache_folder

# Small, as JAX lists the whole folder for each program that it adds.
_MOST_BYTES = 10_000_000


def keep_programs() -> None:
    """Unless the user has given JAX a cache of their own. A folder that cannot be written only costs time."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with suppress(OSError):
        folder = cache_folder() / "jax"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            # With a limit, JAX also locks the folder, so that no process reads what another is still writing.
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
            # Keras builds a model with dozens of small operations, each of which is a program.
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            # JAX compiles anew whatever it cannot read, such as an entry that a full disk cut short.
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _is_private(folder: Path) -> bool:
    """Its files are machine code, so no other user may be able to put one there."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
