"""Policies store themselves, and a run names only their kind. Files are Keras archives and arrays, never a pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getattr_static
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from action_gap.envs.stored_oracle import StoredOracle
from action_gap.errors import DataError, MissingLibraryError, UnregisteredClassError, UsageError, brief
from action_gap.inference.behaviour import BehaviourModel
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.overlap import Support
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.registry import Registry
from action_gap.spec import Spec

PolicyClass = TypeVar("PolicyClass", bound=type[Policy])

_SUPPORT, _OFFSET = "support.npz", "value_offset.npy"

_BUILT_IN = {
    "table": "action_gap.tabular.table:TablePolicy",
    "grid": "action_gap.envs.grid:GridPolicy",
    "converse-oracle": "action_gap.envs.tasks.converse:ConverseOracle",
    "lqr-oracle": "action_gap.envs.tasks.lqr:LqrOracle",
    "trees": "action_gap.offline.trees.policy:TreesPolicy",
    "effects": "action_gap.offline.effects:EffectsPolicy",
    "network": "action_gap.nn.network_policy:NetworkPolicy",
    "actor": "action_gap.nn.actor_policy:ActorPolicy",
    "actor-critic": "action_gap.offline.critic_policy:CriticPolicy",
    "planner": "action_gap.offline.planner.policy:PlannerPolicy",
    "model": "action_gap.offline.model.policy:ModelPolicy",
    "continuous-model": "action_gap.offline.model.policy:ContinuousModelPolicy",
    "members": "action_gap.ensemble.policy:MembersPolicy",
    "neural-members": "action_gap.ensemble.policy:NeuralMembersPolicy",
    "findings": "action_gap.ensemble.policy:FindingsPolicy",
    "no-members": "action_gap.ensemble.policy:NoMembersPolicy",
}


def _check(kind: str, policy_class: Any) -> None:
    if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
        raise UsageError(f"The policy kind {kind} must be a class derived from action_gap.Policy.")
    if policy_class.kind != kind:
        raise UsageError(f"{policy_class.__name__} must have kind = {kind!r}, the name that it is registered under.")
    if any(getattr_static(policy_class, name) is getattr_static(Policy, name) for name in ("save", "load")):
        raise UsageError(f"{policy_class.__name__} must have save(folder) and load(folder, spec, irresolution).")


POLICY_KINDS: Registry[Any] = Registry("policy kind", "actiongap.policies", _check, _BUILT_IN)


def register_policy(policy_class: PolicyClass) -> PolicyClass:
    """Let runs hold policies of your own class, in this process and its workers. It also works as a decorator.

    A package makes a kind available everywhere with an entry point in the group `actiongap.policies`.

    Args:
        policy_class: A class derived from `Policy`, with a `kind`, `save` and `load` of its own.
    """
    POLICY_KINDS.register(getattr(policy_class, "kind", ""), policy_class)
    return policy_class


def write_policy(policy: Policy, folder: Path) -> str:
    """Write the policy's files, and return the kind that `read_policy` needs."""
    # A subclass that only inherits its kind would come back as its parent, and act differently.
    if policy.kind not in POLICY_KINDS or POLICY_KINDS[policy.kind] is not type(policy):
        raise UsageError(
            f"A {type(policy).__name__} cannot be stored. Give its class a kind, save and load of its own and pass it "
            "to action_gap.register_policy, or use action_gap.learn, which stores nothing."
        )
    policy.save(folder)
    if policy._support is not None:
        np.savez_compressed(folder / _SUPPORT, cuts=policy._support.cuts, **policy._support.model.arrays())
    if policy._offset:
        np.save(folder / _OFFSET, policy._offset)
    return policy.kind


def read_policy(folder: Path, kind: str, spec: Spec, irresolution: int, device: str) -> Policy:
    with on_device(device, is_neural=_class_of(folder, kind).neural):
        try:
            policy = read_part(folder, kind, spec, irresolution)
            starts = [feature.start for feature in spec.features] or 0
            policy.decide(np.full((1, *spec.shape), starts, spec.dtype))
        except (UnregisteredClassError, MissingLibraryError):
            raise
        except Exception as error:  # Keras, h5py and zipfile each have their own
            raise DataError(
                f"{folder} has a missing or damaged model ({brief(error)}). Copy or fit it again."
            ) from error
    return policy


def read_part(folder: Path, kind: str, spec: Spec, irresolution: int) -> Policy:
    """What `write_policy` wrote, unchecked. Call it with the device's scope open."""
    if issubclass(policy_class := _class_of(folder, kind), StoredOracle):
        from action_gap.envs.oracles import read_oracle  # no other policy needs Gymnasium

        policy = read_oracle(folder, spec, irresolution)
    else:
        policy = policy_class.load(folder, spec, irresolution)
    if (folder / _SUPPORT).exists():
        arrays = read_arrays(folder / _SUPPORT)
        support = Support(BehaviourModel.from_arrays(FeatureKinds.of(spec), arrays), arrays["cuts"])
        object.__setattr__(policy, "_support", support)
    if (folder / _OFFSET).exists():
        object.__setattr__(policy, "_offset", float(np.load(folder / _OFFSET, allow_pickle=False)))
    return policy


def _class_of(folder: Path, kind: str) -> Any:
    if kind not in POLICY_KINDS:
        raise UnregisteredClassError(
            f"{folder} holds a policy of the kind {kind[:60]!r}, which is not installed. Install the package that "
            "fitted it, or pass its class to action_gap.register_policy."
        )
    return POLICY_KINDS[kind]


@contextmanager
def on_device(name: str, is_neural: bool = True) -> Iterator[str]:
    """Open the scope of a device that is present, and yield its name. NumPy work starts no backend on "auto"."""
    if not is_neural and name.lower() == "auto":
        yield "/CPU:0"
        return
    with progress_bar("Loading the backend"):
        from action_gap.nn.runtime.devices import device_scope

    with device_scope(name) as device:
        yield device


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
