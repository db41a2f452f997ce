"""Intervals for gaps, from members that were each fitted to half of the clusters.

A fit to half of the clusters strays from the fit to all of them about as far as that strays from the truth. So the
members' spread is the standard error itself, with no division by their number.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.estimate import half_width


def degrees_of_freedom(members: int, clusters: int) -> float:
    """Few members and few pairs of clusters each make the spread uncertain."""
    return 1 / (1 / (members - 1) + 2 / clusters)


def mean_values(members: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
    """The mean [B, A] of the members' values [M, B, A], among those `counted` [M, B] that have a value.

    Each member's level is taken out first, so that an action which only some of them value is not moved by theirs.
    """
    known = np.isfinite(members) if counted is None else np.isfinite(members) & counted[..., None]
    takes_part, values = known.any(axis=2, keepdims=True), np.where(known, members, 0.0)
    common = (known | ~takes_part).all(axis=0)
    levels = (values * common).sum(axis=2, keepdims=True) / np.maximum(common.sum(axis=1, keepdims=True), 1)
    level = levels.sum(axis=0) / np.maximum(takes_part.sum(axis=0), 1)
    mean = ((values - levels) * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.where(known.any(axis=0), mean + level, -np.inf)


class Leads(NamedTuple):
    """How far each row's `best` action [B] is ahead of every action: `estimate` and standard `error` [B, A].

    Both are NaN for the best action itself, and where the policy or any member has no value. A second estimate differs
    from the first by `shift`, and intervals span both.
    """

    best: np.ndarray
    runner_up: np.ndarray
    estimate: np.ndarray
    error: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, members: np.ndarray, unshrunk: np.ndarray | None = None, tie: float = 0.0) -> Self:
        """The policy's `values` [B, A] rank the actions, and `members` [M, B, A] give the errors.

        A table's `unshrunk` [3, B, A] has values to centre on, a variance that members cannot show, and second values.
        Differences under `tie` are rounding.
        """
        rows, order = np.arange(len(values)), np.argsort(-values, axis=1, kind="stable")
        best = order[:, 0]
        centre, added, second = (values, np.zeros_like(values), values) if unshrunk is None else unshrunk
        is_known = np.isfinite(values) & np.isfinite(members).all(axis=0)
        centre, added, second, members = (np.where(is_known, each, np.nan) for each in (centre, added, second, members))
        estimate = centre[rows, best, None] - centre
        variance = (members[:, rows, best, None] - members).var(axis=0) + added + added[rows, best, None]
        estimate[rows, best] = variance[rows, best] = np.nan
        # Rounding must not decide between actions that tie in a system without noise.
        error = np.maximum(np.sqrt(variance), max(tie, np.finfo(float).tiny ** 0.25))
        return cls(
            best, order[:, min(1, order.shape[1] - 1)], estimate, error, second[rows, best, None] - second - estimate
        )

    def interval(self, degrees: float, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends [B] of Student's interval for the lead over the runner-up."""
        estimate, error, shift = (part[np.arange(len(part)), self.runner_up] for part in self[2:])
        half = half_width(error, degrees, level)
        return estimate + shift.clip(max=0) - half, estimate + shift.clip(min=0) + half

    def p_values(self, degrees: float, others: np.ndarray | None = None) -> np.ndarray:
        """One [B] for "some other action is as good", or just the `others` [B]. It is 1 with none to compare.

        The best must beat every other, so its weakest lead counts. Any of the others might have come first by luck,
        so that is multiplied by their number, and by at least 2 to agree with the two-sided interval.
        """
        from scipy.special import stdtr

        rivals = np.isfinite(self.estimate)
        compared = rivals if others is None else rivals & (np.arange(rivals.shape[1]) == others[:, None])
        weakest = np.min((self.estimate + self.shift.clip(max=0)) / self.error, axis=1, where=compared, initial=np.inf)
        found = np.maximum(rivals.sum(axis=1), 2) * stdtr(degrees, -weakest)
        return np.where(compared.any(axis=1), found.clip(max=1), 1.0)


def deciding_p_value(logged: np.ndarray, level: float) -> float:
    """The largest of `Leads.p_values` that decides a state, given the sorted ones at logged states.

    Where few states stand out, many of those would be flukes. So the bar rises until flukes are at most 1 - `level` of
    the states that pass (Benjamini and Hochberg 1995). Half of all flukes have the right sign, and are not counted.
    """
    shares = np.arange(1, len(logged) + 1) / max(len(logged), 1)
    bars = np.minimum(2 * shares, 1) * (1 - level)
    return float(bars[logged <= bars].max(initial=-1.0))
