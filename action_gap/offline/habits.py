"""Whether a fit should lean towards the logs' usual actions: the evidence from logs that mostly follow one rule."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.memory import Memory
from action_gap.inference.estimate import clustered_mean
from action_gap.inference.folds import folds, some_rows, stretches
from action_gap.inference.outcome import expected
from action_gap.offline.earnings import Earnings, state_values
from action_gap.offline.objective import Objective, known_errors, states_at
from action_gap.policy import ValuePolicy, best_allowed

# Logs are narrow if the usual action's chance is this share of the way from an even chance to certainty.
_NARROW = 0.4
_FEWEST_STARTS, _MOST_STATES, _MOST_TESTED_ROWS = 10, 2_000, 20_000
_LEAST_CHANCE = 0.01
_SIGNIFICANT = 2.0
# Values may pass the best episode's return by this share of it, as fits err.
_BEYOND_THE_BEST = 0.2
# A tie, in standard errors of a mean return. Breaking ties is worth losing the true gaps if it changes enough choices.
_TIE, _ENOUGH_CHOICES = 3.0, 0.05
# A fit that errs this many times more on rows set aside has learned its rows by heart, and guesses at the rest.
_BY_HEART, _PER_GUESS = 10.0, 4.0
_EXACT = 1e-3


class Leaning(NamedTuple):
    """A `strength` in reward units. If the fit `is_guessing` at untried actions, the guesses are in all its values."""

    strength: float
    is_guessing: bool


class Habits:
    """About `lookahead` steps count towards a value in the `earnings`' rows.

    `behaviour` gives their chances [B, A] at states, among any allowed actions.
    """

    def __init__(self, earnings: Earnings, behaviour: Callable[..., np.ndarray], lookahead: float) -> None:
        self._earnings, self._behaviour, self._lookahead = earnings, behaviour, lookahead
        self._sample = earnings.sample(_MOST_STATES)

    def promises_too_much(self, policy: ValuePolicy, yet_to_add: float) -> bool:
        """Whether narrow logs' starts are valued above what their rule earns, for departures that earned nothing.

        `yet_to_add` is the share of a return that values have had no time to build up.
        """
        starts, earned = self._earnings.starts
        if len(starts) < _FEWEST_STARTS or not earned.any():
            return False
        values = state_values(policy, self._earnings.rows, starts[:: len(starts) // _MOST_STATES + 1])
        if not len(values):
            return False
        promised = values.mean() + yet_to_add * min(earned.mean(), 0.0)
        promised -= _BEYOND_THE_BEST * max(np.ptp(earned) / 2, abs(earned.max()))
        if promised <= earned.max() or not self.is_narrow or promised <= earned.mean() + self._cost_of_slips:
            return False
        rows, chances, _ = self._tested
        states, allowed = states_at(self._earnings.rows, rows)
        chosen = best_allowed(policy.q_values(states, allowed), allowed)
        gain, error = self._mean_gain(self._weights(chosen) - self._weights(chances.argmax(axis=1)))
        return gain <= _SIGNIFICANT * error

    def ceiling(self) -> float:
        """The most that a state is worth under the logs' own rule: what a logged one earned, or would without slips."""
        earned = self._earnings.of_rows
        return float(max(earned.max(), earned.mean() + self._cost_of_slips)) if len(earned) else np.inf

    def leaning(self, policy: ValuePolicy, objective: Objective, set_aside: Memory | None) -> Leaning | None:
        """What is needed where a good rule's logs leave the choice of action to the fit's errors."""
        if not self.is_narrow:
            return None
        values, rows = policy.q_values(*states_at(self._earnings.rows, self._sample)), self._earnings.rows
        shortfalls = np.ma.masked_invalid(values).max(axis=1, keepdims=True) - np.ma.masked_invalid(values)
        if not shortfalls[np.arange(len(values)), self._chances.argmax(axis=1)].mean() < shortfalls.mean():
            return None
        seen, unseen = (self._typical_error(policy, objective, each) for each in (rows, set_aside or rows))
        is_guessing = unseen > _BY_HEART * seen
        strength = (
            _PER_GUESS * unseen if is_guessing else _TIE * max(seen, unseen) * (self._lookahead / len(rows)) ** 0.5
        )
        leaned = values + strength * np.log(self._chances.clip(_LEAST_CHANCE))
        changed = np.mean(leaned.argmax(axis=1) != values.argmax(axis=1))
        # An exact fit's ties are real ones.
        is_needed = changed > _ENOUGH_CHOICES and strength > _EXACT * shortfalls.mean()
        return Leaning(strength, is_guessing) if is_needed else None

    @cached_property
    def _cost_of_slips(self) -> float:
        """At most how much more the usual action would earn, if it were always taken, than the logs did."""
        gain, error = self._mean_gain(self._weights(self._tested[1].argmax(axis=1)) - 1)
        return self._lookahead * (gain + _SIGNIFICANT * error)

    def _weights(self, actions: np.ndarray) -> np.ndarray:
        """Importance weights of the tested rows, for taking those actions."""
        rows, chances, _ = self._tested
        return (self._earnings.rows.actions[rows] == actions) / chances[np.arange(len(rows)), actions].clip(
            _LEAST_CHANCE
        )

    def _mean_gain(self, weights: np.ndarray) -> tuple[float, float]:
        """What one step under those weights adds to a return, and its standard error over episodes."""
        rows, _, surprises = self._tested
        return clustered_mean(weights * surprises, stretches(self._earnings.rows.clusters[rows]))[:2]

    @cached_property
    def _tested(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, the behaviour's chances there, and how far their returns were above those of similar states."""
        earnings = self._earnings
        rows = earnings.sample(_MOST_TESTED_ROWS)
        # The step stands for the time that was left, which would otherwise be most of the noise in a cut episode.
        tested, returns = decisions_of(earnings.rows, 1.0).select(rows), earnings.returns[rows]
        split = folds(tested.clusters, earnings.seed, 2)
        surprises = returns - expected(tested, split, returns, tested.steps[:, None], earnings.seed)
        return rows, self._behaviour(*states_at(self._earnings.rows, rows)), surprises

    @cached_property
    def _chances(self) -> np.ndarray:
        return self._behaviour(*states_at(self._earnings.rows, self._sample))

    @cached_property
    def is_narrow(self) -> bool:
        even = np.mean(1 / np.count_nonzero(self._chances, axis=1).clip(1))
        return bool(self._chances.max(axis=1).mean() - even >= _NARROW * (1 - even))

    def _typical_error(self, policy: ValuePolicy, objective: Objective, rows: Memory) -> float:
        picked = some_rows(len(rows), _MOST_TESTED_ROWS, self._earnings.seed)
        errors = known_errors(*objective.predictions_and_targets(policy, rows, picked))
        return errors[1] ** 0.5 if errors else 0.0
