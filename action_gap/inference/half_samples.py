"""Intervals for gaps, from members that were each fitted to half of the episodes.

A fit to half of the episodes strays from the fit to all of them about as far as that strays from the truth. So the
members' spread is the standard error itself, with no division by their number.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.metrics.gaps import tie_width


def halves(episodes: int, members: int, seed: int) -> np.ndarray:
    """Booleans [M, E]: each member has half of the episodes, and each episode is in half of the members.

    Episodes are paired, and each pair is split among the members in a way of its own. That gives M - 1 degrees of
    freedom, where members in complementary pairs would give M / 2.
    """
    rng = np.random.default_rng(seed)
    firsts = rng.permuted(np.tile(np.arange(members) % 2 == 0, ((episodes + 1) // 2, 1)), axis=1)
    return np.concatenate([firsts, ~firsts])[rng.permutation(episodes)].T


def degrees_of_freedom(members: int, episodes: int) -> float:
    """Few members and few pairs of episodes each make the spread uncertain."""
    return 1 / (1 / (members - 1) + 2 / episodes)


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
    def of(cls, values: np.ndarray, members: np.ndarray, unshrunk: np.ndarray | None = None) -> Self:
        """The policy's `values` [B, A] rank the actions, and `members` [M, B, A] give the errors.

        A table's `unshrunk` [3, B, A] has values to centre on, a variance that members cannot show, and second values.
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
        error = np.maximum(np.sqrt(variance), max(tie_width(values), np.finfo(float).tiny ** 0.25))
        return cls(
            best, order[:, min(1, order.shape[1] - 1)], estimate, error, second[rows, best, None] - second - estimate
        )

    def interval(self, degrees: float, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends [B] of Student's interval for the lead over the runner-up."""
        from scipy.special import stdtrit

        estimate, error, shift = (part[np.arange(len(part)), self.runner_up] for part in self[2:])
        half = stdtrit(degrees, (1 + level) / 2) * error
        return estimate + shift.clip(max=0) - half, estimate + shift.clip(min=0) + half

    def doubt(self, degrees: float, others: np.ndarray | None = None) -> np.ndarray:
        """A p-value [B] for "some other action is as good", or just the `others` [B]. It is 1 with none to compare.

        The best must beat every other, so its weakest lead counts. Any of the others might have come first by luck,
        so that is multiplied by their number, and by at least 2 to agree with the two-sided interval.
        """
        from scipy.special import stdtr

        rivals = np.isfinite(self.estimate)
        compared = rivals if others is None else rivals & (np.arange(rivals.shape[1]) == others[:, None])
        weakest = np.min((self.estimate + self.shift.clip(max=0)) / self.error, axis=1, where=compared, initial=np.inf)
        doubts = np.maximum(rivals.sum(axis=1), 2) * stdtr(degrees, -weakest)
        return np.where(compared.any(axis=1), doubts.clip(max=1), 1.0)


def most_doubt(logged_doubts: np.ndarray, level: float) -> float:
    """The largest `Leads.doubt` that decides a state, given the sorted doubts at logged states.

    Where few states stand out, many of those would be flukes. So the bar rises until flukes are at most 1 - `level` of
    the states that pass (Benjamini and Hochberg 1995). Half of all flukes have the right sign, and are not counted.
    """
    shares = np.arange(1, len(logged_doubts) + 1) / max(len(logged_doubts), 1)
    bars = np.minimum(2 * shares, 1) * (1 - level)
    return float(bars[logged_doubts <= bars].max(initial=-1.0))
