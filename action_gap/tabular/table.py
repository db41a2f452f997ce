"""A policy that looks its values up."""

from pathlib import Path
from typing import Self

import numpy as np

from action_gap.policy import ValuePolicy
from action_gap.spec import Spec


class TablePolicy(ValuePolicy):
    """Values [S, A] for states [S, D]. A state or an action that is not in the table is worth -inf."""

    kind = "table"

    def __init__(self, spec: Spec, states: np.ndarray, values: np.ndarray, irresolution: int) -> None:
        self.spec = spec
        self.irresolution = irresolution
        self.states = states.astype(np.float32)
        self.values = values
        self._row = {tuple(state): row for row, state in enumerate(self.states.tolist())}
        self._padded = np.vstack([values, np.full(values.shape[1], -np.inf)])

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self._padded[[self._row.get(tuple(state), -1) for state in features.tolist()]]

    def save(self, folder: Path) -> None:
        np.savez(folder / "values.npz", states=self.states, values=self.values)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / "values.npz", allow_pickle=False) as arrays:
            return cls(spec, arrays["states"], arrays["values"], irresolution)
