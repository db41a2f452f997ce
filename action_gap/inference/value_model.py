"""Each action's fitted value at new states, small enough to store with a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.linear_fits import linear_scores
from action_gap.inference.terms import values_of

_ROWS_AT_ONCE = 20_000


class ValueModel(NamedTuple):
    """`weights` [T + 1, A] of the `terms`, and `trees` whose predictions, times their scales, all actions share."""

    kinds: FeatureKinds
    terms: np.ndarray
    weights: np.ndarray
    trees: list[tuple[float, Any]]

    def values(self, features: np.ndarray) -> np.ndarray:
        """[B, A]."""
        found = np.empty((len(features), self.weights.shape[1]))
        for first in range(0, len(features), _ROWS_AT_ONCE):
            part = np.asarray(features[first : first + _ROWS_AT_ONCE], np.float32)
            shared = sum(scale * each.predict(self.kinds.coded(part), num_threads=1) for scale, each in self.trees)
            own = linear_scores(self.weights, values_of(self.terms, part))
            found[first : first + len(part)] = own + np.reshape(shared, (-1, 1))
        return found

    def arrays(self) -> dict[str, np.ndarray]:
        texts = np.array([each.model_to_string().encode() for _, each in self.trees], bytes)
        scales = np.array([scale for scale, _ in self.trees], float)
        return {"terms": self.terms, "weights": self.weights, "trees": texts, "scales": scales}

    @classmethod
    def from_arrays(cls, kinds: FeatureKinds, arrays: Mapping[str, np.ndarray]) -> Self:
        from action_gap.inference.boosting import lightgbm

        trees = [lightgbm.Booster(model_str=text.decode()) for text in arrays["trees"]]
        return cls(kinds, arrays["terms"], arrays["weights"], list(zip(arrays["scales"].tolist(), trees, strict=True)))
