"""The chance that the logs take each action in a state: a softmax regression plus boosted trees, cross-fitted."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import Decisions, FeatureKinds
from action_gap.inference.estimate import clustered_mean
from action_gap.inference.folds import some_rows, stopping_rows, stretches
from action_gap.inference.linear_fits import linear_scores, logistic_weights
from action_gap.inference.term_search import TermSearch
from action_gap.inference.terms import Term, plain_factors, restored, stored, values_of
from action_gap.inference.thumbnails import features_of

CERTAIN = 1 - 1e-6
# With fewer rows, the chances are the actions' overall shares; and then, a regression's alone.
_FEWEST_ROWS, _FEWEST_FOR_TREES = 20, 100
# Larger data is sampled. The work is rows times features times classes.
_MOST_ROWS, _MOST_WORK, _SMALLEST_SAMPLE = 100_000, 20_000_000, 5_000
# Each class costs a tree a round, so the rarest actions share one class, in fixed proportions.
_MOST_CLASSES = 32
_RARE_FLAG_ROWS, _FLAG_FACTOR = 100, 2.0
# Terms are searched for the commonest classes.
_MOST_SEARCHED_CLASSES, _MOST_TERMS, _MOST_GIVEN = 4, 12, 50
_ROUNDS, _PATIENCE, _BARRED, _CLEAR_ERRORS = 50, 3, -30.0, 1.5
# These chances say what is supported, so those that are truly 0 must come close to it.
_SETTINGS = {
    "objective": "multiclass", "learning_rate": 0.25, "num_leaves": 15, "lambda_l2": 0.1, "min_gain_to_split": 3.0,
    "max_delta_step": 3.0, "max_bin": 127, "max_cat_threshold": 128,
}  # fmt: skip


class FoldModel(NamedTuple):
    """`linear` weights [D + T + 1, C] of the coded features and other `terms`, and any `trees` that add to them."""

    linear: np.ndarray
    terms: list[Term]
    trees: Any = None

    def scores(self, coded: np.ndarray) -> np.ndarray:
        added = 0 if self.trees is None else self.trees.predict(coded, raw_score=True, num_threads=1)
        return linear_scores(self.linear, _with_terms(coded, self.terms)) + added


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
        """[folds, B, A], at features or pictures."""
        features = features_of(features)
        if not self.by_fold or not len(features):
            return np.broadcast_to(self.within, (1, len(features), len(self.within)))
        return np.stack([self.chances_of(model, features) for model in self.by_fold])

    def chances_of(self, model: FoldModel, features: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        scores = model.scores(self.kinds.coded(np.asarray(features, np.float32)))
        return softmax(scores, axis=1)[:, self.classes] * self.within

    def terms(self, fold: int) -> list[Term]:
        """Those beyond slopes that the other folds showed to bear on the action."""
        return self.by_fold[fold].terms if self.by_fold else []

    def arrays(self) -> dict[str, np.ndarray]:
        texts = [b"" if each.trees is None else each.trees.model_to_string().encode() for each in self.by_fold]
        found = {"classes": self.classes, "within": self.within, "trees": np.array(texts, bytes)}
        for fold, each in enumerate(self.by_fold):
            found |= {f"linear_{fold}": each.linear, f"terms_{fold}": stored(each.terms)}
        return found

    @classmethod
    def from_arrays(cls, kinds: FeatureKinds, arrays: Mapping[str, np.ndarray]) -> Self:
        """A stored model may have trees alone."""
        level, by_fold = np.zeros((len(kinds.starts) + 1, arrays["classes"].max() + 1)), []
        for fold, text in enumerate(arrays["trees"]):
            linear, terms = arrays.get(f"linear_{fold}", level), restored(arrays.get(f"terms_{fold}", stored([])))
            by_fold.append(FoldModel(linear, terms, _booster(text) if text else None))
        return cls(kinds, arrays["classes"], arrays["within"], by_fold)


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

    @property
    def is_estimated(self) -> np.ndarray:
        """Booleans [N] for the rows whose `chances` are not logged ones."""
        return (self.chances == self.estimated).all(axis=1)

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
    """Trees are added only if they clearly help on the rows that they stop on. A sharp rule may do best unsloped."""
    from scipy.special import log_softmax, softmax

    coded, labels, barred = rows.kinds.coded(rows.features), classes[rows.actions], _barred(rows, classes)
    sloped = _regression(rows, labels, barred, [])
    if terms := _missed_terms(rows, np.eye(barred.shape[1])[labels] - softmax(barred + sloped.scores(coded), 1), seed):
        sloped = _regression(rows, labels, barred, terms)
    if len(rows) < _FEWEST_FOR_TREES:
        return sloped
    from action_gap.inference.boosting import boost  # slow to import, and small data does without it

    stops, leaf_rows = stopping_rows(rows.clusters, seed), int(np.clip(len(rows) // 50, 5, 40))
    settings = _SETTINGS | {
        "num_class": barred.shape[1],
        "min_data_in_leaf": leaf_rows,
        "min_data_per_group": leaf_rows,
    }

    def losses(model: FoldModel) -> np.ndarray:
        logs = log_softmax(barred[stops] + model.scores(coded[stops]), axis=1)
        return -logs[np.arange(len(logs)), labels[stops]]

    def with_trees(model: FoldModel) -> FoldModel:
        start = barred + model.scores(coded)
        trees = boost(
            settings, coded, labels, stops, rows.kinds.categories, rounds=_ROUNDS, patience=_PATIENCE, start=start
        )
        return model._replace(trees=trees)

    helped = clustered_mean(losses(sloped) - losses(boosted := with_trees(sloped)), stretches(rows.clusters)[stops])
    if not helped.value > _CLEAR_ERRORS * helped.error:
        return sloped
    if boosted.trees.best_iteration <= _PATIENCE:
        return boosted
    unsloped = with_trees(_regression(rows, labels, barred, [], sloped=False))
    return min(boosted, unsloped, key=lambda model: losses(model).mean())


def _missed_terms(rows: Decisions, surprises: np.ndarray, seed: int) -> list[Term]:
    """Those that explain the `surprises` [N, C] of a plain regression. Of two classes, one tells the other."""
    coded, classes = rows.kinds.coded(rows.features), surprises.shape[1]
    plain = plain_factors(coded, rows.kinds.is_category)
    search, slopes = TermSearch(coded, plain, rows.clusters, seed), [each for each in plain if not each.is_flag]
    given = slopes if len(slopes) <= min(_MOST_GIVEN, len(rows) // 10) else []
    searched = surprises.T[: min(classes - (classes == 2), _MOST_SEARCHED_CLASSES)]
    found = (term for each in searched for term in search.terms(each, given, _MOST_TERMS // len(searched)))
    return list(dict.fromkeys(found))


def _regression(
    rows: Decisions, labels: np.ndarray, barred: np.ndarray, terms: list[Term], sloped: bool = True
) -> FoldModel:
    """A category with two values is as good as a number."""
    inputs = _with_terms(rows.kinds.coded(rows.features), terms)
    has_two = ((inputs == inputs.min(axis=0)) | (inputs == inputs.max(axis=0))).all(axis=0)
    is_category = np.append(rows.kinds.is_category, np.zeros(len(terms), bool)) & ~has_two
    centre, factor = rows.kinds._replace(is_category=is_category).scales(inputs)
    # A rare flag is not scaled up, or a few rows that took one action by luck would make it all but certain.
    is_flag = np.array([False] * len(rows.kinds.starts) + [one.is_flag and other.is_flag for one, other in terms])
    is_rare = _RARE_FLAG_ROWS * np.square((inputs - centre) * factor).max(axis=0) > len(rows)
    factor = np.where(is_flag & is_rare, factor.clip(max=_FLAG_FACTOR), factor)
    used = (factor > 0) & sloped
    weights = logistic_weights(
        ((inputs - centre) * factor)[:, used], labels, barred, rows.clusters, int(used[len(used) - len(terms) :].sum())
    )
    slopes = np.zeros((len(used), barred.shape[1]))
    slopes[used] = weights[:-1] * factor[used, None]
    return FoldModel(np.vstack([slopes, weights[-1] - centre @ slopes]), terms)


def _with_terms(coded: np.ndarray, terms: list[Term]) -> np.ndarray:
    return np.hstack([coded, values_of(terms, coded)]) if terms else coded


def _barred(rows: Decisions, classes: np.ndarray) -> np.ndarray:
    """A very low score [N, C] for classes that a row forbids, so that none is thought unpopular for that."""
    if rows.allowed is None:
        return np.zeros((len(rows), classes.max() + 1))
    return np.where(rows.allowed @ np.eye(classes.max() + 1, dtype=bool)[classes], 0.0, _BARRED)


def _booster(text: bytes) -> Any:
    from action_gap.inference.boosting import lightgbm

    return lightgbm.Booster(model_str=text.decode())
