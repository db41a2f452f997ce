"""Each kind of policy as files: Keras archives, read in safe mode, and plain arrays. Never a pickle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.envs.tasks import Task
from action_gap.errors import DataError, brief
from action_gap.policy import Policy
from action_gap.spec import Spec
from action_gap.tabular.grid import GridPolicy
from action_gap.tabular.oracles import OracleProblem
from action_gap.tabular.table import TablePolicy

_MODEL, _ARRAYS = "model.keras", "values.npz"


def write_policy(policy: Any, folder: Path) -> str:
    """Write the policy's files, and return the kind that `read_policy` needs."""
    if isinstance(policy, GridPolicy):
        np.savez(folder / _ARRAYS, values=policy.values, finer=policy.finer)
        return "grid"
    if isinstance(policy, TablePolicy):
        np.savez(folder / _ARRAYS, states=policy.states, values=policy.values)
        return "table"
    if hasattr(policy, "write"):
        policy.write(folder)
        return "actor"
    policy.model.save(folder / _MODEL)
    if hasattr(policy, "plan"):
        np.savez(folder / _ARRAYS, **policy.plan._asdict())
        return "planner"
    return "network"


def read_policy(
    folder: Path, kind: str, spec: Spec, irresolution: int, config: Mapping[str, Any], device: str
) -> Policy:
    with on_device(device, needs_tensorflow=kind not in ("grid", "table")):
        try:
            policy = _read(folder, kind, spec, irresolution, config)
            policy.decide(np.array([[feature.start for feature in spec.features]], np.float32))
        except Exception as error:  # Keras, h5py and zipfile each have their own
            raise DataError(
                f"{folder} has a missing or damaged model ({brief(error)}). Copy or fit it again."
            ) from error
    return policy


@contextmanager
def on_device(name: str, needs_tensorflow: bool = True) -> Iterator[str]:
    """Open the scope of a device that is present, and yield its name. NumPy work starts no TensorFlow on "auto"."""
    if not needs_tensorflow and name.lower() == "auto":
        yield "/CPU:0"
        return
    from action_gap.nn.devices import device_scope

    with device_scope(name) as device:
        yield device


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _read(folder: Path, kind: str, spec: Spec, irresolution: int, config: Mapping[str, Any]) -> Policy:
    if kind == "table":
        return TablePolicy(spec, irresolution=irresolution, **read_arrays(folder / _ARRAYS))
    if kind == "grid":
        task = Task.recorded(config["environment"], config["env_kwargs"])
        if task is None:
            raise DataError("its environment is not registered")
        return OracleProblem(task, spec, config["gamma"], irresolution).policy(read_arrays(folder / _ARRAYS))
    if kind == "actor":
        from action_gap.nn.actor_policy import ActorPolicy

        return ActorPolicy.read(folder, spec, irresolution)

    import keras

    import action_gap.offline.constraint  # noqa: F401 (registers the model that bcq saves)
    from action_gap.nn.value_policy import NetworkPolicy
    from action_gap.offline.planner.policy import Plan, PlannerPolicy

    # An absolute path, since Keras would fetch one that looks like an address.
    model = keras.saving.load_model((folder / _MODEL).resolve(), compile=False, safe_mode=True)
    if kind == "planner":
        arrays: dict[str, Any] = read_arrays(folder / _ARRAYS)
        return PlannerPolicy(spec, irresolution, model, Plan(**arrays))
    if model.spec != spec:
        raise DataError("it was fitted to other features or actions than config.json names")
    return NetworkPolicy(model, irresolution)
