"""How far a value from an episode's start looks ahead, and what the logged rewards allow it to be."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.stages import last_decision
from action_gap.data.value_range import value_range

# The share of the allowed range by which noise may carry an estimate outside it.
_MARGIN = 0.02


class Horizon(NamedTuple):
    """Every episode has ended by itself after `decisions` rows, if that is finite. No value is outside `low` to `high`.

    `steps` is the most that the discounts of the steps add up to, and `measure` says in words what a value sums.
    """

    decisions: float
    steps: float
    low: float
    high: float
    measure: str

    @classmethod
    def of(cls, rows: Memory, gamma: float) -> Self:
        data, decisions = rows.transitions(gamma), last_decision(rows)
        longest = float(np.bincount(np.unique(rows.episode_ids, return_inverse=True)[1], rows.durations).max())
        longest *= decisions / (rows.steps.max() + 1) if math.isfinite(decisions) else 1
        low, high = value_range(data)
        if math.isfinite(decisions) and len(data.reward):
            count = _discounted_count(float(data.discount.max()), decisions)
            least, most = float(data.reward.min()), float(data.reward.max())
            low, high = max(low, min(least, least * count)), min(high, max(most, most * count))
        steps = _discounted_count(gamma, longest if math.isfinite(decisions) else math.inf)
        return cls(decisions, steps, low, high, _measure(rows, gamma, decisions, longest))

    def described(self) -> dict[str, Any]:
        steps = self.steps if math.isfinite(self.steps) else None
        return {"improvement_horizon": steps, "improvement_measure": self.measure}

    def allows(self, value: float) -> bool:
        ends = [abs(end) for end in (self.low, self.high) if math.isfinite(end)]
        size = self.high - self.low if len(ends) == 2 else abs(value)
        margin = max(_MARGIN * size, 1e-6 * max(ends, default=0.0))
        return self.low - margin <= value <= self.high + margin

    def clipped(self, value: float) -> float:
        return float(min(max(value, self.low), self.high))

    def impossible(self) -> str:
        """Why an estimate that it does not allow is withheld."""
        return f"it came out beyond the {self.low:.4g} to {self.high:.4g} that the rewards and the horizon allow"


def _discounted_count(discount: float, count: float) -> float:
    return count if discount == 1 else (1 - discount**count) / (1 - discount)


def _measure(rows: Memory, gamma: float, decisions: float, longest: float) -> str:
    if decisions == 1 or gamma == 0:
        return "the reward of an episode's first decision" if rows.steps.any() else "the reward of one decision"
    total = "the sum of rewards" if gamma == 1 else "the discounted sum of rewards"
    if math.isfinite(decisions):
        is_full = (rows.steps[rows.terminated] == decisions - 1).all()
        return f"{total} over an episode of {'' if is_full else 'up to '}{longest:,.6g} steps"
    if (endings := rows.terminated.sum()) == rows.episode_count:
        return f"{total} until an episode ends"
    end, about = ("until an episode would end by itself", "up to") if endings else ("for ever", "about")
    worth = "" if gamma == 1 else f", and counts as {about} {1 / (1 - gamma):,.4g} steps"
    return f"{total} that runs on {end}, past the logs' {longest:,.6g} steps{worth}"
