"""Whether a state is like any that the logs hold. Far from them, members can agree and all be wrong."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.thumbnails import features_of
from action_gap.spec import Spec

_MOST_LANDMARKS, _MOST_NUMBERS, _ROWS_AT_ONCE = 4_000, 400_000, 500
# Beyond a feature's logged range, as a share of it; and beyond nearly every landmark's distance from another episode.
_MARGIN, _NEARLY_ALL, _FURTHER = 0.1, 0.995, 1.5
_FREQUENCIES = np.sqrt([2, 5, 17, 29])


class Familiarity(NamedTuple):
    """A state is familiar within the `bounds` [2, D], with `seen` categories, and within `reach` of a landmark.

    `landmarks` are a sample of logged states' `_places`.
    """

    bounds: np.ndarray
    seen: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    landmarks: np.ndarray
    reach: np.ndarray

    @classmethod
    def of(cls, rows: Memory) -> Self:
        states = features_of(rows.observations)
        centre, factor = FeatureKinds.of(rows.spec).scales(states)
        ends = np.stack([states.min(axis=0), states.max(axis=0)])
        most = min(_MOST_LANDMARKS, _MOST_NUMBERS // states.shape[1])
        order = np.random.default_rng(0).permutation(len(rows))[: 10 * most]
        places = _places(rows.spec, states[order], centre, factor)
        distinct = np.sort(np.unique(places, axis=0, return_index=True)[1])[:most]
        landmarks, episodes = places[distinct], rows.episode_ids[order[distinct]]
        squares = np.where(episodes[:, None] == episodes, np.inf, _squared_distances(landmarks, landmarks)).min(axis=1)
        reach = _FURTHER * np.sqrt(np.quantile(squares, _NEARLY_ALL, method="higher").clip(min=0))
        bounds = ends + _MARGIN * np.ptp(ends.astype(np.float64), axis=0) * np.array([[-1], [1]])
        return cls(bounds, np.unique(_categories(rows.spec, states)), centre, factor, landmarks, reach)

    def spans(self, spec: Spec, features: np.ndarray) -> np.ndarray:
        """Booleans [B] for the states in which each feature, taken alone, is familiar."""
        is_within = ((self.bounds[0] <= features) & (features <= self.bounds[1])).all(axis=1)
        return is_within & np.isin(_categories(spec, features), self.seen).all(axis=1)

    def knows(self, spec: Spec, features: np.ndarray) -> np.ndarray:
        """Booleans [B], at features or pictures."""
        features = features_of(features)
        known = self.spans(spec, features)
        candidates = np.flatnonzero(known)
        for first in range(0, len(candidates), _ROWS_AT_ONCE):
            rows = candidates[first : first + _ROWS_AT_ONCE]
            places = _places(spec, features[rows], self.centre, self.factor)
            known[rows] = _squared_distances(places, self.landmarks).min(axis=1) <= self.reach**2
        return known


def _places(spec: Spec, features: np.ndarray, centre: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Real features in standard deviations. Each category gets a point of its own, about two from the others."""
    angles = _categories(spec, features)[..., None] * _FREQUENCIES
    return np.hstack([(features - centre) * factor, np.sin(angles).reshape(len(features), -1)]).astype(np.float32)


def _categories(spec: Spec, features: np.ndarray) -> np.ndarray:
    """A number [B, C] for each row's categories, which no two features share."""
    columns = FeatureKinds.of(spec).categories
    return features[:, columns].astype(np.int64) * len(columns) + np.arange(len(columns))


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = first @ (-2 * second.T)
    products += np.square(second).sum(axis=1)
    products += np.square(first).sum(axis=1, keepdims=True)
    return products
