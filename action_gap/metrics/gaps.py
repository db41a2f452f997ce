"""How far apart the actions' values are, and whether they are ranked rightly.

Values are [B, A]. An action that has no value is -inf: it is never the best, and never the runner-up.
"""

import math
from typing import Any

import numpy as np

from action_gap.errors import DataError

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# True values closer than this share of the largest are tied: a solver's rounding must not pick a winner.
_TIE = 1e-8
# But a constant in every value makes no ties: so also closer than this share of their range, or of that constant.
_TIE_IN_RANGE, _ROUNDING = 1e-5, 1e-14


def action_gaps(values: np.ndarray) -> np.ndarray:
    """The best value minus the second best, [B]. It is NaN where fewer than two actions have a value.

    Args:
        values: Action values [B, A].
    """
    values = _checked(values)
    if values.shape[1] < 2:
        return np.full(len(values), np.nan)
    second, best = np.partition(values, -2, axis=1)[:, -2:].T
    return np.subtract(best, second, out=np.full(len(values), np.nan), where=np.isfinite(second))


def gap_statistics(values: np.ndarray) -> dict[str, Any]:
    """A summary of the gaps' sizes.

    Args:
        values: Action values [B, A].

    Returns:
        `gap_median`, `gap_quantiles`, and `kappa`: the standard deviation of log10 gap over the non-zero gaps (van
        Seijen et al. 2019). Each is None if no state has such a gap.
    """
    gaps = action_gaps(values)
    gaps = gaps[~np.isnan(gaps)]
    if not len(gaps):
        return {"gap_median": None, "gap_quantiles": None, "kappa": None}
    distinct = gaps[gaps > tie_width(np.asarray(values))]
    return {
        "gap_median": float(np.median(gaps)),
        "gap_quantiles": {str(level): float(np.quantile(gaps, level)) for level in QUANTILES},
        "kappa": float(np.log10(distinct).std()) if len(distinct) else None,
    }


def unwidened(values: np.ndarray, alpha: float, clip: float = math.inf) -> np.ndarray:
    """Values [B, A] without the widening of an operator that takes alpha * min(shortfall, clip) from each target.

    Args:
        values: The action values [B, A] that the operator learned.
        alpha: The share of an action's shortfall that it subtracts.
        clip: The largest shortfall that it counts.
    """
    if alpha == 0:
        return values
    best = values.max(axis=1, keepdims=True)
    shortfall = np.subtract(best, values, out=np.zeros_like(values), where=np.isfinite(values))
    return values + alpha * np.minimum(shortfall, clip)


def paired_gaps(values: np.ndarray, true_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The learned and the true difference [B] between the truly best and second-best actions.

    The learned difference is signed, and NaN where either action has no learned value. Both are NaN where fewer than
    two actions are allowed.

    Args:
        values: Learned action values [B, A].
        true_values: True action values [B, A], in which -inf marks a forbidden action.
    """
    values, true_values = _checked(values), _checked(true_values)
    if values.shape != true_values.shape or values.shape[1] < 2:
        raise DataError(
            f"Comparing gaps needs two or more actions and equal shapes, not {values.shape} and {true_values.shape}."
        )
    rows = np.arange(len(values))
    best, second = np.argsort(-true_values, axis=1, kind="stable")[:, :2].T
    known = np.where(np.isfinite(values) & np.isfinite(true_values), values, np.nan)
    true_gap = action_gaps(true_values)
    return known[rows, best] - known[rows, second], np.where(true_gap <= tie_width(true_values), 0.0, true_gap)


def greedy_regret(values: np.ndarray, true_values: np.ndarray, choices: np.ndarray | None = None) -> np.ndarray:
    """What `choices` [B] give up by the true values, [B]. By default they are the best allowed actions by `values`.

    It is exactly 0 where the choice is, or ties with, the best. A forbidden choice counts as the worst allowed one.
    """
    allowed = np.isfinite(true_values)
    choices = np.where(allowed, values, -np.inf).argmax(axis=1) if choices is None else choices
    worst = true_values.min(axis=1, where=allowed, initial=np.inf)
    regret = true_values.max(axis=1) - np.maximum(true_values[np.arange(len(values)), choices], worst)
    return np.where(regret > tie_width(true_values), regret, 0.0)


def compare_gaps(values: np.ndarray, true_values: np.ndarray, choices: np.ndarray | None = None) -> dict[str, Any]:
    """Score learned action values against the true ones.

    Args:
        values: Learned action values [B, A].
        true_values: True action values [B, A], in which -inf marks a forbidden action.
        choices: The policy's actions [B]. By default they are the best allowed ones by `values`.

    Returns:
        agreement: The share of states at which the choice is truly best.
        regret: The mean true value that the choice gives up.
        relative_regret: That, over the regret of a uniformly random allowed action. None if the latter is 0.
        gap_absolute_error: The median error of the learned difference between the truly best two actions.
        true_gap_median: The median of the true difference. States with one allowed action have none.
        gap_error: `gap_absolute_error` over `true_gap_median`. None if the latter is 0.
    """
    learned, true = paired_gaps(values, true_values)
    values, true_values = _checked(values), _checked(true_values)
    allowed, has_gap = np.isfinite(true_values), ~np.isnan(true)
    if not allowed.any(axis=1).all():
        raise DataError("Comparing gaps needs a true value for at least one action at every state.")
    regret = greedy_regret(values, true_values, choices)
    by_chance = float(np.mean(true_values.max(axis=1) - true_values.mean(axis=1, where=allowed)))
    # A difference that the model cannot state counts as the worst error, not as no error.
    errors = np.nan_to_num(np.abs(learned - true)[has_gap], nan=np.inf, posinf=np.inf)
    error, true_median = (float(np.median(errors)), float(np.median(true[has_gap]))) if len(errors) else (np.inf, None)
    return {
        "agreement": float((regret == 0).mean()),
        "regret": float(regret.mean()),
        "relative_regret": float(regret.mean()) / by_chance if by_chance > tie_width(true_values) else None,
        "gap_error": error / true_median if true_median and error < np.inf else None,
        "gap_absolute_error": error if error < np.inf else None,
        "true_gap_median": true_median,
    }


def tie_width(values: np.ndarray) -> float:
    if not len(values := values[np.isfinite(values)]):
        return 0.0
    largest = float(np.abs(values).max())
    return min(_TIE * largest, max(_TIE_IN_RANGE * float(np.ptp(values)), _ROUNDING * largest))


def _checked(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if values.ndim != 2 or not (values < np.inf).all():
        raise DataError("Gaps need a value for each discrete action: an array [states, actions] with no NaN.")
    return values
