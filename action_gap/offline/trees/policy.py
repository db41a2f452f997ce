from pathlib import Path
from typing import Any, Self

import numpy as np

from action_gap.inference.decisions import FeatureKinds
from action_gap.offline.trees.forest import ActionForests
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec

_FILE = "trees.npz"


class TreesPolicy(ValuePolicy):
    """An action's value is its `reward` plus the mean of a few estimates of its discounted future, within `bounds`.

    An action that was never `taken` is worth -inf.
    """

    kind = "trees"

    def __init__(
        self,
        spec: Spec,
        irresolution: int,
        reward: ActionForests,
        futures: list[ActionForests],
        bounds: np.ndarray,
        taken: np.ndarray,
    ) -> None:
        self.spec, self.irresolution = spec, irresolution
        self._reward, self._futures, self._bounds, self._taken = reward, futures, bounds, taken

    def _values(self, features: np.ndarray) -> np.ndarray:
        features, actions = FeatureKinds.of(self.spec).coded(features), len(self._taken)
        future = sum(forests.values(features, actions) for forests in self._futures) / len(self._futures)
        values = self._reward.values(features, actions) + future
        return np.where(self._taken, np.clip(values, *self._bounds), -np.inf)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = self._reward.arrays("reward") | {"futures": np.array(len(self._futures))}
        for number, forests in enumerate(self._futures):
            arrays |= forests.arrays(f"future{number}")
        np.savez_compressed(folder / _FILE, bounds=self._bounds, taken=self._taken, **arrays)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        # The archive's checksums catch damage before LightGBM, whose parser trusts its input, reads the trees' text.
        with np.load(folder / _FILE, allow_pickle=False) as archive:
            arrays = dict(archive)
        reward = ActionForests.from_arrays("reward", arrays)
        futures = [ActionForests.from_arrays(f"future{number}", arrays) for number in range(arrays["futures"])]
        return cls(spec, irresolution, reward, futures, arrays["bounds"], arrays["taken"])
