"""Intervals from resampled episodes or seeds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RESAMPLES, _FEW_SEEDS = 500, 20


class Estimate(NamedTuple):
    """A `value` and its standard `error`, either of which is NaN if it is unknown."""

    value: float
    error: float
    degrees: float

    @property
    def known(self) -> float | None:
        return self.value if np.isfinite(self.value) else None

    def interval(self, level: float) -> tuple[float, float] | None:
        return interval_around(*self, level) if np.isfinite([self.value, self.error]).all() else None


def interval_around(estimate: float, error: float, degrees: float, level: float = 0.95) -> tuple[float, float]:
    """Student's interval for a standard error with that many degrees of freedom."""
    from scipy.special import stdtrit

    half = float(stdtrit(degrees, (1 + level) / 2) * error)
    return estimate - half, estimate + half


def jackknifed(value: float, left_out: np.ndarray) -> Estimate:
    """From a statistic's values [G] with each of G independent groups left out in turn."""
    count = len(left_out)
    is_known = count > 1 and np.isfinite(left_out).all()
    return Estimate(float(value), float(np.sqrt((count - 1) * np.var(left_out))) if is_known else np.nan, count - 1)


def clustered_ratio(above: np.ndarray, below: np.ndarray, episodes: np.ndarray) -> Estimate:
    """The ratio of two sums over rows [N], of which only those in different `episodes` [N] are independent."""
    index = np.unique(episodes, return_inverse=True)[1]
    top, bottom = np.bincount(index, above), np.bincount(index, below)
    with np.errstate(divide="ignore", invalid="ignore"):
        return jackknifed(top.sum() / bottom.sum(), (top.sum() - top) / (bottom.sum() - bottom))


def bootstrap_interval(
    statistic: Callable[[np.ndarray], float], episodes: int, effective: float, seed: int
) -> tuple[float, float] | None:
    """A 95% interval for a statistic of episode weights [E], by the Bayesian bootstrap (Rubin 1981).

    No weight is ever 0, so no resample lacks the few episodes that an estimate rests on. The interval widens as
    their `effective` number falls, to Student's for a plain mean, and below two there is none.
    """
    if effective < 2 - 1e-9:
        return None
    generator = np.random.default_rng(seed)
    spread = np.std([statistic(generator.exponential(size=episodes)) for _ in range(_RESAMPLES)], ddof=1)
    error = spread * np.sqrt((effective + 1) / (effective - 1))
    return interval_around(statistic(np.ones(episodes)), error, effective - 1)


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
    low, high = interval_around(centre, np.sqrt(squares / (kept * (kept - 1))), kept - 1)
    if count < _FEW_SEEDS:
        plain = interval_around(centre, np.std(scores, ddof=1) / np.sqrt(count), count - 1)
        low, high = min(low, plain[0]), max(high, plain[1])
    return centre, low, high
