"""Functions of the state, of which a policy's value is taken to be a weighted sum."""

import warnings
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist
from scipy.special import softmax

from action_gap.inference.decisions import FeatureKinds, distinct_rows
from action_gap.inference.folds import some_rows

_MOST_TABLE_STATES, _VISITS_FOR_A_TABLE = 2_000, 10
_MOST_FUNCTIONS, _FEWEST_FUNCTIONS, _ROWS_A_FUNCTION = 200, 12, 100
# Products that are left out give a bias, which no interval shows. Too many only widen it.
_MOST_PRODUCTS, _ROWS_A_PRODUCT = 350, 20
_FEW_FEATURES, _LEVELS, _CLUSTERED_ROWS, _OVERLAP = 8, 5, 10_000, 1


def table_index(kinds: FeatureKinds, states: np.ndarray) -> np.ndarray | None:
    """A number [S] for each distinct state, if they are few enough to get a value each."""
    if (states != states.round()).any():
        return None
    distinct, _, index = distinct_rows(states + np.float32(0))
    is_unordered = kinds.is_category.all()
    most = _MOST_TABLE_STATES if is_unordered else min(_MOST_TABLE_STATES, len(states) // _VISITS_FOR_A_TABLE)
    return index if len(distinct) <= most else None


def table_basis(index: np.ndarray, guesses: np.ndarray) -> Any:
    """Sparse [S, P]: a constant and the `guesses` [S, G], for states with no row, then each state's flag."""
    flags = sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)))
    return sparse.hstack([sparse.csr_array(orthonormal(guesses)), flags], format="csr")


def smooth_basis(kinds: FeatureKinds, states: np.ndarray, guesses: np.ndarray, is_learned: bool) -> np.ndarray:
    """[S, P], as many as the rows can bear: the `guesses` [S, G], the features, their products, and regions.

    Regions also follow the first guess, because a good policy heads for states of high value. Among many features they
    follow nothing else, as regions of such a space say little. Unless that guess `is_learned` by a value learner,
    it may lack much, and the products need fewer rows.
    """
    count = int(np.clip(len(states) // _ROWS_A_FUNCTION, _FEWEST_FUNCTIONS, _MOST_FUNCTIONS))
    reals, first = kinds.standardised(states), orthonormal(guesses[:, :1])[:, 1:]
    if reals.shape[1] > count // 2:
        reals = orthonormal(reals)[:, 1 : count // 2 + 1]
    pairs = list(combinations_with_replacement(range(reals.shape[1]), 2))
    has_room = len(pairs) <= (count if is_learned else max(count, min(len(states) // _ROWS_A_PRODUCT, _MOST_PRODUCTS)))
    products = [reals[:, one] * reals[:, other] for one, other in pairs] if has_room else []
    is_small = reals.shape[1] <= _FEW_FEATURES
    regions = _regions(np.hstack([reals, first]), count) if is_small else _regions(first, _LEVELS)
    return orthonormal(
        np.column_stack([guesses, reals, *products, *_commonest_categories(kinds, states, count), regions])
    )


def departure_basis(kinds: FeatureKinds, states: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """[N, P]: how continuous actions that differ from the policy's by `departures` [N, A] may change the value."""
    scaled = departures / np.sqrt(np.mean(departures**2, axis=0)).clip(min=1e-12)
    pairs = list(combinations_with_replacement(range(scaled.shape[1]), 2))
    pairs = pairs if len(pairs) <= _MOST_FUNCTIONS // 2 else [(index, index) for index in range(scaled.shape[1])]
    leading = orthonormal(kinds.standardised(states))[:, : _MOST_FUNCTIONS // scaled.shape[1] + 1]
    slopes = (scaled[:, :, None] * leading[:, None]).reshape(len(states), -1)
    return np.column_stack([slopes, *(scaled[:, first] * scaled[:, second] for first, second in pairs)])


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A constant, and then what the columns span besides: uncorrelated, of unit variance, the strongest first."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    varying = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    variances, directions = np.linalg.eigh(varying.T @ varying / len(columns))
    kept = np.flatnonzero(variances > 1e-6)[::-1]
    return np.column_stack([np.ones(len(columns)), varying @ (directions[:, kept] / np.sqrt(variances[kept]))])


def _commonest_categories(kinds: FeatureKinds, states: np.ndarray, most: int) -> list[np.ndarray]:
    found = [
        (count, index, value)
        for index in kinds.categories
        for value, count in zip(*np.unique(states[:, index], return_counts=True), strict=True)
    ]
    return [states[:, index] == value for _, index, value in sorted(found, reverse=True)[:most]]


def _regions(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's shares [S, C] in overlapping clusters. A function that only a few points had would be unstable."""
    if not points.shape[1]:
        return points
    rng = np.random.default_rng(0)
    some = points[some_rows(len(points), _CLUSTERED_ROWS, 0)]
    with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
        centres = kmeans2(some, min(count, len(np.unique(some, axis=0))), minit="points", rng=rng)[0]
    squares = cdist(points, centres, "sqeuclidean")
    return softmax(-squares / (_OVERLAP * squares.min(axis=1).mean() + 1e-12), axis=1)
