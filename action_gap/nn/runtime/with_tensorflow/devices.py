"""TensorFlow's devices."""

import contextlib
import ctypes.util
import functools
import os
import re

import tensorflow as tf

from action_gap.errors import DeviceError, brief
from action_gap.gpus import VISIBLE, probe_gpus, visible_gpus
from action_gap.nn.runtime import Tensor

placed_on = tf.device

_MISSING_LIBRARY = re.compile(r"Could not load dynamic library '(lib(?:cu|nccl|nvidia-ml)[^']*)'")
_GIVING_UP = re.compile(r"failed call to cuInit.*|Ignoring visible gpu device.*|Cannot dlopen some GPU libraries")


def present_devices() -> list[str]:
    _configure()
    try:
        return [_short_name(device.name) for device in tf.config.list_logical_devices()]
    except (tf.errors.OpError, RuntimeError) as error:  # it starts every card, even for work on the CPU
        raise DeviceError(
            f"TensorFlow would not start ({brief(error)}). Set {VISIBLE} to the GPUs that are free, or to -1 for none."
        ) from error


def why_absent(kind: str) -> str:
    """TensorFlow says why only in a log that we silence, and only once. So it is started again, to read that."""
    if kind != "GPU":
        return ""
    if not tf.test.is_built_with_gpu_support():
        return "this build has no CUDA"
    if tf.config.list_physical_devices("GPU"):
        return "tf.config.set_visible_devices hides them"
    if not visible_gpus():
        if VISIBLE in os.environ:
            return f"{VISIBLE}={os.environ[VISIBLE]} hides them"
        if not ctypes.util.find_library("cuda"):
            return "NVIDIA's driver is not installed"
    log = probe_gpus("tensorflow", os.environ.get(VISIBLE)).log
    if missing := _MISSING_LIBRARY.findall(log):
        return f"it cannot load {', '.join(dict.fromkeys(missing))}"
    return "; ".join(dict.fromkeys(said.rstrip(". ") for said in _GIVING_UP.findall(log)))


def error_on(device: str) -> str | None:
    """From compiling and running a product and a function of CUDA's maths library."""
    try:
        with tf.device(device):
            tf.function(lambda x: tf.sin(x @ x), jit_compile=True, autograph=False)(tf.ones((8, 8))).numpy()
    except (tf.errors.OpError, RuntimeError) as error:
        # The cause comes after any traceback, and before the indented names of nodes.
        return [brief(error), *re.findall(r"(?m)^\w.{0,299}", str(error))][-1].rstrip(". ")
    return None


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
