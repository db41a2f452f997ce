"""Reading one dataset in the terms of another's spec."""

from dataclasses import replace

import numpy as np

from action_gap.data import masks
from action_gap.data.columns import Columns
from action_gap.errors import DataError
from action_gap.spec import DiscreteActions, Spec, feature_order, listing


def matching_features(wanted: Spec, given: Spec) -> np.ndarray:
    order = feature_order(wanted, given)
    if order is None:
        raise DataError(
            f"The model and the dataset do not match: the model reads the features {listing(wanted.feature_names)}, "
            f"and the dataset has {listing(given.feature_names)}."
        )
    return order


def conform(columns: Columns, given: Spec, wanted: Spec) -> Columns:
    """Features in the wanted order, and discrete actions renumbered by what they mean."""
    order = matching_features(wanted, given)
    action, extras = columns.action, columns.extras
    if given.actions != wanted.actions:
        mine, theirs = wanted.actions, given.actions
        if not (isinstance(mine, DiscreteActions) and isinstance(theirs, DiscreteActions)) or not set(
            theirs.values
        ) <= set(mine.values):
            raise DataError(
                f"The model and the dataset do not match: the model's actions are {mine.describe()}, "
                f"and the dataset's are {theirs.describe()}."
            )
        action = masks.renumbered(action, theirs, mine)
        columns = replace(
            columns,
            allowed=masks.reordered(columns.allowed, theirs, mine),
            next_allowed=masks.reordered(columns.next_allowed, theirs, mine),
        )
        extras = {
            name: column for name, column in extras.items() if not name.startswith("return_h")
        }  # numbered by action
    return replace(
        columns,
        observation=columns.observation[:, order],
        next_observation=columns.next_observation[:, order],
        action=action,
        extras=extras,
    )
