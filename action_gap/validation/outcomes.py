"""Each decision's predicted advantage beside its realised one (the R-learner's residuals: Nie and Wager 2021)."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.data.cross_fitting import unexplained
from action_gap.data.memory import Memory
from action_gap.metrics.gaps import action_gaps, unwidened, usual_values
from action_gap.offline.objective import Objective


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
        is_new = (rows.next_observations != np.roll(rows.observations, -1, axis=0)).any(axis=1)
        is_new |= rows.episode_ids != np.roll(rows.episode_ids, -1)
        is_new[-1] = True
        allowed = rows.allowed
        if allowed is not None and rows.next_allowed is not None:
            is_new |= (rows.next_allowed != np.roll(allowed, -1, axis=0)).any(axis=1)
            allowed = np.concatenate([allowed, rows.next_allowed[is_new & goes_on]])
        reached = np.where(is_new, len(rows) + np.cumsum(is_new & goes_on) - 1, np.arange(len(rows)) + 1)
        states = np.concatenate([rows.observations, rows.next_observations[is_new & goes_on]])
        return cls(states, allowed, np.where(goes_on, reached, -1))

    def outcomes(self, rows: Memory, values: np.ndarray, objective: Objective) -> np.ndarray:
        """What each row's value [N] should be on average, given the `values` [S, A]. NaN where that is unknown."""
        if objective.horizon is not None:
            return rows.returns(objective.gamma, objective.horizon)
        later = np.where(self.reached >= 0, values.max(axis=1)[self.reached], np.where(rows.terminated, 0, np.nan))
        return rows.rewards + objective.gamma**rows.durations * np.where(np.isfinite(later), later, np.nan)


class Advantages(NamedTuple):
    """For the `rows` that can be judged, relative to what the behaviour usually does in each state.

    `predicted` [N, A] is each action's advantage, and 0 where it has no value. `realised` [N] is the outcome's.
    """

    rows: Memory
    chances: np.ndarray
    predicted: np.ndarray
    realised: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(
        cls, rows: Memory, visited: Visited, values: np.ndarray, chances: np.ndarray, objective: Objective
    ) -> Self | None:
        """From `values` [S, A] and the behaviour's `chances` [N, A]. None if no row has a value and an outcome."""
        values = unwidened(np.asarray(values, np.float64), objective.alpha, objective.clip)
        outcomes, values = visited.outcomes(rows, values, objective), values[: len(rows)]
        is_judged = np.isfinite(outcomes) & np.isfinite(values[np.arange(len(rows)), rows.actions])
        if not is_judged.any():
            return None
        rows, values, outcomes = rows.select(is_judged), values[is_judged], outcomes[is_judged]
        chances, usual = usual_values(values, chances[is_judged])
        realised = unexplained(rows, outcomes - usual, np.column_stack([usual, values.max(axis=1) - usual]))
        predicted = np.where(np.isfinite(values), values - usual[:, None], 0.0)
        return cls(rows, chances, predicted, realised, action_gaps(values))

    def of_actions(self, actions: np.ndarray) -> np.ndarray:
        return self.predicted[np.arange(len(actions)), actions]
