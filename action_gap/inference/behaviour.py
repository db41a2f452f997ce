"""The chance that the logs take each action in a state: a softmax regression plus boosted trees, cross-fitted."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import Decisions, FeatureKinds
from action_gap.inference.folds import some_rows, stopping_rows
from action_gap.inference.linear_fits import linear_scores, logistic_weights

CERTAIN = 1 - 1e-6
# With fewer rows, the chances are the actions' overall shares; and then, a regression's alone.
_FEWEST_ROWS, _FEWEST_FOR_TREES = 20, 100
# Larger data is sampled. The work is rows times features times classes.
_MOST_ROWS, _MOST_WORK, _SMALLEST_SAMPLE = 100_000, 20_000_000, 5_000
# Each class costs a tree a round, so the rarest actions share one class, in fixed proportions.
_MOST_CLASSES = 32
_ROUNDS, _PATIENCE, _BARRED = 50, 3, -30.0
# These chances say what is supported, so those that are truly 0 must come close to it.
_SETTINGS = {
    "objective": "multiclass", "learning_rate": 0.25, "num_leaves": 15, "lambda_l2": 0.1, "min_gain_to_split": 3.0,
    "max_delta_step": 3.0, "max_bin": 127, "max_cat_threshold": 128,
}  # fmt: skip


class FoldModel(NamedTuple):
    """`linear` weights [D + 1, C] of the coded features, and any `trees` that add to their scores."""

    linear: np.ndarray
    trees: Any = None

    def scores(self, coded: np.ndarray) -> np.ndarray:
        added = 0 if self.trees is None else self.trees.predict(coded, raw_score=True, num_threads=1)
        return linear_scores(self.linear, coded) + added


class BehaviourModel:
    """A model for each fold. Each action has one of `classes` [A], and gets its share `within` [A] of that class."""

    def __init__(
        self, kinds: FeatureKinds, classes: np.ndarray, within: np.ndarray, by_fold: Sequence[FoldModel] = ()
    ) -> None:
        self.kinds, self.classes, self.within, self.by_fold = kinds, classes, within, list(by_fold)

    def chances(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """The folds' mean estimate [B, A] at new states, shared out among the `allowed` actions."""
        return among(self.chances_by_fold(features).mean(axis=0), allowed)

    def chances_by_fold(self, features: np.ndarray) -> np.ndarray:
        """[folds, B, A]."""
        if not self.by_fold or not len(features):
            return np.broadcast_to(self.within, (1, len(features), len(self.within)))
        return np.stack([self.chances_of(model, features) for model in self.by_fold])

    def chances_of(self, model: FoldModel, features: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        scores = model.scores(self.kinds.coded(np.asarray(features, np.float32)))
        return softmax(scores, axis=1)[:, self.classes] * self.within

    def arrays(self) -> dict[str, np.ndarray]:
        texts = [b"" if each.trees is None else each.trees.model_to_string().encode() for each in self.by_fold]
        linear = np.array([each.linear for each in self.by_fold])
        return {"classes": self.classes, "within": self.within, "trees": np.array(texts, bytes), "linear": linear}

    @classmethod
    def from_arrays(cls, kinds: FeatureKinds, arrays: Mapping[str, np.ndarray]) -> Self:
        """A stored model may have trees alone."""
        trees = [_booster(text) if text else None for text in arrays["trees"]]
        linear = arrays.get("linear", np.zeros((len(trees), len(kinds.starts) + 1, arrays["classes"].max() + 1)))
        return cls(kinds, arrays["classes"], arrays["within"], list(map(FoldModel, linear, trees)))


class Behaviour(NamedTuple):
    """For the rows that the `model` was fitted to, each from the fold that never saw it.

    `unmasked` [N, A] is the model's own estimate, and `estimated` that among the allowed actions. `chances` is the
    same, but for rows in which a logged chance settles every action's. `taken` [N] is the chance of the action that
    was taken: the logged one, if the log has them.
    """

    model: BehaviourModel
    unmasked: np.ndarray
    estimated: np.ndarray
    chances: np.ndarray
    taken: np.ndarray

    @classmethod
    def of(cls, decisions: Decisions, folds: np.ndarray, seed: int) -> Self:
        model = _fitted(decisions, folds, seed)
        unmasked = np.tile(model.within, (len(decisions), 1))
        for fold, fold_model in enumerate(model.by_fold):
            unmasked[folds == fold] = model.chances_of(fold_model, decisions.features[folds == fold])
        estimated = among(unmasked, decisions.allowed)
        if (logged := decisions.logged_chances) is None:
            return cls(model, unmasked, estimated, estimated, decisions.of_taken(estimated))
        is_settled = (decisions.offered.sum(axis=1) <= 2) | (logged >= CERTAIN)
        settled = np.where(decisions.took, logged[:, None], (1 - logged[:, None]) * decisions.offered)
        return cls(model, unmasked, estimated, np.where(is_settled[:, None], settled, estimated), logged)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.model, *(each[rows] for each in self[1:]))


