"""The states that logged rows start from or reach, each of which a model then values once."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.pictures import concatenate, identities


class Visited(NamedTuple):
    """The `states` [S, D] that rows start from, in order, and then the others that they reach.

    `reached` [N] gives each row's next state among them, or -1 if it has none.
    """

    states: np.ndarray
    allowed: np.ndarray | None
    reached: np.ndarray

    @classmethod
    def of(cls, rows: Memory) -> Self:
        goes_on = rows.usable & ~rows.terminated
        left, later = np.split(identities(concatenate([rows.observations, rows.next_observations])), 2)
        is_new = (later != np.roll(left, -1, axis=0)).any(axis=1)
        is_new |= rows.episode_ids != np.roll(rows.episode_ids, -1)
        is_new[-1] = True
        allowed = rows.allowed
        if allowed is not None and rows.next_allowed is not None:
            is_new |= (rows.next_allowed != np.roll(allowed, -1, axis=0)).any(axis=1)
            allowed = np.concatenate([allowed, rows.next_allowed[is_new & goes_on]])
        reached = np.where(is_new, len(rows) + np.cumsum(is_new & goes_on) - 1, np.arange(len(rows)) + 1)
        states = concatenate([rows.observations, rows.next_observations[is_new & goes_on]])
        return cls(states, allowed, np.where(goes_on, reached, -1))

    def outcomes(self, rows: Memory, values: np.ndarray, gamma: float, horizon: float | None) -> np.ndarray:
        """What each row's value [N] should be on average, given the `values` [S, A]. NaN where that is unknown."""
        if horizon is not None:
            return rows.returns(gamma, horizon)
        later = np.where(self.reached >= 0, values.max(axis=1)[self.reached], np.where(rows.terminated, 0, np.nan))
        return rows.rewards + gamma**rows.durations * np.where(np.isfinite(later), later, np.nan)
