"""Reading a dataset in a policy's terms: its features, its actions and its irresolution."""

import warnings
from dataclasses import replace

import numpy as np

from action_gap.data.conforming import matching_features
from action_gap.data.dataset import Dataset
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.reading import Reading
from action_gap.data.stages import with_stage_for
from action_gap.errors import ActionGapWarning, DataError
from action_gap.spec import DiscreteActions, Spec


def aligned(memory: Memory, spec: Spec, environment: str | None, binned: bool) -> Memory:
    """`memory` with the features and actions of `spec`. Continuous actions are binned only if the policy's were."""
    refuse_other_environment(memory.metadata, environment)
    if binned and isinstance(spec.actions, DiscreteActions) and not memory.spec.discrete:
        memory = memory.discretize(spec.actions)
    return with_stage_for(memory, spec).conform(spec)


def with_deepest_stacks(memory: Memory, *specs: Spec | None) -> Memory:
    """`memory` with stacks from which each of the `specs` can cut its own, even after rows have been picked out."""
    depths = {spec.picture.frames: spec for spec in specs if spec and spec.picture and spec.picture.frames > 1}
    return memory.conform(replace(depths[max(depths)], actions=memory.spec.actions)) if depths else memory


def refuse_other_environment(metadata: Metadata, environment: str | None) -> None:
    logged_in = metadata.environment
    if environment and logged_in and environment != logged_in:
        raise DataError(
            f"The model and the dataset do not match: the model is for {environment}, and the dataset is from "
            f"{logged_in}."
        )


def refuse_other_import(spec: Spec, reading: Reading | None, time_unit: str | None, data: Memory | Dataset) -> None:
    """For a model with that spec, whose own rows were read so. Only a table of the same columns may lack features."""
    if data.metadata.time_unit != time_unit:
        raise DataError(
            f"The model and the dataset do not match: their time units are {time_unit or 'none'} and "
            f"{data.metadata.time_unit or 'none'}. Import the table --like the model's dataset."
        )
    if not Reading.common([reading, data.metadata.reading]):
        matching_features(spec.without_stage(), data.spec.without_stage())
    first, theirs = (each and each.first_step for each in (reading, data.metadata.reading))
    if spec.stages and not spec.stages.column and None not in (first, theirs) and first != theirs:
        raise DataError(
            f"The model counts stages from an episode's first row, at step {first:g}, and the dataset's episodes begin "
            f"at {theirs:g}. Import whole episodes, whose steps are numbered in the same way."
        )


def refuse_without_masks(needs_masks: bool, memory: Memory) -> None:
    if needs_masks and memory.allowed is None:
        raise DataError(
            "The model learned where some actions are forbidden, and the dataset does not say which each row allows, "
            "so a forbidden one could come out best. Import the table with --allowed, or give the dataset masks."
        )


def refuse_finer(irresolution: int, metadata: Metadata) -> None:
    if irresolution % metadata.irresolution:
        raise DataError(
            f"Irresolution {irresolution} is not a multiple of the dataset's, {metadata.irresolution}. "
            "Use the original dataset."
        )


def window_starts(memory: Memory, irresolution: int) -> np.ndarray:
    """The rows [N] at which a policy of that irresolution would decide."""
    refuse_finer(irresolution, memory.metadata)
    return memory.steps % (irresolution // memory.irresolution) == 0


def held_windows(memory: Memory, irresolution: int, gamma: float, mixed: str) -> Memory | None:
    """The windows with a target at that irresolution. Those that mix actions have none, unless `mixed` is first."""
    if irresolution == memory.irresolution:
        return memory
    memory.metadata.refuse_other_gamma(gamma)
    with warnings.catch_warnings(action="ignore", category=ActionGapWarning):
        try:
            return memory.downsample(irresolution, gamma=gamma, mixed="first" if mixed == "first" else "drop")
        except DataError:  # every window is mixed
            return None


def decision_windows(memory: Memory, irresolution: int, gamma: float, mixed: str) -> Memory | None:
    """The same, but None if the logs do not hold their actions that long and `mixed` does not say what to do then.

    Windows that hold an action only by chance are no fair sample of what holding it leads to.
    """
    exact = None if irresolution == memory.irresolution else memory.exact_irresolutions()
    is_known = exact is None or irresolution in exact or mixed != "error"
    return held_windows(memory, irresolution, gamma, mixed) if is_known else None
