"""Settings that speed the backends up. They hold for the whole process, so only the command line makes them."""

import ctypes
import itertools
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from action_gap.backends import THREAD_VARIABLES

# Multiplications in one forward pass over a batch, below which handing work between threads costs more than it saves.
_SMALL = 10_000_000
# Keras and LightGBM import these if they can, for audio, image galleries and wrappers.
_UNUSED = ("scipy.signal", "matplotlib.pyplot", "sklearn")
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_threads(options: Mapping[str, Any]) -> None:
    """Few threads, unless the flags ask for a large network or batch, or the user has set a number."""
    hidden, batch = options.get("hidden") or (64, 64, 64), options.get("batch_size") or 256
    if not options.get("preset") and batch * sum(a * b for a, b in itertools.pairwise((64, *hidden))) < _SMALL:
        # An agent's networks can run side by side, which only JAX does cheaply enough.
        for name, count in zip(THREAD_VARIABLES, (1, 2 if "agent" in options else 1), strict=True):
            os.environ.setdefault(name, str(count))


@contextmanager
def importing_less() -> Iterator[None]:
    """For work that runs no code of the user's. It saves a third of the time that loading the libraries takes."""
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def keep_freed_memory() -> None:
    """XLA allocates its buffers on every call, and glibc would hand them back to the system after each."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
