"""Whether `action_prob` can be the chance of each logged discrete action, given how often each was taken.

Each test bets on a quantity whose mean is at most 0 if the chances are right, whatever the policy and however it
changed. By Ville's inequality, a stake then grows a thousandfold at most one time in a thousand, and so on.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.episodes import continued
from action_gap.spec import DiscreteActions, Spec

_FALSE_ALARMS = 1e-6
_STAKES = np.array([0.01, 0.03, 0.1, 0.3, 0.6, 0.9])
# Chances are often estimated, rounded or clipped, so they may be off by this factor and this amount.
_FACTOR, _AMOUNT = 1.1, 0.02


class Contradiction(NamedTuple):
    """`treatment` is the one of two actions whose chance the column could hold on every row, if there is one."""

    message: str
    treatment: Any


def _winnings(bets: np.ndarray) -> np.ndarray:
    """The logarithm of each stake's growth, for payoffs [N] of at least -1."""
    return np.array([np.log1p(stake * bets).sum() for stake in _STAKES])


class StatedChances:
    """Looks through a dataset's parts, whose rows are in time order."""

    def __init__(self) -> None:
        self._rows, self._total = 0, 0.0
        # For each action: its rows, and the sum of their log odds. Then what its rows won, beyond losing the stake.
        self._taken: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._too_often: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(len(_STAKES)))
        self._too_sure, self._too_unsure = np.zeros(len(_STAKES)), np.zeros(len(_STAKES))

    def add(self, columns: Columns, spec: Spec) -> None:
        if "action_prob" not in columns.extras or not isinstance(spec.actions, DiscreteActions):
            return
        try:
            chances = columns.extras["action_prob"].cast(pa.float64()).to_numpy()
        except pa.ArrowException:
            return
        actions, count = columns.action.ravel(), spec.actions.count
        valid = _decisions(columns) & (chances > 0) & (chances <= 1 + 1e-6) & (actions >= 0) & (actions < count)
        chances, actions = chances[valid].clip(max=1), actions[valid].astype(np.int64)
        self._rows, self._total = self._rows + len(chances), self._total + chances.sum()
        # An action's rows, each weighted by 1 / chance, stand for all rows at most.
        weights = 1 / (_FACTOR * chances + _AMOUNT / 4)
        log_odds = np.log(chances / (1 - chances).clip(min=1e-6))
        terms = [None, log_odds, *(np.log1p(stake / (1 - stake) * weights) for stake in _STAKES)]
        sums = np.column_stack([np.bincount(actions, term, count) for term in terms])
        for index in np.flatnonzero(sums[:, 0]):
            self._taken[spec.actions.values[index]] += sums[index, :2]
            self._too_often[spec.actions.values[index]] += sums[index, 2:]
        # What a favourite leaves over must show as rows with a chance below a half. With two actions, no more may.
        is_unlikely, left = chances < 0.5, np.where(chances > 0.5, (1 - chances) / chances, 0)
        self._too_sure += _winnings((left - _AMOUNT).clip(min=0) / _FACTOR - is_unlikely)
        self._too_unsure += _winnings(np.where(chances == 0.5, 0, is_unlikely * weights - 1))

    def found(self) -> Contradiction | None:
        enough = math.log(len(_STAKES) * (len(self._taken) + 2) / _FALSE_ALARMS)
        lost = self._rows * np.log1p(-_STAKES)
        grown = {action: np.max(won + lost) for action, won in self._too_often.items()}
        if grown and grown[action := max(grown, key=grown.__getitem__)] > enough:
            share = self._taken[action][0] / self._rows
            fault = f"action {action} is taken in {share:.0%} of decisions, more often than its chances allow"
        elif self._too_sure.max() > enough:
            fault = "it leaves a chance for other actions, but too few rows have so small a chance"
        elif len(self._taken) == 2 and self._too_unsure.max() > enough:
            fault = "the less likely of the two actions is taken far more often than it says"
        else:
            return None
        return Contradiction(f"cannot be the chance of each row's logged action: {fault}.", self._treatment())

    def _treatment(self) -> Any:
        near = 0.03 + 2 / math.sqrt(self._rows)
        fitting = [action for action, (rows, _) in self._taken.items() if abs(rows - self._total) < near * self._rows]
        return max(fitting, key=lambda action: self._taken[action][1]) if fitting and len(self._taken) == 2 else None


def _decisions(columns: Columns) -> np.ndarray:
    """Rows [N] with a choice. If actions change only every few steps, the rows between repeat a held decision."""
    actions = columns.action.ravel()
    changes = np.roll(continued(columns) & (actions != np.roll(actions, -1)), 1)
    hold = np.gcd.reduce(columns.step[changes])
    is_decision = columns.step % hold == 0 if hold else columns.step == 0
    return is_decision if columns.allowed is None else is_decision & (columns.allowed.sum(axis=1) > 1)
