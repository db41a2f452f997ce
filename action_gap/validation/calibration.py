"""Whether larger predicted gaps come with larger realised ones."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.inference.estimate import Estimate, clustered_ratio
from action_gap.inference.linear_fits import standardised
from action_gap.validation.outcomes import Advantages
from action_gap.validation.results import FAILED, judged

KEYS = (
    *("validation_rows", "calibration_slope", "calibration_interval", "calibration_fifths"),
    *("gap_score", "gap_score_interval", "placebo_slope", "placebo_interval"),
)
FEWEST_EPISODES = 5
# The factor by which gaps may be off.
TOLERATED = 1.5
# A slope this near 0 is as good as none. A placebo's fails if it is clearly further, and passes within the second.
NEGLIGIBLE_SLOPE, SMALL_SLOPE = 0.1, 0.25
_NEIGHBOURS, _DIRECTIONS = 32, 4


class Calibration(NamedTuple):
    """The `slope` of realised advantages on predicted ones, and the `fifths`' mean and realised gaps."""

    rows: int
    slope: Estimate
    score: Estimate
    placebo: Estimate
    fifths: list[tuple[float, Estimate]]

    @classmethod
    def of(cls, found: Advantages, inflation: float = 1.0) -> Self:
        """Errors are multiplied by `inflation`, for values whose fits saw some of the other rows."""
        episodes, predicted, realised = found.rows.episode_ids, found.of_actions(found.rows.actions), found.realised

        def ratio(above: np.ndarray, below: np.ndarray, rows: Any = slice(None)) -> Estimate:
            estimate = clustered_ratio(above[rows], below[rows], episodes[rows])
            return estimate._replace(error=estimate.error * inflation)

        slope = ratio(predicted * realised, predicted**2)
        score = ratio(realised**2 - (realised - predicted) ** 2, realised**2)
        swapped = found.of_actions(_neighbours_actions(found))
        by_gap = np.argsort(found.gaps, kind="stable")[: np.isfinite(found.gaps).sum()]
        fifths = []
        for rows in np.array_split(by_gap, 5) if len(by_gap) >= 5 else []:
            gap, part = float(found.gaps[rows].mean()), ratio(predicted * realised, predicted**2, rows)
            fifths.append((gap, part._replace(value=part.value * gap, error=part.error * gap)))
        return cls(len(found.rows), slope, score, ratio(swapped * realised, swapped**2), fifths)

    def figures(self, level: float) -> dict[str, Any]:
        """`KEYS`."""
        return {
            "validation_rows": self.rows,
            "calibration_slope": self.slope.known,
            "calibration_interval": self.slope.interval(level),
            "calibration_fifths": [
                {"predicted": gap, "realised": part.known, "interval": part.interval(level)}
                for gap, part in self.fifths
            ],
            "gap_score": self.score.known,
            "gap_score_interval": self.score.interval(level),
            "placebo_slope": self.placebo.known,
            "placebo_interval": self.placebo.interval(level),
        }

    def results(self, level: float) -> dict[str, str]:
        placebo = self.placebo.interval(level)
        is_real = judged(placebo, -NEGLIGIBLE_SLOPE, NEGLIGIBLE_SLOPE) == FAILED
        return {
            "calibration": judged(self.slope.interval(level), 1 / TOLERATED, TOLERATED),
            "score": judged(self.score.interval(level), math.ulp(0), math.inf),
            "placebo": FAILED if is_real else judged(placebo, -SMALL_SLOPE, SMALL_SLOPE),
        }

    def failure(self, name: str) -> str:
        """What it means that the check of that name has failed, as a clause."""
        return {
            "calibration": f"realised gaps are {self.slope.value:.2g} times as large as predicted ones",
            "score": 'the gaps explain outcomes no better than "no action matters" does',
            "placebo": "actions from other episodes seem to matter too, so states are being mistaken for actions",
        }[name]

    def doubt(self) -> float:
        """A two-sided p-value for "realised gaps rise with predicted ones no more than noise or a placebo would"."""
        from scipy.special import stdtr

        (slope, error, degrees), placebo = self.slope, self.placebo.interval(0.95)
        if placebo and placebo[0] > NEGLIGIBLE_SLOPE:
            slope, error = slope - self.placebo.value, math.hypot(error, self.placebo.error)
        if not (slope > NEGLIGIBLE_SLOPE and math.isfinite(error)):
            return 1.0
        return float(2 * stdtr(degrees, (NEGLIGIBLE_SLOPE - slope) / error)) if error else 0.0


def _neighbours_actions(found: Advantages) -> np.ndarray:
    """For each row [N], the action of a similar state in another episode, or else a draw from the behaviour."""
    from scipy.spatial import KDTree

    rows, rng = found.rows, np.random.default_rng(0)
    centre, factor = standardised(rows.spec, rows.observations)
    # States that the behaviour treats alike matter most, and a tree searches only a few directions quickly.
    place = np.hstack([10 * _leading(found.chances), _leading((rows.observations - centre) * factor) / 4])
    place += 1e-6 * rng.standard_normal(place.shape)  # so that equal states do not all take the same neighbour
    near = KDTree(place).query(place, np.arange(1, min(_NEIGHBOURS, len(rows)) + 1), eps=1)[1]
    everyone = np.arange(len(rows))
    is_other = rows.episode_ids[near] != rows.episode_ids[:, None]
    is_other &= found.chances[everyone[:, None], rows.actions[near]] > 0
    drawn = (rng.random((len(rows), 1)) * found.chances.sum(axis=1, keepdims=True) > found.chances.cumsum(axis=1)).sum(
        1
    )
    return np.where(is_other.any(axis=1), rows.actions[near[everyone, is_other.argmax(axis=1)]], drawn)


def _leading(table: np.ndarray) -> np.ndarray:
    """The rows along their first few principal directions."""
    centred = table - table.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_DIRECTIONS:]
