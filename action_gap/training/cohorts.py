"""Which fits train as one vectorised program, and running them so."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from action_gap.backends import current_backend, device_kind, is_installed
from action_gap.errors import UsageError
from action_gap.gpus import usable_gpus
from action_gap.options import whole
from action_gap.runs.storage import on_device

T = TypeVar("T")

_VARIABLE = "ACTIONGAP_TOGETHER"
_RULE = whole(1, 1024)
_ON_AN_ACCELERATOR = 64
# Each fit of a cohort holds its own rows, on the host and on the device.
_MOST_GIGABYTES = 4.0


def most_together(device: str, gigabytes: float = 0.0) -> int:
    """How many fits that each need that much memory. On a CPU it is 1, as a process for each core is quicker."""
    asked = os.environ.get(_VARIABLE, "")
    if asked:
        _RULE.check(_VARIABLE, int(asked) if asked.isdecimal() else asked)
    if current_backend() != "jax":
        if asked and int(asked) > 1:
            raise UsageError(f"{_VARIABLE} trains fits as one program, which needs --backend jax.")
        return 1
    most = int(asked) if asked else _ON_AN_ACCELERATOR if accelerators(device) else 1
    return max(int(min(most, _MOST_GIGABYTES / max(gigabytes, 1e-9))), 1)


def accelerators(device: str) -> int:
    """How many that name stands for under JAX, which has no GPU without a plugin."""
    if kind := device_kind(device):
        return int(kind != "CPU")
    return len(usable_gpus()) if is_installed("jax_plugins") else 0


def workers_for(device: str, asked: int | None) -> int | None:
    """One process at a time can hold a TPU."""
    if device_kind(device) != "TPU":
        return asked
    if asked not in (None, 1):
        raise UsageError("A TPU serves one process at a time, so leave out --workers.")
    return 1


def cohorts(jobs: Sequence[T], most: int, workers: int) -> list[list[T]]:
    """As few as keep the workers busy, and of nearly one size."""
    count = min(max(-(-len(jobs) // most), workers), len(jobs))
    return [list(jobs[part * len(jobs) // count : (part + 1) * len(jobs) // count]) for part in range(count)]


def run_cohort(jobs: Sequence[Callable[[], T]], device: str) -> list[T]:
    """Their results, in their order."""
    if len(jobs) == 1:
        return [jobs[0]()]
    with on_device(device):
        from action_gap.nn.runtime.lockstep import in_lockstep

        with closing(in_lockstep(jobs)) as outcomes:
            results = {place: outcome.result() for place, outcome in outcomes}
    return [results[place] for place in range(len(jobs))]
