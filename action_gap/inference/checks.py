"""A model's gaps against logged outcomes, with no simulator. The residuals are the R-learner's (Nie and Wager 2021).

With the behaviour's chances b, the model's values Q, and a row's outcome y (its reward plus the next state's value):

    predicted = Q(s, A) - sum over a of b(a | s) Q(s, a)
    realised  = y - E[y | s]

If the gaps are right, the mean of `realised` given `predicted` is `predicted`.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.estimate import Estimate, clustered_ratio, share_bounds
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Variety

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"
# The factor by which gaps may be off, and the least share of states in which every action must be shown.
TOLERATED, LEAST_OVERLAP = 1.5, 0.8
# A slope this near 0 is as good as none. A placebo's fails if it is clearly further, and passes within the second.
NEGLIGIBLE_SLOPE, SMALL_SLOPE = 0.1, 0.25
_NEIGHBOURS, _DIRECTIONS = 32, 4


def judged(interval: tuple[float, float] | None, least: float, most: float) -> str:
    """For a figure that should lie from `least` to `most`: its `interval` is inside that, outside it, or neither."""
    if interval is None:
        return INCONCLUSIVE
    low, high = interval
    return FAILED if high < least or low > most else PASSED if least <= low and high <= most else INCONCLUSIVE


def all_passed(results: Iterable[str]) -> bool | None:
    """None if none failed, and some had too little data to tell."""
    found = set(results)
    return False if FAILED in found else None if INCONCLUSIVE in found else True


def overlap_result(variety: Variety, clusters: int, level: float) -> str:
    low, high = share_bounds(variety.every_action * clusters, clusters, (1 - level) / 2)
    return FAILED if variety.fixed_rule else judged((float(low), float(high)), LEAST_OVERLAP, 1.0)


def usual_values(values: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `chances` [B, A] shared out among the actions that have `values`, and the mean value [B] under them."""
    chances = (chances + 1e-12) * np.isfinite(values)
    with np.errstate(invalid="ignore"):
        chances /= chances.sum(axis=1, keepdims=True)
    return chances, np.sum(chances * np.where(np.isfinite(values), values, 0), axis=1)


def modelled_over_logged(logs: Nuisances) -> np.ndarray:
    """Weights [N] under which actions are as if drawn by the behaviour's `chances`, whatever else a logged one knew."""
    return logs.decisions.of_taken(logs.behaviour.chances).clip(min=1e-12) / logs.behaviour.taken.clip(min=1e-12)


class Advantages(NamedTuple):
    """For the rows of `logs`: `predicted` [N, A], which is 0 for an action with no value, and `realised` [N].

    Under the `weights` [N], actions are as if drawn by the `chances` [N, A], whatever else their logged chances knew.
    """

    logs: Nuisances
    chances: np.ndarray
    weights: np.ndarray
    predicted: np.ndarray
    realised: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, logs: Nuisances, values: np.ndarray, outcomes: np.ndarray, gaps: np.ndarray) -> Self | None:
        """From `values` [N, A], with their `gaps` [N]. It keeps the rows that have a value and an outcome, if any."""
        if not (is_judged := np.isfinite(outcomes) & np.isfinite(logs.decisions.of_taken(values))).any():
            return None
        logs, values, outcomes = logs.select(is_judged), values[is_judged], outcomes[is_judged]
        chances, usual = usual_values(values, logs.behaviour.chances)
        realised = logs.unexplained(outcomes - usual, np.column_stack([usual, values.max(axis=1) - usual]))
        predicted = np.where(np.isfinite(values), values - usual[:, None], 0.0)
        return cls(logs, chances, modelled_over_logged(logs), predicted, realised, gaps[is_judged])


class Calibration(NamedTuple):
    """The `slope` of realised advantages on predicted ones, and the `fifths`' mean and realised gaps.

    `score` is the share of their variance that is explained, and `placebo` the slope with other clusters' actions.
    """

    rows: int
    slope: Estimate
    score: Estimate
    placebo: Estimate
    fifths: list[tuple[float, Estimate]]

    @classmethod
    def of(cls, found: Advantages, inflation: float = 1.0) -> Self:
        """Errors are multiplied by `inflation`, for values whose fits saw some of the other rows."""
        rows, realised = found.logs.decisions, found.realised
        predicted, swapped = rows.of_taken(found.predicted), found.predicted[np.arange(len(rows)), _swapped(found)]

        def ratio(above: np.ndarray, below: np.ndarray, part: Any = slice(None)) -> Estimate:
            weights = found.weights[part]
            estimate = clustered_ratio(weights * above[part], weights * below[part], rows.clusters[part])
            return estimate._replace(error=estimate.error * inflation)

        slope = ratio(predicted * realised, predicted**2)
        score = ratio(realised**2 - (realised - predicted) ** 2, realised**2)
        by_gap = np.argsort(found.gaps, kind="stable")[: np.isfinite(found.gaps).sum()]
        fifths = []
        for part in np.array_split(by_gap, 5) if len(by_gap) >= 5 else []:
            gap = float(found.gaps[part].mean())
            fifths.append((gap, ratio(predicted * realised, predicted**2, part).times(gap)))
        return cls(len(rows), slope, score, ratio(swapped * realised, swapped**2), fifths)

    def results(self, level: float) -> dict[str, str]:
        placebo = self.placebo.interval(level)
        is_real = judged(placebo, -NEGLIGIBLE_SLOPE, NEGLIGIBLE_SLOPE) == FAILED
        return {
            "calibration": judged(self.slope.interval(level), 1 / TOLERATED, TOLERATED),
            "score": judged(self.score.interval(level), math.ulp(0), math.inf),
            "placebo": FAILED if is_real else judged(placebo, -SMALL_SLOPE, SMALL_SLOPE),
        }

    def p_value(self) -> float:
        """For "realised gaps rise with predicted ones no more than noise or a placebo would"."""
        slope, placebo = self.slope, self.placebo.interval(0.95)
        if placebo and placebo[0] > NEGLIGIBLE_SLOPE:
            slope = Estimate(
                slope.value - self.placebo.value, math.hypot(slope.error, self.placebo.error), slope.degrees
            )
        return slope.p_value(NEGLIGIBLE_SLOPE) if slope.value > NEGLIGIBLE_SLOPE else 1.0


def _swapped(found: Advantages) -> np.ndarray:
    """For each row [N], the action of a similar state in another cluster, or else a draw from the behaviour."""
    from scipy.spatial import KDTree

    rows, rng = found.logs.decisions, np.random.default_rng(found.logs.seed)
    # States that the behaviour treats alike matter most, and a tree searches only a few directions quickly.
    place = np.hstack([10 * _leading(found.chances), _leading(rows.kinds.standardised(rows.features)) / 4])
    place += 1e-6 * rng.standard_normal(place.shape)  # so that equal states do not all take the same neighbour
    near = KDTree(place).query(place, np.arange(1, min(_NEIGHBOURS, len(rows)) + 1), eps=1)[1]
    everyone = np.arange(len(rows))
    is_other = rows.clusters[near] != rows.clusters[:, None]
    is_other &= found.chances[everyone[:, None], rows.actions[near]] > 0
    totals = found.chances.cumsum(axis=1)
    drawn = (rng.random((len(rows), 1)) * totals[:, -1:] > totals).sum(axis=1)
    return np.where(is_other.any(axis=1), rows.actions[near[everyone, is_other.argmax(axis=1)]], drawn)


def _leading(table: np.ndarray) -> np.ndarray:
    """The rows along their first few principal directions."""
    centred = table - table.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_DIRECTIONS:]
