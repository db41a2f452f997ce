"""What a target has left once the state has explained what it can, by models that never saw the row's episode."""

import numpy as np

from action_gap.data.behaviour_model import row_groups
from action_gap.data.memory import Memory
from action_gap.inference.linear_fits import ridge_predictions, standardised

_FEWEST_FOR_TREES, _ROUNDS, _PATIENCE = 200, 100, 5
_SETTINGS = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 15, "min_data_in_leaf": 40, "max_bin": 63}


def unexplained(rows: Memory, targets: np.ndarray, more: np.ndarray) -> np.ndarray:
    """`targets` [N] less their regression on the rows' states and `more` inputs [N, K]."""
    groups = np.unique(row_groups(rows), return_inverse=True)[1]
    is_first = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == 0
    if is_first.all() or not np.ptp(targets):
        return targets - targets.mean()
    centre, factor = standardised(rows.spec, rows.observations)
    more = (more - more.mean(axis=0)) / np.where(np.ptp(more, axis=0) > 0, more.std(axis=0), np.inf)
    inputs, unit = np.hstack([(rows.observations - centre) * factor, more]), targets.std()
    scaled, left = (targets - targets.mean()) / unit, np.empty(len(targets))
    for learned in (is_first, ~is_first):
        errors = scaled - ridge_predictions(inputs, scaled, learned)
        left[~learned] = errors[~learned] - _by_trees(rows, more, errors, learned)
    return left * unit


def _by_trees(rows: Memory, more: np.ndarray, targets: np.ndarray, learned: np.ndarray) -> np.ndarray | float:
    if learned.sum() < _FEWEST_FOR_TREES:
        return 0.0
    from action_gap.inference.boosting import boost

    features = rows.spec.features
    table = np.hstack([rows.observations - [each.start if each.categories else 0 for each in features], more])
    categorical = [index for index, feature in enumerate(features) if feature.categories]
    trees = boost(_SETTINGS, table, targets, ~learned, categorical, rounds=_ROUNDS, patience=_PATIENCE)
    return np.asarray(trees.predict(table[~learned], num_threads=1))
