"""The terms of a regression: slopes, steps and categories, and products of two.

Trees need thousands of rows to learn a product or a square. With hundreds, what they miss of a cause of both action and
outcome would be taken for an effect. So such terms are searched for directly, much as in MARS (Friedman 1991).
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

# A term is [2, 5]: two factors, each with these entries. A flag is 1 from over `low` to `high`, and a slope is the
# input clipped to those. `centre` is then taken off.
_INPUT, _IS_FLAG, _LOW, _HIGH, _CENTRE = range(5)
ONE = np.array([0, 1, -np.inf, np.inf, 0])
_MOST_CATEGORIES, _FEWEST_ROWS = 300, 8
_ROUNDS, _SHORTLIST, _MOST_TERMS, _ROWS_A_TERM, _MOST_PAIRED, _MOST_PARENTS = 5, 12, 40, 10, 200, 4


def values_of(terms: np.ndarray, table: np.ndarray) -> np.ndarray:
    """[B, T], of `terms` [T, 2, 5] at the rows of `table` [B, D]."""
    found = np.empty((len(terms), len(table)))
    for index, (first, second) in enumerate(terms):
        found[index] = _factor(first, table) * _factor(second, table)
    return found.T


def _factor(factor: np.ndarray, table: np.ndarray) -> np.ndarray | float:
    if factor[_IS_FLAG] and np.isinf(factor[[_LOW, _HIGH]]).all():
        return 1.0
    column, low, high = table[:, int(factor[_INPUT])].astype(np.float64), factor[_LOW], factor[_HIGH]
    return ((low < column) & (column <= high) if factor[_IS_FLAG] else column.clip(low, high)) - factor[_CENTRE]


def plain_terms(table: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """A slope for each number in the `table` [N, D] that varies, and a flag for each common category."""
    found = []
    for index, column in enumerate(table.T):
        if is_category[index]:
            values, counts = np.unique(column, return_counts=True)
            common = np.argsort(-counts, kind="stable")[int(len(values) <= 2) : _MOST_CATEGORIES]
            found += [[index, 1, values[at] - 0.5, values[at] + 0.5, counts[at] / len(column)] for at in common]
        elif np.ptp(column) > 0:
            found.append([index, 0, column.min(), column.max(), column.mean(dtype=np.float64)])
    return _alone(found)


def _alone(factors: Sequence) -> np.ndarray:
    return np.array([[each, ONE] for each in factors], float).reshape(-1, 2, 5)
