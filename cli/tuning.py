"""Settings that speed the backends up. They hold for the whole process, so only the command line makes them."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

from action_gap.backends import THREAD_VARIABLES

# Multiplications in one forward pass over a batch, below which handing work between threads costs more than it saves.
_SMALL = 10_000_000


def choose_threads(options: Mapping[str, Any]) -> None:
    """Few threads, unless the flags ask for a large network or batch, or the user has set a number."""
    hidden, batch = options.get("hidden") or (64, 64, 64), options.get("batch_size") or 256
    if not options.get("preset") and batch * sum(a * b for a, b in itertools.pairwise((64, *hidden))) < _SMALL:
        # An agent's networks can run side by side, which only JAX does cheaply enough.
        for name, count in zip(THREAD_VARIABLES, (1, 2 if "agent" in options else 1), strict=True):
            os.environ.setdefault(name, str(count))