def among(chances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Chances [B, A] shared out among the allowed actions."""
    if allowed is None:
        return chances
    chances = (chances + 1e-12) * allowed
    return chances / chances.sum(axis=1, keepdims=True)


def _fitted(decisions: Decisions, folds: np.ndarray, seed: int) -> BehaviourModel:
    counts = np.bincount(decisions.actions, minlength=decisions.action_count)
    width = min(int(np.count_nonzero(counts)), _MOST_CLASSES)
    if len(decisions) < _FEWEST_ROWS or width < 2:
        return BehaviourModel(decisions.kinds, np.zeros(len(counts), np.int64), counts / counts.sum())
    classes = np.argsort(np.argsort(-counts, kind="stable")).clip(max=width - 1)
    size = int(np.clip(_MOST_WORK // (decisions.features.shape[1] * width), _SMALLEST_SAMPLE, _MOST_ROWS))
    sample = some_rows(len(decisions), min(size, _MOST_WORK // len(counts)), seed)
    others = (decisions.select(sample[folds[sample] != fold]) for fold in range(folds.max() + 1))
    by_fold = [_fold_model(rows, classes, seed) for rows in others]
    return BehaviourModel(decisions.kinds, classes, counts / np.bincount(classes, counts)[classes], by_fold)


def _fold_model(rows: Decisions, classes: np.ndarray, seed: int) -> FoldModel:
    """Trees are added only if they help on the rows that they stop on. A sharp-edged rule may do best unsloped."""
    from scipy.special import log_softmax

    coded, labels, barred = rows.kinds.coded(rows.features), classes[rows.actions], _barred(rows, classes)
    sloped = FoldModel(_regression(rows, labels, barred, sloped=True))
    if len(rows) < _FEWEST_FOR_TREES:
        return sloped
    from action_gap.inference.boosting import boost  # slow to import, and small data does without it

    stops, leaf_rows = stopping_rows(rows.clusters, seed), int(np.clip(len(rows) // 50, 5, 40))
    settings = _SETTINGS | {
        "num_class": barred.shape[1],
        "min_data_in_leaf": leaf_rows,
        "min_data_per_group": leaf_rows,
    }

    def loss(model: FoldModel) -> float:
        logs = log_softmax(barred[stops] + model.scores(coded[stops]), axis=1)
        return -float(logs[np.arange(len(logs)), labels[stops]].mean())

    def with_trees(model: FoldModel) -> FoldModel:
        start = barred + model.scores(coded)
        trees = boost(
            settings, coded, labels, stops, rows.kinds.categories, rounds=_ROUNDS, patience=_PATIENCE, start=start
        )
        return model._replace(trees=trees)

    if loss(boosted := with_trees(sloped)) >= loss(sloped):
        return sloped
    if boosted.trees.best_iteration <= _PATIENCE:
        return boosted
    return min(boosted, with_trees(FoldModel(_regression(rows, labels, barred, sloped=False))), key=loss)


def _regression(rows: Decisions, labels: np.ndarray, barred: np.ndarray, sloped: bool) -> np.ndarray:
    """Weights of the coded features. A category with two values is as good as a number."""
    coded = rows.kinds.coded(rows.features)
    has_two = ((coded == coded.min(axis=0)) | (coded == coded.max(axis=0))).all(axis=0)
    centre, factor = rows.kinds._replace(is_category=rows.kinds.is_category & ~has_two).scales(coded)
    used = (factor > 0) & sloped
    weights = logistic_weights(((coded - centre) * factor)[:, used], labels, barred, rows.clusters)
    slopes = np.zeros((len(used), barred.shape[1]))
    slopes[used] = weights[:-1] * factor[used, None]
    return np.vstack([slopes, weights[-1] - centre @ slopes])


def _barred(rows: Decisions, classes: np.ndarray) -> np.ndarray:
    """A very low score [N, C] for classes that a row forbids, so that none is thought unpopular for that."""
    if rows.allowed is None:
        return np.zeros((len(rows), classes.max() + 1))
    return np.where(rows.allowed @ np.eye(classes.max() + 1, dtype=bool)[classes], 0.0, _BARRED)


def _booster(text: bytes) -> Any:
    from action_gap.inference.boosting import lightgbm

    return lightgbm.Booster(model_str=text.decode())
