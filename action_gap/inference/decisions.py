"""The arrays of a log, each under the name of its role."""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.thumbnails import thumbnail_shape
from action_gap.spec import Spec


class FeatureKinds(NamedTuple):
    """Which features [D] are categories, and the number from which each of those counts."""

    is_category: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, spec: Spec) -> Self:
        if spec.picture:
            count = math.prod(thumbnail_shape(spec.shape))
            return cls(np.zeros(count, bool), np.zeros(count, np.float32))
        is_category = np.array([bool(feature.categories) for feature in spec.features])
        return cls(is_category, is_category * np.array([feature.start for feature in spec.features], np.float32))

    @property
    def categories(self) -> list[int]:
        return np.flatnonzero(self.is_category).tolist()

    def coded(self, features: np.ndarray) -> np.ndarray:
        """The features [B, D] with each category counted from 0, as LightGBM needs them."""
        return features - self.starts

    def scales(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre [D] of each feature, and a factor [D] for unit spread. It is 0 for categories and constants."""
        centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        is_real = ~self.is_category & (np.ptp(features, axis=0) > 0)
        return centre, np.divide(1, spread, out=np.zeros_like(spread), where=is_real)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        """The real features that vary [B, R], with mean 0 and spread 1."""
        centre, factor = self.scales(features)
        return ((features - centre) * factor)[:, factor > 0]


@dataclass(frozen=True)
class Decisions:
    """N logged choices among `action_count` actions, each episode's together and in order.

    `features` is [N, D], `allowed` is [N, A] or None for all, and the other arrays are [N]. Only rows of different
    `clusters` are independent. `discounts` weigh what follows a row, and are 0 where it terminates. `logged_chances`
    are those of the actions taken, if the log has them. `next_features` [N, D] are NaN where they are not known.
    """

    kinds: FeatureKinds
    action_count: int
    features: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    episodes: np.ndarray
    steps: np.ndarray
    clusters: np.ndarray
    allowed: np.ndarray | None = None
    logged_chances: np.ndarray | None = None
    next_features: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def select(self, rows: np.ndarray) -> Self:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: each[rows] for name, each in arrays.items() if isinstance(each, np.ndarray)})

    @property
    def cluster_count(self) -> int:
        return len(np.unique(self.clusters))

    @property
    def took(self) -> np.ndarray:
        """Booleans [N, A]."""
        return self.actions[:, None] == np.arange(self.action_count)

    @property
    def offered(self) -> np.ndarray:
        """Booleans [N, A], with or without masks."""
        return np.ones((len(self), self.action_count), bool) if self.allowed is None else self.allowed

    @property
    def follows(self) -> np.ndarray:
        """Booleans [N] for the rows that are the next step of the row before."""
        return np.append(False, (np.diff(self.episodes) == 0) & (np.diff(self.steps) == 1) & (self.discounts[:-1] > 0))

    def of_taken(self, by_action: np.ndarray) -> np.ndarray:
        """Each row's entry [N] for its logged action, from [N, A]."""
        return by_action[np.arange(len(self)), self.actions]


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows, where each first occurs, and each row's place among them. Comparing bytes is much faster."""
    table = np.ascontiguousarray(table)
    _, first, place = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return table[first], first, place
