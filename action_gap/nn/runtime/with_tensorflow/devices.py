"""TensorFlow's devices."""

import contextlib
import functools

import tensorflow as tf

from action_gap.nn.runtime import Tensor

placed_on = tf.device


def present_devices() -> list[str]:
    _configure()
    return [_short_name(device.name) for device in tf.config.list_logical_devices()]


def why_absent(kind: str) -> str:
    return " (this build has no CUDA)" if kind == "GPU" and not tf.test.is_built_with_gpu_support() else ""


def device_holding(tensor: Tensor) -> str:
    return _short_name(tensor.device)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError)


def _short_name(full_name: str) -> str:
    spec = tf.DeviceSpec.from_string(full_name)
    return f"/{spec.device_type}:{spec.device_index}"


@functools.cache
def _configure() -> None:
    # TF32 rounds at about the size of a small action gap.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # the caller has already set the GPU up
            tf.config.experimental.set_memory_growth(gpu, True)
