"""Which irresolution to recommend. Holding an action for longer widens gaps, but can only lose value."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from action_gap.advice.practice import Practice
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.inference.estimate import half_width

# The most that holding may lose: shares of the best value's size, and of what it gains over the logged behaviour.
_OF_VALUE, _OF_GAIN = 0.025, 0.05


def compare_holds(fits: Mapping[int, FittedEnsemble], level: float) -> list[dict[str, Any]]:
    """A row for each irresolution. Of those that lose little, the one that decides most states is `recommended`."""
    practices = {hold: Practice(fit, level) for hold, fit in fits.items()}
    shared = reduce(np.intersect1d, (each.rows.episode_ids for each in practices.values()))
    by_member = {hold: _start_values(fit, shared) for hold, fit in fits.items()}
    # A fit that is mostly noise claims a high value, as it maximises that noise. So its interval's lower end counts.
    best = max(fits, key=lambda hold: _interval(by_member[hold], fits[hold], level)[0])
    gain = _discounted_regret(practices[min(fits)], fits[best].objective.gamma)
    tolerance = min(_OF_VALUE * abs(by_member[best][0]), _OF_GAIN * gain)
    rows: list[dict[str, Any]] = []
    for hold, fit in fits.items():
        lost, interval = (
            float(by_member[best][0] - by_member[hold][0]),
            _interval(by_member[best] - by_member[hold], fit, level),
        )
        rows.append(
            {
                "irresolution": hold,
                "decided_share": float(practices[hold].decided.mean()),
                "value": float(by_member[hold][0]),
                "value_lost": lost,
                "value_lost_interval": None if hold == best else interval,
                "affordable": bool(lost <= max(tolerance, 0)),
            }
        )
    chosen = max(rows, key=lambda row: (row["affordable"], row["decided_share"], -row["value_lost"]))
    return [row | {"recommended": row is chosen} for row in rows]


def _interval(values: np.ndarray, fit: FittedEnsemble, level: float) -> tuple[float, float]:
    half = float(half_width(values[1:].std(), fit.evidence.rules.degrees, level))
    return float(values[0]) - half, float(values[0]) + half


def _start_values(fit: FittedEnsemble, episodes: np.ndarray) -> np.ndarray:
    """The mean value of those episodes' first rows [1 + M]: by the policy, and then by each member."""
    ids = fit.plan.sample.episode_ids
    opens = np.searchsorted(ids, episodes)
    values = np.concatenate([fit.member_values.values[None, opens], fit.member_values.members[:, opens]]).max(axis=2)
    return np.ma.masked_invalid(values).mean(axis=1).filled(0.0)


def _discounted_regret(practice: Practice, gamma: float) -> float:
    """What the logged actions give up over an episode, by the policy's values."""
    rows = practice.rows
    return float(practice.regrets @ float(gamma) ** (rows.steps * rows.irresolution)) / rows.episode_count
