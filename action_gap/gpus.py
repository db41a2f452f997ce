"""Which GPUs this process may use. They are counted without a backend, which would take memory on each."""

import itertools
import os
import subprocess
from collections.abc import Sequence

from action_gap.errors import DeviceError

VISIBLE = "CUDA_VISIBLE_DEVICES"
_LISTING_SECONDS = 30


def available_gpus() -> list[str]:
    """As a worker's CUDA_VISIBLE_DEVICES would name each: the inherited ones, or else all of this machine's."""
    if (inherited := _inherited()) is not None:
        return inherited
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_LISTING_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):  # no driver
        return []
    return [str(index) for index in range(sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines()))]


def chosen_gpus(indices: Sequence[int]) -> list[str]:
    """Indices count the GPUs that this process can see, so a scheduler such as Slurm keeps it to its own cards."""
    if (inherited := _inherited()) is None:
        return [str(index) for index in indices]
    if beyond := [index for index in indices if not 0 <= index < len(inherited)]:
        way_out = f"Choose from 0 to {len(inherited) - 1}" if inherited else "Leave out --gpus"
        raise DeviceError(
            f"There is no GPU {beyond[0]}: --gpus counts from 0 within {VISIBLE}={os.environ[VISIBLE]}. {way_out}."
        )
    return [inherited[index] for index in indices]


def _inherited() -> list[str] | None:
    if VISIBLE not in os.environ:
        return None
    # CUDA stops reading at the first entry that names no device, such as -1.
    entries = (entry.strip() for entry in os.environ[VISIBLE].split(","))
    return list(itertools.takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries))
