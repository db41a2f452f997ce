"""The one seeded split. `clusters` [N] names the rows that belong together, and a split never parts them."""

from collections.abc import Sequence

import numpy as np

# A fit leaves out one fold. With few rows it can spare only a small one, and with many, fewer fits save time.
_FOLDS_OF_FEW_ROWS, _FOLDS_OF_MANY_ROWS, _MANY_ROWS = 5, 2, 20_000
_STRETCHES = 20
# Fewer clusters can spare none, and one with this share of the rows is too large to spare.
FEWEST_TO_SPARE, _TOO_LARGE = 5, 0.3


def ranks(clusters: np.ndarray, seed: int) -> np.ndarray:
    """Each row's cluster's place [N], from 0, in the seed's order of the clusters."""
    names, index = np.unique(clusters, return_inverse=True)
    return np.argsort(np.random.default_rng(seed).permutation(len(names)))[index]


def held_out(clusters: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Booleans [N] for that share of the clusters. Of two or more, neither side gets none."""
    order = ranks(clusters, seed)
    return order < np.clip(round(share * (order.max() + 1)), 1, order.max())


def spared(clusters: np.ndarray, share: float, seed: int, wanted: Sequence[int] = ()) -> np.ndarray:
    """`held_out` for a fit that never asked for it: no very large cluster goes, nor, if possible, a `wanted` row's."""
    _, index, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    may_go = sizes <= _TOO_LARGE * len(index)
    if (is_ordinary := may_go & ~np.isin(np.arange(len(sizes)), index[list(wanted)])).any():
        may_go = is_ordinary
    goes = may_go.copy()
    if may_go.sum() > 1:
        goes[may_go] = held_out(np.flatnonzero(may_go), share * len(sizes) / may_go.sum(), seed)
    return goes[index]


def folds(clusters: np.ndarray, seed: int, count: int | None = None) -> np.ndarray:
    """Each row's fold [N], from 0. By default their `count` suits the number of rows."""
    count = count or (_FOLDS_OF_MANY_ROWS if len(clusters) > _MANY_ROWS else _FOLDS_OF_FEW_ROWS)
    return ranks(stretches(clusters), seed) % count


def stopping_rows(clusters: np.ndarray, seed: int) -> np.ndarray:
    """Booleans [N] for the part of a fit's own rows that tells it when to stop. It never stops on those it predicts."""
    return folds(clusters, seed, _FOLDS_OF_FEW_ROWS) == 0


def stretches(clusters: np.ndarray) -> np.ndarray:
    """The clusters, but any with over a fifth of the rows is cut up, so that a few long episodes still fill folds."""
    _, index, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if not (is_long := sizes > len(index) / _FOLDS_OF_FEW_ROWS).any():
        return index
    piece = _places(index) // max(len(index) // _STRETCHES, 1) * is_long[index]
    return index * (piece.max() + 1) + piece


def halves(clusters: int, members: int, seed: int) -> np.ndarray:
    """Booleans [M, G]: each member has half of that many clusters, and each cluster is in half of the members.

    Clusters are paired, and each pair is split among the members in a way of its own. That gives M - 1 degrees of
    freedom, where members in complementary pairs would give M / 2.
    """
    rng = np.random.default_rng(seed)
    firsts = rng.permuted(np.tile(np.arange(members) % 2 == 0, ((clusters + 1) // 2, 1)), axis=1)
    return np.concatenate([firsts, ~firsts])[rng.permutation(clusters)].T


def resampled(clusters: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """How many times [N, R] each row is in each bootstrap resample of the clusters."""
    names, index = np.unique(clusters, return_inverse=True)
    return np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples).T[index]


def some_clusters(clusters: np.ndarray, rows: int, seed: int, longest: int | None = None) -> np.ndarray:
    """Booleans [N] for enough clusters to give that many `rows`, with at most the first `longest` of each."""
    order = ranks(clusters, seed)
    is_early = np.ones(len(order), bool) if longest is None else _places(order) < longest
    return is_early & (order <= np.searchsorted(np.bincount(order, is_early).cumsum(), rows))


def some_rows(rows: int, most: int, seed: int) -> np.ndarray:
    """The indices, in order, of at most that many of the rows."""
    return np.sort(np.random.default_rng(seed).choice(rows, min(rows, most), replace=False))


def _places(index: np.ndarray) -> np.ndarray:
    """How many earlier rows [N] have the same number."""
    order, sizes = np.argsort(index, kind="stable"), np.bincount(index)
    places = np.empty(len(index), np.int64)
    places[order] = np.arange(len(index)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return places
