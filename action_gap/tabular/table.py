"""A policy that looks its values up."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from action_gap.policy import ValuePolicy
from action_gap.spec import Spec


class TablePolicy(ValuePolicy):
    """Values [S, A] for states [S, D]. A state or an action that is not in the table is worth -inf.

    A table that is to give intervals also keeps what `_unshrunk` gives, as [3, S, A].
    """

    kind = "table"

    def __init__(
        self, spec: Spec, states: np.ndarray, values: np.ndarray, irresolution: int, unshrunk: np.ndarray | None = None
    ) -> None:
        self.spec = spec
        self.irresolution = irresolution
        self.states = states.astype(np.float32)
        self.values, self._layers = values, unshrunk
        self._row = {tuple(state): row for row, state in enumerate(self.states.tolist())}
        self._padded = np.vstack([values, np.full(values.shape[1], -np.inf)])

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self._padded[self._rows(features)]

    def _unshrunk(self, features: np.ndarray) -> np.ndarray | None:
        if self._layers is None:
            return None
        rows = self._rows(features)
        return np.where(rows[:, None] >= 0, self._layers[:, rows], -np.inf)

    def _rows(self, features: np.ndarray) -> np.ndarray:
        return np.array([self._row.get(tuple(state), -1) for state in features.tolist()], np.int64)

    def save(self, folder: Path) -> None:
        layers: dict[str, Any] = {} if self._layers is None else {"unshrunk": self._layers}
        np.savez(folder / "values.npz", states=self.states, values=self.values, **layers)

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / "values.npz", allow_pickle=False) as arrays:
            return cls(spec, arrays["states"], arrays["values"], irresolution, arrays.get("unshrunk"))
