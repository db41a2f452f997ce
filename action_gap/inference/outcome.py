"""What the state says of an outcome: a ridge regression plus boosted trees, cross-fitted."""

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.folds import stopping_rows
from action_gap.inference.linear_fits import ridge_predictions

_FEWEST_FOR_TREES, _ROUNDS, _PATIENCE = 200, 100, 5
_SETTINGS = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 15, "min_data_in_leaf": 40, "max_bin": 63}


def expected(rows: Decisions, folds: np.ndarray, targets: np.ndarray, more: np.ndarray, seed: int) -> np.ndarray:
    """The regression [N] of `targets` on the features and `more` inputs [N, K], each from the other `folds` [N]."""
    if not np.ptp(folds) or not np.ptp(targets):
        return np.full(len(targets), targets.mean())
    more = (more - more.mean(axis=0)) / np.where(np.ptp(more, axis=0) > 0, more.std(axis=0), np.inf)
    inputs, table = (np.hstack([form(rows.features), more]) for form in (rows.kinds.standardised, rows.kinds.coded))
    found = np.empty(len(targets))
    for fold in np.unique(folds):
        learned = folds != fold
        linear = ridge_predictions(inputs, targets, learned)
        found[~learned] = linear[~learned] + _by_trees(rows, table, targets - linear, learned, seed)
    return found


def _by_trees(
    rows: Decisions, table: np.ndarray, targets: np.ndarray, learned: np.ndarray, seed: int
) -> np.ndarray | float:
    """Their predictions for the other rows, or 0 if they do not help on those that they stop on."""
    own, wanted = table[learned], targets[learned]
    if len(own) < _FEWEST_FOR_TREES or not (unit := wanted.std()):
        return 0.0
    from action_gap.inference.boosting import boost

    stops = stopping_rows(rows.clusters[learned], seed)
    trees = boost(_SETTINGS, own, wanted / unit, stops, rows.kinds.categories, rounds=_ROUNDS, patience=_PATIENCE)
    if trees.best_score["valid_0"]["l2"] >= np.square(wanted[stops] / unit).mean():
        return 0.0
    return unit * np.asarray(trees.predict(table[~learned], num_threads=1))
