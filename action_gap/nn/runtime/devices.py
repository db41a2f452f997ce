"""Choosing a device. A backend would run an absent one's work on the CPU without a word, so we check first."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import keras

from action_gap.backends import TITLES, accelerator_advice
from action_gap.errors import DeviceError, UsageError, warn
from action_gap.nn.runtime.active import NAME, backend
from action_gap.nn.runtime.failures import explaining_failures

_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|tpu)(?::(\d{1,6}))?", re.IGNORECASE)


def present_devices() -> list[str]:
    """Short names, such as "/CPU:0"."""
    return backend.present_devices()


def resolve_device(name: str = "auto") -> str:
    """A present device's short name. "auto" is the first GPU that works, and else the CPU."""
    if name.lower() == "auto":
        return next(working_gpus(), "/CPU:0")
    match = _NAME.fullmatch(name)
    if not match:
        raise UsageError(f"--device must be auto, or look like /CPU:0, /GPU:0 or /TPU:0, not {name!r}.")
    kind, present = match[1].upper(), present_devices()
    if (device := f"/{kind}:{int(match[2] or 0)}") in present:
        if kind == "GPU" and (fault := _fault(device)):
            raise DeviceError(f"{fault} Choose auto or another device.")
        return device
    choices = f"Choose auto or one of: {', '.join(present)}."
    if kind == "CPU" or f"/{kind}:0" in present:
        raise DeviceError(f"Device {device} is not available. {choices}")
    raise DeviceError(f"Device {device} is not available: {explain_absence(kind)} {choices}")


def working_gpus() -> Iterator[str]:
    """A backend also lists a card that is full, or that it cannot compile for."""
    for device in present_devices():
        if device.startswith("/GPU"):
            if fault := _fault(device):
                warn(f"{fault} It is left unused.")
            else:
                yield device


def explain_absence(kind: str) -> str:
    """Why the backend finds no "GPU" or "TPU", and what to do."""
    reason = backend.why_absent(kind)
    advice = accelerator_advice("jax" if kind == "TPU" else NAME, kind)
    return f"{TITLES[NAME]} finds no {kind}{reason and f' ({reason})'}. {advice}"


@functools.cache
def _fault(device: str) -> str | None:
    error = backend.error_on(device)
    return error and f"{TITLES[NAME]} finds {device}, but cannot compute on it ({error})."


@contextlib.contextmanager
def device_scope(name: str) -> Iterator[str]:
    """Variables made and work done inside go to the named device, whose short name is yielded.

    Layers made inside compute in float32, whatever Keras's own settings are. Less would round small gaps away.
    """
    device = resolve_device(name)
    with backend.placed_on(device), _in_float32(), explaining_failures(device):
        yield device


def device_of(holder: Any) -> str:
    """The short name of the device that holds a Keras variable, or the variables of a model or an optimizer."""
    variable = (
        holder if isinstance(holder, keras.Variable) else (getattr(holder, "weights", None) or holder.variables)[0]
    )
    return backend.device_holding(variable.value)


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
