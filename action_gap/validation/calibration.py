"""Whether larger predicted gaps come with larger realised ones."""

from typing import Any

import numpy as np

from action_gap.data.linear_fits import standardised
from action_gap.metrics.resampling import Estimate, clustered_ratio
from action_gap.validation.outcomes import Advantages

KEYS = (
    *("validated", "validation_failures", "validation_rows", "calibration_slope", "calibration_interval"),
    *("calibration_fifths", "gap_score", "gap_score_interval", "placebo_slope", "placebo_interval"),
)
FEWEST_EPISODES = 5
# Gaps that are off by more than this factor, beyond doubt, fail.
_TOLERATED = 1.5
# A slope this near 0 is as good as none.
NEGLIGIBLE_SLOPE = 0.1
_NEIGHBOURS, _DIRECTIONS = 32, 4


def check_calibration(found: Advantages, level: float, inflation: float = 1.0) -> dict[str, Any]:
    """`KEYS`. Errors are multiplied by `inflation`, for values whose fits saw some of the other rows."""
    episodes, predicted, realised = found.rows.episode_ids, found.of_actions(found.rows.actions), found.realised

    def ratio(above: np.ndarray, below: np.ndarray, rows: Any = slice(None)) -> Estimate:
        estimate = clustered_ratio(above[rows], below[rows], episodes[rows])
        return estimate._replace(error=estimate.error * inflation)

    slope = ratio(predicted * realised, predicted**2)
    score = ratio(realised**2 - (realised - predicted) ** 2, realised**2)
    swapped = found.of_actions(_neighbours_actions(found))
    placebo = ratio(swapped * realised, swapped**2)
    by_gap = np.argsort(found.gaps, kind="stable")[: np.isfinite(found.gaps).sum()]
    fifths = []
    for rows in np.array_split(by_gap, 5) if len(by_gap) >= 5 else []:
        gap, part = float(found.gaps[rows].mean()), ratio(predicted * realised, predicted**2, rows)
        part = part._replace(value=part.value * gap, error=part.error * gap)
        fifths.append({"predicted": gap, "realised": part.known, "interval": part.interval(level)})
    failures = _failures(slope, score, placebo, level)
    return {
        "validated": not failures,
        "validation_failures": failures,
        "validation_rows": len(found.rows),
        "calibration_slope": slope.known,
        "calibration_interval": slope.interval(level),
        "calibration_fifths": fifths,
        "gap_score": score.known,
        "gap_score_interval": score.interval(level),
        "placebo_slope": placebo.known,
        "placebo_interval": placebo.interval(level),
    }


def _failures(slope: Estimate, score: Estimate, placebo: Estimate, level: float) -> dict[str, str]:
    """A clause for each check that fails."""
    if (ends := slope.interval(level)) is None:
        return {"calibration": "the logged actions do not differ in predicted value, so there is nothing to check"}
    failures = {}
    if ends[0] <= NEGLIGIBLE_SLOPE:
        failures["calibration"] = "realised gaps do not clearly rise with predicted ones"
    elif ends[1] < 1 / _TOLERATED or ends[0] > _TOLERATED:
        failures["calibration"] = f"realised gaps are {slope.value:.2g} times as large as predicted ones"
    if not score.value > 0:
        failures["score"] = 'the gaps explain outcomes no better than "no action matters" does'
    if (ends := placebo.interval(level)) and (ends[0] > NEGLIGIBLE_SLOPE or ends[1] < -NEGLIGIBLE_SLOPE):
        failures["placebo"] = "actions from other episodes seem to matter too, so states are being mistaken for actions"
    return failures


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
