"""Which accelerators a process may use. No backend is started here, since it would take memory on every GPU."""

import functools
import itertools
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from action_gap.backends import TITLES, current_backend, device_kind, has_tpu_library
from action_gap.errors import DeviceError

VISIBLE = "CUDA_VISIBLE_DEVICES"
_ONLY_CPU = {"JAX_PLATFORMS": "cpu"}
_LISTING_SECONDS, _PROBE_SECONDS = 30, 300


class GpuProbe(NamedTuple):
    """How many GPUs the backend could compute on, or None if it would not start, and what it logged."""

    working: int | None
    log: str


def visible_gpus() -> list[str]:
    """As a worker's CUDA_VISIBLE_DEVICES would name each: the inherited ones, or else all of this machine's."""
    if (inherited := _inherited()) is not None:
        return inherited
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_LISTING_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):  # no driver
        return []
    return [str(index) for index in range(sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines()))]


def usable_gpus(cards: Sequence[str] | None = None) -> list[str]:
    """Those of `cards`, or of the visible ones, that work. The backend may lack its libraries, or find one too old."""
    cards, backend = visible_gpus() if cards is None else cards, current_backend()
    distinct = list(dict.fromkeys(cards))
    if not cards or (working := probe_gpus(backend, ",".join(distinct)).working) == 0:
        return []
    return [card for card in cards if working == len(distinct) or probe_gpus(backend, card).working]


@functools.cache
def probe_gpus(backend: str, visible: str | None) -> GpuProbe:
    """Start the backend in a process of its own, which sees those cards and gives their memory back."""
    settings = {"KERAS_BACKEND": backend, "PYTHONPATH": os.pathsep.join(sys.path)}
    settings |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}  # which names each missing library
    settings |= {} if visible is None else {VISIBLE: visible}
    command = [sys.executable, "-P", "-m", "action_gap.nn.runtime.count_gpus"]
    try:
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=_PROBE_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        return GpuProbe(None, str(error))
    counts = [line for line in done.stdout.splitlines() if line.isdigit()]
    return GpuProbe(int(counts[-1]) if counts else None, done.stderr.decode(errors="replace"))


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


def refuse_unusable(indices: Sequence[int]) -> None:
    """A worker on such a card would fail at once, and so take every other worker's jobs."""
    usable = usable_gpus(cards := chosen_gpus(indices))
    if unusable := [index for index, card in zip(indices, cards, strict=True) if card not in usable]:
        raise DeviceError(
            f"{TITLES[current_backend()]} cannot use GPU {unusable[0]}. Leave it out of --gpus. "
            f"`actiongap devices --backend {current_backend()}` shows what it can use."
        )


def off_the_tpu(device: str) -> dict[str, str]:
    """Settings for a process that works only on `device`. JAX would start a TPU unasked, which one process can hold."""
    kind = device_kind(device)
    is_on_cpu = has_tpu_library() and (kind == "CPU" or (kind is None and not visible_gpus()))
    return _ONLY_CPU if is_on_cpu else {}


def off_the_gpus() -> dict[str, str]:
    """Settings for a worker on the CPU. A backend would take memory on every card, and fail on one that is full."""
    return _ONLY_CPU if current_backend() == "jax" else {VISIBLE: "-1"}  # to Windows, an empty value is none


def _inherited() -> list[str] | None:
    if VISIBLE not in os.environ:
        return None
    # CUDA stops reading at the first entry that names no device, such as -1.
    entries = (entry.strip() for entry in os.environ[VISIBLE].split(","))
    return list(itertools.takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries))
