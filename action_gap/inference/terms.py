"""The terms of a regression: slopes, hinges, steps and categories, and products of two of those factors."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

MOST_CATEGORIES = 300


class Factor(NamedTuple):
    """A `column` clipped to `low` and `high`, or a flag for its being over `low` and at most `high`, less `centre`."""

    column: int
    is_flag: bool
    low: float
    high: float
    centre: float

    def at(self, table: np.ndarray) -> np.ndarray:
        """[B], for the rows of `table` [B, D]."""
        if self == ONE:
            return np.ones(len(table))
        values = table[:, self.column].astype(np.float64)
        inside = (self.low < values) & (values <= self.high) if self.is_flag else values.clip(self.low, self.high)
        return inside - self.centre

    def centred(self, table: np.ndarray) -> "Factor":
        return self._replace(centre=self.centre + float(self.at(table).mean()))


ONE = Factor(0, True, -np.inf, np.inf, 0.0)
Term = tuple[Factor, Factor]


def values_of(terms: list[Term], table: np.ndarray) -> np.ndarray:
    """[B, T], at the rows of `table` [B, D]."""
    table, found = np.asfortranarray(table), np.empty((len(terms), len(table)))
    for index, (first, second) in enumerate(terms):
        found[index] = first.at(table) if second == ONE else first.at(table) * second.at(table)
    return found.T


def spreads(values: np.ndarray) -> np.ndarray:
    """What to divide terms' `values` [N, T] by. It is infinite for those that never vary."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)


def alone(factors: Iterable[Factor]) -> list[Term]:
    return [(each, ONE) for each in factors]


def plain_factors(table: np.ndarray, is_category: np.ndarray) -> list[Factor]:
    """A slope for each number in the `table` [N, D] that varies, and a flag for each category, the commonest first.

    A slope stays level beyond the values seen, so that one far row cannot get a wild prediction.
    """
    found = []
    for index, column in enumerate(table.T):
        if is_category[index]:
            values, counts = np.unique(column, return_counts=True)
            common = np.argsort(-counts, kind="stable")[int(len(values) <= 2) : MOST_CATEGORIES]
            for value, count in zip(values[common].tolist(), counts[common].tolist(), strict=True):
                found.append(Factor(index, True, value - 0.5, value + 0.5, count / len(column)))
        elif (low := float(column.min())) < (high := float(column.max())):
            found.append(Factor(index, False, low, high, float(column.mean(dtype=np.float64))))
    return found


def hinges(factors: list[Factor], table: np.ndarray, shares: list[float]) -> list[Factor]:
    """For each slope among the `factors`, its part above each of those quantiles."""
    return [
        slope._replace(low=knot).centred(table)
        for slope in factors
        if not slope.is_flag
        for knot in np.unique(np.quantile(table[:, slope.column], shares, method="lower")).tolist()
        if slope.low < knot < slope.high
    ]


def ramps(column: int, table: np.ndarray, count: int) -> list[Factor]:
    """The column's parts between its quantiles, whose weighted sums are broken lines. Thin tails get more."""
    shares = np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2
    knots = np.unique(np.quantile(table[:, column], shares, method="lower")).tolist()
    return [Factor(column, False, low, high, 0.0).centred(table) for low, high in pairwise(knots)]


def step(column: int, cut: float, table: np.ndarray) -> Factor:
    return Factor(column, True, cut, np.inf, 0.0).centred(table)


def stored(terms: list[Term]) -> np.ndarray:
    """[T, 2, 5]."""
    return np.array(terms, np.float64).reshape(-1, 2, len(ONE))


def restored(array: np.ndarray) -> list[Term]:
    def factor(column: float, is_flag: float, *rest: float) -> Factor:
        return Factor(int(column), bool(is_flag), *rest)

    return [(factor(*first), factor(*second)) for first, second in array.tolist()]
