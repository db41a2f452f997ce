"""Choosing the trees' splits, and setting their leaves for new targets."""

from typing import Any

import numpy as np

from action_gap.inference.boosting import boost, lightgbm
from action_gap.inference.decisions import FeatureKinds
from action_gap.offline.trees.config import TreesConfig
from action_gap.offline.trees.forest import ActionForests, Forest, inputs
from action_gap.spec import Spec
from action_gap.tabular.logged import LoggedProblem

# The share of what is left that each tree fits. Differences between actions are faint, and need the smaller steps.
_SHARED_RATE, _OWN_RATE = 0.35, 0.12
_PATIENCE = 15
_OWN_DIRECTIONS = 2
# In rows. It keeps a linear fit defined where features repeat each other or an action is rare.
_RIDGE = 10.0


class Grower:
    """Grows trees on most rows, and stops adding them when the error on the others stops falling."""

    def __init__(self, config: TreesConfig, spec: Spec, problem: LoggedProblem, states: np.ndarray) -> None:
        self._config, self._action_count = config, problem.actions
        self._features, self._actions = states[problem.pair_state[problem.pair]], problem.pair_action[problem.pair]
        self._categorical = FeatureKinds.of(spec).categories
        # An infinite spread keeps categories and constants out of the linear fits.
        self._spread = self._features.std(axis=0, dtype=np.float64)
        self._spread[self._categorical] = np.inf
        self._spread[self._spread == 0] = np.inf
        self._leaf_rows = config.leaf_rows or _usual_leaf_rows(problem)

    def grow(self, targets: np.ndarray, checked: np.ndarray) -> ActionForests:
        """Splits for the rows' `targets` [N], stopped by the `checked` rows [N]. A `LeafFitter` sets the leaves."""
        direction = self._slopes(np.flatnonzero(~checked), targets)[:, None]
        shared, left = self._boost(targets, checked, direction, None, _SHARED_RATE)
        own, _ = self._boost(left, checked, self._own_directions(left, checked), self._actions, _OWN_RATE)
        return ActionForests(np.zeros(self._action_count), shared, own)

    def _own_directions(self, left: np.ndarray, checked: np.ndarray) -> np.ndarray:
        """The directions [D, K] along which linear fits for each action differ most."""
        groups = [np.flatnonzero(~checked & (self._actions == action)) for action in np.unique(self._actions[~checked])]
        slopes = np.column_stack([len(rows) ** 0.5 * self._slopes(rows, left) for rows in groups])
        return np.linalg.svd(slopes, full_matrices=False)[0][:, : min(_OWN_DIRECTIONS, len(groups) - 1)]

    def _slopes(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of a linear fit to standardised features, in units of the targets' spread."""
        features = self._features[rows] / self._spread
        features -= features.mean(axis=0)
        squares = features.T @ features + _RIDGE * np.eye(features.shape[1])
        return np.linalg.solve(squares, features.T @ _standardised(targets)[rows])

    def _boost(
        self, targets: np.ndarray, checked: np.ndarray, directions: np.ndarray, actions: np.ndarray | None, rate: float
    ) -> tuple[Forest, np.ndarray]:
        """The trees, and what they leave [N] of the standardised targets."""
        directions = directions / self._spread[:, None]
        table, labels = inputs(self._features, directions, actions), _standardised(targets)
        categorical = self._categorical + ([] if actions is None else [table.shape[1] - 1])
        settings: dict[str, Any] = {
            "objective": "l2", "metric": "None", "learning_rate": rate, "num_leaves": self._config.leaves,
            "min_data_in_leaf": self._leaf_rows, "min_data_in_bin": 1, "seed": self._config.seed % 2**31,
            "min_data_per_group": self._leaf_rows, "max_cat_threshold": 256, "cat_l2": 0, "cat_smooth": 10,
        }  # fmt: skip
        rounds = self._config.trees
        trees = boost(
            settings, table, labels, checked, categorical, rounds=rounds, patience=_PATIENCE, error=_error_variance
        )
        forest = Forest(trees, directions, np.zeros((trees.num_trees(), self._config.leaves)))
        return forest, labels - trees.predict(table, num_threads=1)


def _usual_leaf_rows(problem: LoggedProblem) -> int:
    return max(int(len(problem.pair) ** 0.5 / 2), 1)


def _error_variance(predictions: np.ndarray, rows: lightgbm.Dataset) -> tuple[str, float, bool]:
    """Not the mean square, to which checked episodes that were luckier on the whole would look like a misfit."""
    return "variance", float(np.var(predictions - rows.get_label())), False


def _standardised(targets: np.ndarray) -> np.ndarray:
    return (targets - targets.mean()) / (targets.std() or 1.0)


class LeafFitter:
    """Boosts again with the splits fixed, on every logged pair. That is linear in the targets, and far cheaper."""

    def __init__(self, model: ActionForests, problem: LoggedProblem, states: np.ndarray) -> None:
        self.model, self._visits = model, problem.visits
        self.shared_leaves = model.shared.leaves(states)
        own_leaves = model.own.leaves(states[problem.pair_state], problem.pair_action)
        self._trees = [
            (values, reached, rate / np.maximum(np.bincount(reached, problem.visits, len(values)), 1))
            for forest, leaves, rate in (
                (model.shared, self.shared_leaves[:, problem.pair_state], _SHARED_RATE),
                (model.own, own_leaves, _OWN_RATE),
            )
            for values, reached in zip(forest.values, np.ascontiguousarray(leaves), strict=True)
        ]
        # An action with fewer rows than a leaf usually has is only partly trusted.
        action_rows = np.bincount(problem.pair_action, problem.visits, problem.actions)
        self._actions, self._action_step = problem.pair_action, 1 / (action_rows + _usual_leaf_rows(problem))
        self.work = 2 * len(self._trees) * len(self._visits)

    def fit(self, targets: np.ndarray) -> None:
        """Set the model's leaves for the pairs' mean `targets` [P]."""
        mean = np.average(targets, weights=self._visits)
        left = (targets - mean) * self._visits
        for values, reached, step in self._trees:
            reached = reached.astype(np.intp)
            values[:] = step * np.bincount(reached, left, len(values))
            left -= values.take(reached) * self._visits
        # Under noise, boosting stops before it has fitted all of a rare action's mean effect, such as its fixed cost.
        effects = self._action_step * np.bincount(self._actions, left, len(self._action_step))
        self.model.base = mean + effects - np.average(effects[self._actions], weights=self._visits)
