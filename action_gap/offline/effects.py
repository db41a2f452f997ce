"""For one-step logs, boosted trees that learn the differences between actions directly (Nie and Wager 2021).

What the state alone says of the reward and of the action is taken out first, cross-fitted. The rest of the reward is
then regressed on the rest of the action, so that no tree is spent on what the actions share.
"""

from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.inference.boosting import boost, lightgbm
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.folds import folds
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec, refuse_above

_FILE = "trees.npz"
_FOLDS, _ROUNDS, _PATIENCE, _FEWEST_ROWS, _MOST_ACTIONS = 3, 300, 15, 30, 32
_MOST_PRODUCTS, _ROWS_A_PRODUCT = 250, 20
# Stopping early shrinks effects. Rows that were left out say by how much, and up to this factor is made good.
_MOST_STRETCH = 1.5
_EFFECTS = {"metric": "None", "learning_rate": 0.15, "num_leaves": 4, "min_gain_to_split": 1.0, "max_bin": 63}
# With an objective of our own, LightGBM fails if it has dropped every feature as too rare to split.
_EFFECTS |= {"feature_pre_filter": False, "min_data_in_bin": 1}
_SHARED = {"objective": "l2", "learning_rate": 0.15, "num_leaves": 24}


class EffectsPolicy(ValuePolicy):
    """The first of the `trees` gives what the `actions` share, and the mean of the rest how they differ.

    `base` [A] is added, and `units` holds the scale of each of those two parts.
    """

    kind = "effects"

    def __init__(
        self, spec: Spec, irresolution: int, trees: list[Any], actions: np.ndarray, base: np.ndarray, units: np.ndarray
    ) -> None:
        self.spec, self.irresolution = spec, irresolution
        self._trees, self._actions, self._base, self._units = trees, actions, base, units

    def _values(self, features: np.ndarray) -> np.ndarray:
        values = np.full((len(features), self.spec.discrete_actions("").count), -np.inf)
        if len(features):
            table, (shared_unit, unit) = FeatureKinds.of(self.spec).coded(features), self._units
            shared = shared_unit * self._trees[0].predict(table, num_threads=1)
            values[:, self._actions] = self._base + shared[:, None] + unit * _effects(self._trees[1:], table)
        return values

    def save(self, folder: Path) -> None:
        texts = np.array([trees.model_to_string().encode() for trees in self._trees], bytes)
        np.savez_compressed(folder / _FILE, trees=texts, actions=self._actions, base=self._base, units=self._units)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / _FILE, allow_pickle=False) as arrays:
            trees = [lightgbm.Booster(model_str=text.decode()) for text in arrays["trees"]]
            return cls(spec, irresolution, trees, arrays["actions"], arrays["base"], arrays["units"])


def fit(config: FitConfig, memory: Memory, train: Train) -> Fitted:
    actions, taken = np.unique(memory.actions, return_inverse=True)
    refuse_above(len(actions), _MOST_ACTIONS, "logged actions for --algo effects")
    split = folds(memory.clusters, config.seed, _FOLDS)
    is_enough = len(memory) >= _FEWEST_ROWS and len(actions) > 1
    if not (is_enough and all(np.ptp(memory.observations[split != fold], axis=0).any() for fold in range(_FOLDS))):
        raise DataError(
            f"--algo effects needs two actions, {_FEWEST_ROWS} rows and a feature that varies. Log more, or use --algo "
            "tabular."
        )
    logs, kinds = train._nuisances(memory), FeatureKinds.of(memory.spec)
    table, rows, categorical = kinds.coded(memory.observations), np.arange(len(memory)), kinds.categories
    surprises = np.eye(len(actions))[taken] - logs.behaviour.chances[:, actions]
    left = logs.unexplained(memory.rewards, _products(memory))
    # Trees that find no split add nothing, so each action's mean effect is fitted apart. A rare one's is shrunk.
    base = np.linalg.solve(surprises.T @ surprises + np.eye(len(actions)), surprises.T @ left)
    left -= surprises @ base
    unit, forests, explained = left.std() or 1.0, [], np.empty(len(memory))
    for fold in range(_FOLDS):
        checked = split == fold
        forests.append(_boosted(table, categorical, surprises, left / unit, checked))
        explained[checked] = np.sum(surprises[checked] * _effects(forests[-1:], table[checked]), axis=1)
    unit *= np.clip(explained @ left / unit / (explained @ explained + 1e-12), 1, _MOST_STRETCH)
    shared = memory.rewards - base[taken] - unit * _effects(forests, table)[rows, taken]
    level, shared_unit = shared.mean(), shared.std() or 1.0
    targets = (shared - level) / shared_unit
    common = boost(_SHARED, table, targets, split == 0, categorical, rounds=_ROUNDS, patience=_PATIENCE)
    units = np.array([shared_unit, unit])
    policy = EffectsPolicy(memory.spec, memory.irresolution, [common, *forests], actions, base + level, units)
    return Fitted(policy, Objective(operator="bellman", gamma=config.gamma))


def _products(memory: Memory) -> np.ndarray:
    """Of every two features, if there are rows enough. Trees learn such terms slowly, and what they leave is noise."""
    reals = FeatureKinds.of(memory.spec).standardised(memory.observations)
    count = reals.shape[1] * (reals.shape[1] + 1) // 2
    if not 0 < count <= min(_MOST_PRODUCTS, len(memory) // _ROWS_A_PRODUCT):
        return reals[:, :0]
    return np.column_stack([one * other for one, other in combinations_with_replacement(reals.T, 2)])


def _boosted(
    table: np.ndarray, categorical: list[int], surprises: np.ndarray, left: np.ndarray, checked: np.ndarray
) -> Any:
    """Trees for each action's effect. Their sum, weighted by the `surprises` [N, A], is fitted to `left` [N]."""
    (own, wanted), (other, expected) = ((surprises[rows], left[rows]) for rows in (~checked, checked))

    def slopes(effects: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        # All actions' trees step at once, so each takes half of its own best step.
        return own * (np.sum(own * effects, axis=1) - wanted)[:, None], 2 * own**2

    def error(effects: np.ndarray, _: Any) -> tuple[str, float, bool]:
        return "misfit", float(np.mean(np.square(np.sum(other * effects, axis=1) - expected))), False

    settings = _EFFECTS | {"objective": slopes, "num_class": own.shape[1], "min_data_in_leaf": int(len(left) ** 0.5)}
    return boost(settings, table, 0 * left, checked, categorical, rounds=_ROUNDS, patience=_PATIENCE, error=error)


def _effects(forests: list[Any], table: np.ndarray) -> np.ndarray:
    return np.mean([trees.predict(table, raw_score=True, num_threads=1) for trees in forests], axis=0)
