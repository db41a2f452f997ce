from pathlib import Path
from typing import Self

import numpy as np

from action_gap.offline.trees.forest import ActionForests, coded
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec

_FILE = "trees.npz"


class TreesPolicy(ValuePolicy):
    """An action's value is its `reward` plus its discounted `future`, kept within `bounds`, if it was ever `taken`."""

    kind = "trees"

    def __init__(
        self,
        spec: Spec,
        irresolution: int,
        reward: ActionForests,
        future: ActionForests,
        bounds: np.ndarray,
        taken: np.ndarray,
    ) -> None:
        self.spec, self.irresolution = spec, irresolution
        self._reward, self._future, self._bounds, self._taken = reward, future, bounds, taken

    def _values(self, features: np.ndarray) -> np.ndarray:
        features, actions = coded(self.spec, features), len(self._taken)
        values = self._reward.values(features, actions) + self._future.values(features, actions)
        return np.where(self._taken, np.clip(values, *self._bounds), -np.inf)

    def save(self, folder: Path) -> None:
        arrays = self._reward.arrays("reward") | self._future.arrays("future")
        np.savez_compressed(folder / _FILE, bounds=self._bounds, taken=self._taken, **arrays)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        # The archive's checksums catch damage before LightGBM, whose parser trusts its input, reads the trees' text.
        with np.load(folder / _FILE, allow_pickle=False) as archive:
            arrays = dict(archive)
        reward, future = (ActionForests.from_arrays(name, arrays) for name in ("reward", "future"))
        return cls(spec, irresolution, reward, future, arrays["bounds"], arrays["taken"])
