"""Conditions on one feature, with round cuts in the user's units. They are chosen without a look at any outcome."""

from typing import Literal, NamedTuple

import numpy as np

Relation = Literal["<=", ">", "==", "!="]
_HOLDS = {"<=": np.less_equal, ">": np.greater, "==": np.equal, "!=": np.not_equal}
# A cut may pass this share of the rows to become rounder. A rarer category gets no condition of its own.
_LEEWAY, _RAREST = 0.015, 0.03


class Condition(NamedTuple):
    """On the `feature` with that index, as it is stored."""

    feature: int
    relation: Relation
    value: float

    def holds(self, features: np.ndarray) -> np.ndarray:
        """Booleans [B]. Features are stored in single precision, in which a logged 0.1 must not be over 0.1."""
        return _HOLDS[self.relation](np.asarray(features[:, self.feature], np.float32), np.float32(self.value))

    def implies(self, other: "Condition") -> bool:
        if self.feature != other.feature:
            return False
        if self.relation == "==":
            return bool(_HOLDS[other.relation](self.value, other.value))
        is_tighter = self.value == other.value or self.relation == ("<=" if self.value < other.value else ">")
        return self.relation == other.relation and is_tighter


Split = tuple[Condition, Condition]


def splits(features: np.ndarray, is_category: np.ndarray, parts: int) -> list[Split]:
    """Conditions and their opposites, which cut each of the features [N, D] into about that many equal `parts`."""
    found: list[Split] = []
    for feature, column in enumerate(features.T):
        values, counts = np.unique(column, return_counts=True)
        if len(values) < 2:
            continue
        if not is_category[feature]:
            cuts = {round_cut(values, counts.cumsum() / len(column), part / parts) for part in range(1, parts)}
            found += [(Condition(feature, "<=", cut), Condition(feature, ">", cut)) for cut in sorted(cuts)]
        elif len(values) == 2:
            found.append((Condition(feature, "==", float(values[0])), Condition(feature, "==", float(values[1]))))
        else:
            commonest = np.argsort(-counts, kind="stable")[: 2 * parts]
            common = values[commonest[counts[commonest] >= _RAREST * len(column)]].tolist()
            found += [(Condition(feature, "==", each), Condition(feature, "!=", each)) for each in common]
    return found


def round_cut(values: np.ndarray, shares: np.ndarray, share: float) -> float:
    """The roundest number with about that `share` of rows at or under it, by the `shares` of the sorted `values`."""
    first, middle, last = np.searchsorted(shares, share + _LEEWAY * np.arange(-1, 2)).clip(max=len(values) - 2)
    aim, size = float(values[middle]), float(np.abs(values[[first, last + 1]]).max())
    coarsest = -int(np.ceil(np.log10(size)))
    for digits in range(coarsest, coarsest + 9):
        for cut in (round(aim, digits), round(aim + 0.5 * 10.0**-digits, digits)):
            if values[first] <= np.float32(cut) < values[last + 1]:
                return cut + 0.0
    return aim
