"""JAX's devices, under the names that TensorFlow gives them."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import jax

from action_gap.backends import is_installed
from action_gap.errors import DeviceError, brief
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.with_jax.cache import keep_programs


def present_devices() -> list[str]:
    return list(_devices())


def why_absent(kind: str) -> str:
    """A plugin that is installed and would not start says why only when it is asked for by name."""
    if jax.config.values["jax_platforms"] == "cpu":
        return "JAX_PLATFORMS is cpu"
    if kind == "GPU" and not is_installed("jax_plugins"):
        return "its CUDA plugin is not installed"
    try:
        jax.local_devices(backend="cuda" if kind == "GPU" else "tpu")
    except RuntimeError as error:
        return brief(error) if "failed to initialize" in str(error) else ""
    return ""


def error_on(device: str) -> str | None:
    """From compiling and running a product and a function of CUDA's maths library."""
    try:
        with placed_on(device):
            jax.jit(lambda x: jax.numpy.sin(x @ x))(jax.numpy.ones((8, 8))).block_until_ready()
    except RuntimeError as error:
        return brief(error)
    return None


def placed_on(device: str) -> AbstractContextManager[Any]:
    return jax.default_device(_devices()[device])


def device_holding(tensor: Tensor) -> str:
    return next(name for name, device in _devices().items() if device in tensor.devices())


def is_out_of_memory(error: Exception) -> bool:
    said = str(error).lower()
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and (
        "resource_exhausted" in said or "out of memory" in said
    )


@functools.cache
def _devices() -> dict[str, Any]:
    _configure()
    try:
        by_kind = {"cpu": jax.local_devices(backend="cpu"), jax.default_backend(): jax.local_devices()}
    except RuntimeError as error:
        raise DeviceError(
            f"JAX would not start ({brief(error)}). "
            "JAX_PLATFORMS, if it is set, must include cpu, as in cuda,cpu. With cpu alone, no accelerator is started."
        ) from error
    return {f"/{kind.upper()}:{index}": each for kind, found in by_kind.items() for index, each in enumerate(found)}


def _configure() -> None:
    # A GPU would multiply in TF32 and a TPU in bfloat16, which round at the size of a small action gap or above it.
    if jax.config.values["jax_default_matmul_precision"] is None:
        jax.config.update("jax_default_matmul_precision", "highest")
    # Every result is wanted at once, so handing a call to another thread only adds to its time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    keep_programs()
