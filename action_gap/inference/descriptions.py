"""A few conditions on the features that pick out a given set of rows, as nearly as they can."""

from typing import NamedTuple

import numpy as np

from action_gap.inference.conditions import Condition, Relation, round_cut
from action_gap.inference.decisions import Decisions
from action_gap.inference.folds import some_rows

_MOST_CONDITIONS, _MOST_CELLS, _FEWEST_SAMPLED, _FEWEST_ROWS = 3, 200_000, 500, 5
# In correlation with the set: what a description must reach, and what a further condition must add.
_LEAST_AGREEMENT, _LEAST_STEP = 0.6, 0.04


class Description(NamedTuple):
    """The rows that meet all the `conditions`, or with `all_but` the others. It is right for an `accuracy` of rows."""

    conditions: tuple[Condition, ...]
    all_but: bool
    accuracy: float


def described(rows: Decisions, among: np.ndarray, chosen: np.ndarray) -> Description | None:
    """The `chosen` [N] rows `among` [N] others. None if they are nearly all or none, or if no description is close."""
    most = max(_MOST_CELLS // max(rows.features.shape[1], 1), _FEWEST_SAMPLED)
    some = np.flatnonzero(among)[some_rows(int(among.sum()), most, 0)]
    rows, chosen = rows.select(some), chosen[some]
    if min(chosen.sum(), (~chosen).sum()) < _FEWEST_ROWS:
        return None
    found = [(*_narrowed(rows, chosen != all_but), all_but) for all_but in (False, True)]
    # "All but" is harder to read, so it counts as half a condition.
    agreement, conditions, met, all_but = max(
        found, key=lambda each: each[0] - _LEAST_STEP * (len(each[1]) + each[3] / 2)
    )
    accuracy = float(np.mean((met != all_but) == chosen))
    return Description(conditions, all_but, accuracy) if agreement >= _LEAST_AGREEMENT else None


def _narrowed(rows: Decisions, wanted: np.ndarray) -> tuple[float, tuple[Condition, ...], np.ndarray]:
    """Conditions, added greedily: their agreement with `wanted` [N], themselves, and the rows [N] that meet them."""
    agreement, conditions, met = 0.0, [], np.ones(len(rows), bool)
    for _ in range(_MOST_CONDITIONS):
        candidates = (each for feature in range(rows.features.shape[1]) for each in _best(rows, feature, wanted, met))
        reached, condition = max(candidates, key=lambda each: each[0], default=(0.0, None))
        if condition is None or reached < agreement + _LEAST_STEP:
            break
        agreement, met = reached, met & condition.holds(rows.features)
        conditions.append(condition)
    return agreement, tuple(conditions), met


def _best(rows: Decisions, feature: int, wanted: np.ndarray, met: np.ndarray) -> list[tuple[float, Condition]]:
    """For each relation, the best further condition on a `feature`, with the agreement that it would reach."""
    values, index = np.unique(rows.features[met, feature], return_inverse=True)
    if len(values) < 2:
        return []
    counts = np.stack([np.bincount(index), np.bincount(index, wanted[met])])
    is_level = rows.kinds.is_category[feature] or len(values) == 2
    first, found = counts if is_level else counts.cumsum(axis=1)[:, :-1], []
    relations: list[Relation] = ["==", "!="] if is_level else ["<=", ">"]
    for relation, (sizes, hits) in zip(relations, (first, counts.sum(axis=1, keepdims=True) - first), strict=True):
        correlations = (hits - sizes * wanted.mean()) / (np.sqrt(sizes * (len(wanted) - sizes)) * wanted.std())
        at = int(correlations.argmax())
        value = float(values[at]) if is_level else round_cut(values[at : at + 2], np.array([0.5, 1]), 0.5)
        found.append((float(correlations[at]), Condition(feature, relation, value)))
    return found
