"""Whether a policy can act in an environment."""

import numpy as np

from action_gap.envs.tasks import Task
from action_gap.errors import DataError, warn
from action_gap.spec import ContinuousActions, DiscreteActions, Spec, feature_order, listing


def check_fit(spec: Spec, task: Task) -> np.ndarray:
    """Refuse a policy's `spec` unless it suits `task`. Returns the environment's feature for each of the policy's."""
    if spec.stages:
        raise DataError(f"The policy reads the stage of an episode, which the states of {task.id} do not hold.")
    mine, theirs = spec.feature_names, task.spec.flattened().feature_names
    order = feature_order(spec, task.spec) if task.spec.picture or not spec.picture else None
    if order is None and mine and len(mine) == len(theirs) and not set(mine) & set(theirs):
        warn(f"The features {listing(mine)} are taken to be {task.id}'s {listing(theirs)}, in that order.")
        order = np.arange(len(mine))
    if order is None:
        given = task.spec.describe_states().removeprefix("the features ")
        raise DataError(f"The policy reads {spec.describe_states()}, but {task.id} gives {given}.")
    if not _actions_fit(spec.actions, task.spec.actions):
        raise DataError(
            f"The policy's actions are {spec.actions.describe()}, which {task.id} does not take: "
            f"its action space is {task.sample.action_space}."
        )
    return order


def _actions_fit(mine: DiscreteActions | ContinuousActions, theirs: DiscreteActions | ContinuousActions) -> bool:
    if isinstance(theirs, DiscreteActions):
        return isinstance(mine, DiscreteActions) and set(mine.values) <= set(theirs.values)
    if isinstance(mine, ContinuousActions):
        return len(mine.names) == len(theirs.names)
    values = np.asarray(mine.values).reshape(mine.count, -1)
    are_bare_indices = np.asarray(mine.values).dtype.kind == "i" and mine.values == tuple(range(mine.count))
    if are_bare_indices or values.dtype.kind not in "iuf" or values.shape[1] != len(theirs.names):
        return False
    low, high = theirs.bounds
    return bool(((values.astype(np.float32) >= low) & (values.astype(np.float32) <= high)).all())
