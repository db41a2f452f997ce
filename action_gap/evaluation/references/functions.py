"""A Python function as a reference."""

from collections.abc import Callable
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.evaluation.references.interface import Reference, answer_of
from action_gap.metrics.shortfalls import climb
from action_gap.spec import ContinuousActions


class FunctionReference(Reference):
    """Observations [B, D] to values [B, A] or, for continuous actions, observations and actions to values [B]."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __str__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def values(self, rows: Memory) -> np.ndarray:
        return self._function(rows.observations)

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        def worth(tried: np.ndarray) -> np.ndarray:
            values = answer_of(self, self._function, rows.observations, tried)
            if values.shape != (len(rows),):
                raise DataError(f"The reference {self} must return a value for each row, not shape {values.shape}.")
            return values

        space = rows.spec.actions
        assert isinstance(space, ContinuousActions)
        # The true values hold everywhere, so the search may leave the logged actions far behind.
        stride = np.ptp(np.vstack([rows.actions, actions]), axis=0)
        starts = [actions, rows.actions, np.roll(rows.actions, len(rows) // 2, axis=0)]
        _, best = climb(worth, starts, np.where(stride > 0, stride, 1.0), *space.bounds)
        return np.maximum(best - worth(actions), 0.0)
