"""What logged episodes earned, to hold a policy's values against.

A good policy may be worth more than any logged episode, but something in the logs must pay for that. The best logged
action has Q <= r + discount Q, so its mean reward is at least (1 - discount) Q. Values that no episode earned, and that
the rewards of the most highly valued rows could not sustain either, have come from the fit's own errors.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.episodes import trace_ends
from action_gap.data.memory import Memory
from action_gap.data.targets import horizon_returns
from action_gap.inference.folds import some_rows
from action_gap.offline.objective import states_at
from action_gap.policy import ContinuousValuePolicy

_MOST_ROWS, _MOST_STATES = 100_000, 2_000
_MOST_PICTURE_ROWS, _MOST_PICTURES = 4_000, 400
_FEW = 0.1
# Fewer rows than this show luck, and not what can be sustained.
_FEWEST_SUSTAINING, _STANDARD_ERRORS = 4, 1.0
# Values may err by these shares of the spread of the returns, or of their level.
_SPREAD_FOR_ERROR, _LEVEL_FOR_ERROR = 0.25, 0.1


class Claim(NamedTuple):
    """The `value` that a tenth of logged states reach, the `most` that the logs bear out, and a `margin` for error."""

    value: float
    most: float
    margin: float

    @property
    def is_borne_out(self) -> bool:
        return self.value <= self.most

    @property
    def has_run_away(self) -> bool:
        """Only above 0. Values begin there, and below it a good policy may be far ahead of any that the logs show."""
        # Episodes that all earned nothing leave no margin, and any rounding would pass it.
        return self.margin > 0 and self.value > max(self.most, 0.0) + self.margin

    def in_words(self, offset: float = 0.0) -> str:
        return (
            f"a tenth of its values are {self.value + offset:.4g} or more, and what the logged episodes earned "
            f"bears out no more than {self.most + offset:.4g}"
        )


class Earnings:
    """Each row's discounted return, to its episode's end or to where the log was cut. `slack` is `Objective`'s."""

    def __init__(self, rows: Memory, gamma: float, slack: float = 0.0, seed: int = 0) -> None:
        self.rows, self.seed, ends = rows, seed, trace_ends(rows._columns)
        self._shares = undiscounted_share(rows, gamma)
        self._rewards = rows.rewards + slack

        def summed(amounts: np.ndarray) -> np.ndarray:
            return horizon_returns(replace(rows._columns, reward=amounts, truncated=ends), gamma, np.inf)

        # The share of a value that the logged rewards cover. A cut episode is taken to have gone on as it did.
        self.returns, covered = summed(self._rewards), summed(self._shares)
        self._is_telling = covered >= _least_cover(covered)
        self._whole = self.returns / np.where(self._is_telling, covered, np.nan)

    @cached_property
    def of_rows(self) -> np.ndarray:
        """The returns that cover enough of a value to stand for it."""
        return self._whole[self._is_telling]

    @cached_property
    def starts(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that begin an episode, and their returns."""
        rows = np.flatnonzero(self._is_telling & (self.rows.steps == 0))
        return rows, self._whole[rows]

    def claim(self, policy: Any) -> Claim | None:
        """None if the logs, or the policy's values, say nothing."""
        values = state_values(
            policy, self.rows, self.sample(_MOST_PICTURES if self.rows.spec.picture else _MOST_STATES)
        )
        if not len(self.of_rows) or not len(values) or not np.isfinite(self.of_rows).all():
            return None
        value, most = float(np.quantile(values, 0.9)), float(self.of_rows.max())
        if value > most:
            most = max(most, self._sustained(policy))
        spread = max(float(np.ptp(self.of_rows)), most - float(self.of_rows.mean()))
        return Claim(value, most, max(_SPREAD_FOR_ERROR * spread, _LEVEL_FOR_ERROR * abs(most)))

    def sample(self, count: int) -> np.ndarray:
        return some_rows(len(self.rows), count, self.seed)

    def _sustained(self, policy: Any) -> float:
        """The most that the policy's most highly valued rows would earn, beyond luck, if they came round for ever."""
        rows = self.sample(_MOST_PICTURE_ROWS if self.rows.spec.picture else _MOST_ROWS)
        states, actions = self.rows.observations[rows], self.rows.actions[rows]
        if isinstance(policy, ContinuousValuePolicy):
            values = policy.action_values(states, actions)
        else:
            values = policy.q_values(states)[np.arange(len(rows)), actions]
        order = rows[np.argsort(-values, kind="stable")]
        rewards, counts = self._rewards[order], np.arange(1, len(order) + 1)
        luck = _STANDARD_ERRORS * np.sqrt(np.maximum(np.square(rewards).cumsum() - rewards.cumsum() ** 2 / counts, 0))
        shares = self._shares[order].cumsum()
        tells = (counts >= min(_FEWEST_SUSTAINING, len(order))) & (shares > 0)
        return float(np.max((rewards.cumsum() - luck)[tells] / shares[tells], initial=-np.inf))


def _least_cover(covered: np.ndarray) -> float:
    """Half, unless many episodes were cut sooner. Then those that ended must not speak for those that went on."""
    if np.mean(covered < 0.5) < _FEW:
        return 0.5
    if np.mean(covered == 0) >= _FEW:  # undiscounted, a cut episode could have gone on to earn anything
        return np.inf
    return min(float(np.median(covered[(covered > 0) & ~np.isclose(covered, 1)])), 0.5)


def undiscounted_share(memory: Memory, gamma: float) -> np.ndarray:
    """How much of a constant in every value each row's reward must supply, as the next value does not."""
    return np.where(memory.terminated, 1.0, 1 - gamma**memory.durations)


def state_values(policy: Any, memory: Memory, rows: np.ndarray) -> np.ndarray:
    """The value of the policy's own action at those rows that have one. Operators that widen gaps leave it alone."""
    states, allowed = states_at(memory, rows)
    if not memory.spec.discrete:
        return policy.action_values(states, policy.decide(states))
    values = policy.q_values(states, allowed).max(axis=1)
    return values[~np.isneginf(values)]
