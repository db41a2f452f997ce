"""Choosing a device. TensorFlow would run an absent one's work on the CPU without a word, so we check first."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from action_gap.errors import DeviceError, UsageError, brief

_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|tpu)(?::(\d{1,6}))?", re.IGNORECASE)


def list_devices() -> list[str]:
    """The devices that TensorFlow can use, such as "/CPU:0". A TPU shows only once it has been asked for."""
    _configure()
    return [short_name(device.name) for device in tf.config.list_logical_devices()]


def resolve_device(name: str = "auto") -> str:
    """A present device's short name. "auto" is the first GPU if there is one, and else the CPU."""
    if name.lower() == "auto":
        return "/GPU:0" if "/GPU:0" in list_devices() else "/CPU:0"
    match = _NAME.fullmatch(name)
    if not match:
        raise UsageError(f"--device must be auto, or look like /CPU:0, /GPU:0 or /TPU:0, not {name!r}.")
    device, cause = f"/{match[1].upper()}:{int(match[2] or 0)}", ""
    if device.startswith("/TPU"):
        try:
            _start_tpu()
        except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
            cause = f" (no TPU would start: {brief(error)}; it needs the tensorflow-tpu package)"
    present = list_devices()
    if cause or device not in present:
        raise DeviceError(f"Device {device} is not available{cause}. Choose auto or one of: {', '.join(present)}.")
    return device


@contextlib.contextmanager
def device_scope(name: str) -> Iterator[str]:
    """Variables made and work done inside go to the named device, whose short name is yielded.

    Layers made inside compute in float32, whatever Keras's own settings are. Less would round small gaps away.
    """
    device = resolve_device(name)
    with tf.device(device), _in_float32():
        yield device


def device_of(holder: Any) -> str:
    """The short name of the device that holds a Keras variable, or the variables of a model or an optimizer."""
    variable = (
        holder if isinstance(holder, keras.Variable) else (getattr(holder, "weights", None) or holder.variables)[0]
    )
    return short_name(variable.value.device)


def move_variables(variables: Sequence[Any], device: str) -> None:
    """Put Keras variables that no compiled function has used yet on `device`."""
    for variable in variables:
        if device_of(variable) != device:
            with tf.device(device):  # Keras has no public way to give a variable other storage
                variable._value = tf.Variable(variable.numpy(), trainable=variable.trainable, name=variable.name)


def short_name(full_name: str) -> str:
    spec = tf.DeviceSpec.from_string(full_name)
    return f"/{spec.device_type}:{spec.device_index}"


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


@functools.cache
def _configure() -> None:
    # TF32 rounds at about the size of a small action gap.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # the caller has already set the GPU up
            tf.config.experimental.set_memory_growth(gpu, True)


@functools.cache
def _start_tpu() -> None:
    """Once only, since starting again clears the TPU's memory. Any name but "local" goes to the network."""
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
    tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
