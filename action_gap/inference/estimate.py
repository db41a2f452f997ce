"""An estimate: a value, its standard error, and Student's interval at any level. Every interval is made here."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

_RESAMPLES, _FEW_SEEDS = 500, 20
# Where no event was seen, two errors then reach four events. Poisson's exact bound at 95% is 3.7.
_UNSEEN_EVENTS = 4


class Estimate(NamedTuple):
    """A `value` and its standard `error`, either of which is NaN if it is unknown, and the error's `degrees`."""

    value: float
    error: float
    degrees: float

    @property
    def known(self) -> float | None:
        return self.value if np.isfinite(self.value) else None

    def interval(self, level: float) -> tuple[float, float] | None:
        if not (np.isfinite([self.value, self.error]).all() and self.degrees > 0):
            return None
        half = float(half_width(self.error, self.degrees, level))
        return self.value - half, self.value + half

    def p_value(self, null: float = 0.0) -> float:
        """Two-sided, for the truth's being `null`. It is 1 if the error is unknown."""
        from scipy.special import stdtr

        if self.interval(0.5) is None or self.value == null:
            return 1.0
        return float(2 * stdtr(self.degrees, -abs(self.value - null) / self.error)) if self.error else 0.0

    def times(self, factor: float) -> Self:
        return self._replace(value=self.value * factor, error=self.error * abs(factor))


UNKNOWN = Estimate(np.nan, np.nan, 0)


def half_width(error: float | np.ndarray, degrees: float | np.ndarray, level: float | np.ndarray) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(degrees, (1 + level) / 2) * error


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> Estimate:
    """The mean of `values` [N], of which only those in different `clusters` [N] are independent."""
    return clustered_ratio(values, np.ones(len(values)), clusters)


def clustered_ratio(above: np.ndarray, below: np.ndarray, clusters: np.ndarray) -> Estimate:
    """The ratio of two sums over rows [N], with the jackknife's error over `clusters` [N] (MacKinnon et al. 2023).

    Its variance is multiplied by (N - 1) / N, so that a mean of independent rows has the usual sandwich error. For a
    mean of G equal clusters, it is the sandwich's variance times G / (G - 1) and that factor. Unequal clusters count
    as fewer, since an estimate follows the largest ones and so hides how far off they are.
    """
    if not len(above):
        return UNKNOWN
    index = np.unique(clusters, return_inverse=True)[1]
    top, bottom = np.bincount(index, above), np.bincount(index, below)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = jackknifed(top.sum() / bottom.sum(), (top.sum() - top) / (bottom.sum() - bottom))
    degrees = min(found.degrees, _effective_number(bottom) - 1)
    return Estimate(found.value, found.error * (1 - 1 / len(above)) ** 0.5, float(max(degrees, 0)))


