"""The values that a policy's training rows had, to tell new rows that are nothing like them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from action_gap.data.memory import Memory

# As a share of a feature's range.
_FAR = 0.5


@dataclass(frozen=True)
class Ranges:
    """For each feature, its `low` and `high`. `unseen` has the categories between those that never occurred."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    unseen: dict[str, tuple[int, ...]] = field(default_factory=dict)
    masked: bool = False

    @classmethod
    def of(cls, rows: Memory, is_sample: bool, masked: bool) -> Self:
        if rows.spec.picture:
            return cls((), (), {}, masked)
        states = rows.observations
        unseen = {
            feature.name: tuple(np.setdiff1d(feature.start + np.arange(feature.categories), column).tolist())
            for feature, column in zip(rows.spec.features, states.T, strict=True)
            if feature.categories and not is_sample
        }
        return cls(tuple(states.min(axis=0).tolist()), tuple(states.max(axis=0).tolist()), unseen, masked)

    def is_outside(self, index: int, name: str, values: np.ndarray) -> np.ndarray:
        low, high = self.low[index], self.high[index]
        margin = _FAR * (high - low) or 1e-6 * abs(low)
        return (values < low - margin) | (values > high + margin) | np.isin(values, self.unseen.get(name, ()))
