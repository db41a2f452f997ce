"""Which library computes under Keras. Keras takes one for the whole process, when it is first imported."""

import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from action_gap.errors import DeviceError, UsageError
from action_gap.options import one_of

T = TypeVar("T")
BACKEND = one_of("tensorflow", "jax")
TITLES = {"tensorflow": "TensorFlow", "jax": "JAX"}
# How many threads TensorFlow, and JAX, give to one operation on a CPU.
THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "PJRT_NPROC")
_VARIABLE = "KERAS_BACKEND"
_EXTRAS = {("tensorflow", "GPU"): "gpu", ("jax", "CPU"): "jax", ("jax", "GPU"): "jax-gpu", ("jax", "TPU"): "tpu"}


def choose_backend(name: str | None, device: str = "auto") -> None:
    """For this process and the workers that it starts. With no name, a TPU means JAX, and all else changes nothing."""
    name = None if name is None else BACKEND.check("--backend", name)
    kind = device_kind(device) or "CPU"
    if kind == "TPU" and name == "tensorflow":
        raise UsageError("TensorFlow no longer supports TPUs. Leave out --backend, and a TPU is run by JAX.")
    if kind == "TPU" and not has_tpu_library():
        raise DeviceError(  # before JAX is chosen, so that a program which goes on without a TPU keeps its backend
            f"Device {device} is not available: a TPU is run by JAX, whose libtpu is not installed. "
            f"{accelerator_advice('jax', kind)} Choose auto or /CPU:0 to go on without one."
        )
    if not (name := "jax" if kind == "TPU" else name):
        return
    refuse_unless_installed(name, kind)
    if (loaded := loaded_backend()) not in (None, name):
        asked = f"Device {device} needs JAX" if kind == "TPU" else f"You asked for {name}"
        raise DeviceError(
            f"{asked}, and this process has already loaded Keras with {loaded}. Choose the backend before "
            f"anything imports Keras or TensorFlow, or set {_VARIABLE}={name} before the program starts."
        )
    os.environ[_VARIABLE] = name


def device_kind(device: str) -> str | None:
    """The "CPU", "GPU" or "TPU" in a device's name. None for auto."""
    return next((kind for kind in ("CPU", "GPU", "TPU") if kind in str(device).upper()), None)


def loaded_backend() -> str | None:
    """None until Keras has been imported."""
    config = getattr(sys.modules.get("keras"), "config", None)
    return config and config.backend()


def current_backend() -> str:
    """The one that is loaded, or would be. It is JAX unasked only where TensorFlow is not installed."""
    if chosen := loaded_backend() or os.environ.get(_VARIABLE):
        return chosen
    return "jax" if not is_installed("tensorflow") and is_installed("jax") else "tensorflow"


def settle_backend() -> None:
    """Before Keras is imported, which would otherwise take the backend that its own settings file names."""
    if not BACKEND.accepts(name := current_backend()):
        cause = "Keras was imported with the backend" if loaded_backend() else f"{_VARIABLE} is"
        raise UsageError(
            f"actiongap's networks run on TensorFlow or JAX, and {cause} {name!r}. "
            f"Set {_VARIABLE}=tensorflow or jax for this program, before it imports Keras."
        )
    refuse_unless_installed(name)
    os.environ[_VARIABLE] = name


def under_tensorflow(function: Callable[..., T], *arguments: Any) -> T:
    """Call it here or, if this process is JAX's, in another."""
    refuse_unless_installed("tensorflow")
    if current_backend() != "jax":
        return function(*arguments)
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1, env={_VARIABLE: "tensorflow"}) as pool:
        return pool.submit(function, *arguments).result()


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def has_tpu_library() -> bool:
    return is_installed("libtpu") or bool(os.environ.get("TPU_LIBRARY_PATH"))


def refuse_unless_installed(name: str, kind: str = "CPU") -> None:
    if not is_installed(name):
        line = _install_line(name, kind if sys.platform == "linux" else "CPU")
        raise DeviceError(f"{TITLES[name]} is not installed. Install it with {line}.")


def accelerator_advice(name: str, kind: str) -> str:
    """How to give that backend a "GPU" or a "TPU". Both publish the libraries for those only for Linux."""
    if sys.platform == "linux":
        driver = "NVIDIA's driver, and " if kind == "GPU" else ""
        return f"If this machine has one, it needs {driver}{_install_line(name, kind)}."
    if sys.platform == "win32" and kind == "GPU":
        return f"On Windows, {TITLES[name]} reaches a GPU only from inside WSL 2, so install actiongap there."
    return f"A {kind} needs Linux."


def install_extra(extra: str) -> str:
    """Windows' cmd would pass single quotes on to pip."""
    quote = '"' if sys.platform == "win32" else "'"
    return f"`pip install {quote}actiongap[{extra}]{quote}`"


def _install_line(name: str, kind: str) -> str:
    extra = _EXTRAS.get((name, kind))
    return install_extra(extra) if extra else f"`pip install {name}`"