def _effective_number(sizes: np.ndarray) -> float:
    """Kish's: how many equal parts would share the whole as evenly as these do."""
    return float(np.abs(sizes).sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def jackknifed(value: float, left_out: np.ndarray) -> Estimate:
    """From a statistic's values [G] with each of G independent groups left out in turn."""
    if (count := len(left_out)) < 2 or not np.isfinite(left_out).all():
        return Estimate(float(value), np.nan, count - 1)
    squares = np.square(left_out - np.mean(left_out))
    return Estimate(float(value), float(np.sqrt((count - 1) * squares.mean())), _degrees(squares))


def _degrees(squares: np.ndarray) -> float:
    """Satterthwaite's, at most G - 1. An error that rests on a few large groups, or rare outcomes, is itself unsure."""
    if not squares.any():
        return len(squares) - 1
    unevenness = np.square(squares / squares.sum()).sum() - 1 / len(squares)
    return float(min(len(squares) - 1, 2 / max(unevenness, 1e-12)))


def guarded(
    found: Estimate, weights: np.ndarray, residuals: np.ndarray, actions: np.ndarray, clusters: np.ndarray
) -> Estimate:
    """An estimate that sums `weights` times `residuals` [N], made no surer than its rows allow.

    An error that is measured on rows which happen to be quiet is too small. So each action's rows count as having met a
    few outcomes of the size that makes up the log's variance, which changes nothing unless those are rare or the rows
    few. And the degrees are at most what the clusters that carry the weight can give (Bell and McCaffrey 2002).
    """
    squares, used = np.square(residuals), weights != 0
    if not (used.any() and squares.any()):
        return found
    event = np.square(squares).sum() / squares.sum()
    weights, arms = weights[used], np.unique(actions[used], return_inverse=True)[1]
    typical = np.bincount(arms, weights**2) / np.bincount(arms, np.abs(weights))
    unseen = (_UNSEEN_EVENTS * event * typical**2 - np.bincount(arms, weights**2 * squares[used])).clip(min=0).sum()
    loads = np.bincount(np.unique(clusters[used], return_inverse=True)[1], weights**2)
    degrees = min(found.degrees, _effective_number(loads) - 1)
    return Estimate(found.value, float(np.sqrt(found.error**2 + unseen)), float(degrees))


def plain_mean(samples: np.ndarray) -> Estimate:
    """Of independent samples [N], for Student's own interval."""
    error = np.std(samples, ddof=1) / np.sqrt(len(samples)) if len(samples) > 1 else np.nan
    return Estimate(float(np.mean(samples)), float(error), len(samples) - 1)


def bootstrapped(
    statistic: Callable[[np.ndarray], float], clusters: np.ndarray, effective: float, seed: int
) -> Estimate:
    """A statistic of the weights [E] of episodes in those `clusters` [E], by the Bayesian bootstrap (Rubin 1981).

    No weight is ever 0, so no resample lacks the few clusters that an estimate rests on. The error widens as their
    `effective` number falls, to Student's for a plain mean, and below two it is unknown.
    """
    value, (names, index) = statistic(np.ones(len(clusters))), np.unique(clusters, return_inverse=True)
    if (effective := min(effective, len(names))) < 2 - 1e-9:
        return Estimate(value, np.nan, 0)
    generator = np.random.default_rng(seed)
    spread = np.std([statistic(generator.exponential(size=len(names))[index]) for _ in range(_RESAMPLES)], ddof=1)
    return Estimate(value, float(spread * np.sqrt((effective + 1) / (effective - 1))), effective - 1)


def from_resamples(value: float, resampled: np.ndarray, clusters: int) -> Estimate:
    """For a fit that is too dear for `bootstrapped`: its values [R] on a few resamples of that many `clusters`."""
    error = np.std(resampled, ddof=1) * np.sqrt(clusters / (clusters - 1))
    return Estimate(float(value), float(error), min(len(resampled), clusters) - 1)


def interquartile_mean(scores: np.ndarray) -> tuple[float, float | None, float | None]:
    """The mean of the middle half, and its 95% interval from the winsorised variance (Tukey and McLaughlin 1963).

    With few seeds a bootstrap cannot reach past the scores that it has, and is too narrow. This one alone is too where
    the middle scores happen to be close, so with few it is at least as wide as that of the scores' mean.
    """
    if (count := len(scores)) < 2:
        return float(scores[0]), None, None
    middle = np.sort(scores)[count // 4 : count - count // 4]
    centre, kept = float(middle.mean()), len(middle)
    squares = count * np.var(np.clip(scores, middle[0], middle[-1]))
    half = float(half_width(np.sqrt(squares / (kept * (kept - 1))), kept - 1, 0.95))
    if count < _FEW_SEEDS:
        half = max(half, float(half_width(plain_mean(scores).error, count - 1, 0.95)))
    return centre, centre - half, centre + half


def rows_per_draw(surprises: np.ndarray, clusters: np.ndarray) -> float:
    """How many rows of `surprises` [N, K], which have mean 0, tell as much as one independent row. It is at least 1."""
    index = np.unique(clusters, return_inverse=True)[1]
    between = sum(np.square(np.bincount(index, column)).sum() for column in surprises.T)
    return max(float(between / max(np.square(surprises).sum(), 1e-9)), 1.0)


def likeness(surprises: np.ndarray, clusters: np.ndarray) -> float:
    """The correlation, from 0 to 1, between the `surprises` [N, K] of two rows of one cluster."""
    sizes = np.unique(clusters, return_counts=True)[1]
    others = float(sizes @ sizes / len(clusters) - 1)
    return min((rows_per_draw(surprises, clusters) - 1) / others, 1.0) if others else 0.0


def share_bounds(hits: np.ndarray | float, draws: np.ndarray | float, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's bounds for a share, each of which is wrong at most that often."""
    from scipy.special import betaincinv

    low, high = betaincinv(hits, draws - hits + 1, tail), betaincinv(hits + 1, draws - hits, 1 - tail)
    return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)
