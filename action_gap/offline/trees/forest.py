"""Boosted trees that give each action a value: one set for what the actions share, and one for how they differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from action_gap.inference.boosting import lightgbm

_PAIRS_AT_ONCE = 50_000


@dataclass
class Forest:
    """A sum of trees, whose leaves have the `values` [T, leaves].

    The trees read the features, their projections on a few `directions` [D, K], and, if they are given, the actions.
    A tree cuts along one input at a time, so a projection spares it a staircase wherever a sum of features matters.
    """

    trees: lightgbm.Booster
    directions: np.ndarray
    values: np.ndarray

    def leaves(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """The leaf [T, B] that each row reaches in each tree."""
        reached = np.empty((len(self.values), len(features)), np.uint8)
        for first in range(0, len(features), _PAIRS_AT_ONCE):
            rows = slice(first, first + _PAIRS_AT_ONCE)
            table = inputs(features[rows], self.directions, None if actions is None else actions[rows])
            reached[:, rows] = np.transpose(self.trees.predict(table, pred_leaf=True, num_threads=1))
        return reached

    def total(self, leaves: np.ndarray) -> np.ndarray:
        total = np.zeros(leaves.shape[1])
        for values, reached in zip(self.values, leaves, strict=True):
            total += values.take(reached)
        return total

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        text = np.frombuffer(self.trees.model_to_string().encode(), np.uint8)
        return {f"{name}_trees": text, f"{name}_directions": self.directions, f"{name}_values": self.values}

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, np.ndarray]) -> Self:
        trees = lightgbm.Booster(model_str=arrays[f"{name}_trees"].tobytes().decode())
        return cls(trees, arrays[f"{name}_directions"], arrays[f"{name}_values"])


@dataclass
class ActionForests:
    """A function of a state and an action: a `base` [A] for the action, `shared` trees of the state, and trees of both.

    The last are fitted only to what the shared trees leave, so the variation between states does not blur the gaps.
    """

    base: np.ndarray
    shared: Forest
    own: Forest

    def values(self, features: np.ndarray, actions: int) -> np.ndarray:
        """[B, A]"""
        values = np.empty((len(features), actions))
        size = max(_PAIRS_AT_ONCE // actions, 1)
        for first in range(0, len(features), size):
            some = features[first : first + size]
            shared = self.shared.total(self.shared.leaves(some))
            own = self.own.total(self.own.leaves(some.repeat(actions, axis=0), np.tile(np.arange(actions), len(some))))
            values[first : first + size] = self.base + shared[:, None] + own.reshape(-1, actions)
        return values

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}_base": self.base} | self.shared.arrays(f"{name}_shared") | self.own.arrays(f"{name}_own")

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, np.ndarray]) -> Self:
        shared, own = (Forest.from_arrays(f"{name}_{part}", arrays) for part in ("shared", "own"))
        return cls(arrays[f"{name}_base"], shared, own)


def inputs(features: np.ndarray, directions: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
    """The action comes twice: as a number, in case neighbours are alike, and as a category, in case they are not."""
    # Unlike a matrix product, einsum gives a row the same bits in any batch, and so the same leaves.
    columns = [features, np.einsum("bd,dk->bk", features.astype(np.float64), directions)]
    return np.column_stack(columns if actions is None else [*columns, actions, actions]).astype(np.float32)
