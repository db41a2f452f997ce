"""Each action's fitted value at new states, small enough to store with a run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.linear_fits import linear_scores
from action_gap.inference.terms import Term, restored, stored, values_of

_CELLS_AT_ONCE = 4_000_000


class ValueModel(NamedTuple):
    """`weights` [T + 1, A] of the `terms`, and `trees` whose predictions, times their scales, all actions share.

    Its inputs are the coded features, and then K more, which are taken to have their `usual` values [K] unless given.
    """

    kinds: FeatureKinds
    usual: np.ndarray
    terms: list[Term]
    weights: np.ndarray
    trees: list[tuple[float, Any]]

    def values(self, features: np.ndarray, more: np.ndarray | None = None) -> np.ndarray:
        """[B, A]."""
        more = np.tile(self.usual, (len(features), 1)) if more is None else more
        found = np.empty((len(features), self.weights.shape[1]))
        size = max(_CELLS_AT_ONCE // (len(self.weights) + features.shape[1]), 1)
        for rows in (slice(first, first + size) for first in range(0, len(features), size)):
            table = table_of(self.kinds, features[rows], more[rows])
            found[rows] = linear_scores(self.weights, values_of(self.terms, table))
            for scale, trees in self.trees:
                found[rows] += scale * trees.predict(table, num_threads=1)[:, None]
        return found

    def plus(self, terms: list[Term], weights: np.ndarray) -> Self:
        """With other terms, whose `weights` [T + 1, A or 1] also end with a constant."""
        weights = np.broadcast_to(weights, (len(weights), self.weights.shape[1]))
        joined = np.vstack([self.weights[:-1], weights[:-1], self.weights[-1] + weights[-1]])
        return self._replace(terms=self.terms + terms, weights=joined)

    @classmethod
    def mean_of(cls, models: Sequence[Self]) -> Self:
        trees = [(scale / len(models), each) for model in models for scale, each in model.trees]
        found = models[0]._replace(weights=models[0].weights / len(models), trees=trees)
        for model in models[1:]:
            found = found.plus(model.terms, model.weights / len(models))
        return found

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "usual": self.usual,
            "terms": stored(self.terms),
            "weights": self.weights,
            "trees": np.array([each.model_to_string().encode() for _, each in self.trees], bytes),
            "scales": np.array([scale for scale, _ in self.trees], float),
        }

    @classmethod
    def from_arrays(cls, kinds: FeatureKinds, arrays: Mapping[str, np.ndarray]) -> Self:
        from action_gap.inference.boosting import lightgbm

        boosters = (lightgbm.Booster(model_str=text.decode()) for text in arrays["trees"])
        trees = list(zip(arrays["scales"].tolist(), boosters, strict=True))
        return cls(kinds, arrays["usual"], restored(arrays["terms"]), arrays["weights"], trees)


def table_of(kinds: FeatureKinds, features: np.ndarray, *more: np.ndarray) -> np.ndarray:
    return np.hstack([kinds.coded(np.asarray(features, np.float32)), *more], dtype=np.float32)
