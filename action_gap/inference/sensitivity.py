"""How strong an unlogged cause would have to be to undo a result (Chernozhukov et al. 2022).

An estimate weighs the residuals r by its representer w. A cause that explains a share y of the residuals' variance, and
a share d of the variance that the representer would have if it were logged, biases the estimate by at most

    sqrt(y d / (1 - d)) * sqrt(mean(r^2) mean(w^2))

A cause's *strength* is the share that gives the same bias when y and d both equal it. Logged features are measured
a column of the user's at a time, and `columns` [D] gives the first feature of each one's column.
"""

from typing import NamedTuple

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.effects import Effect, multipliers
from action_gap.inference.folds import some_rows
from action_gap.inference.scores import Scores

# The logged features are measured on a sample. The work is rows times features.
_MOST_WORK, _SMALLEST_SAMPLE = 200_000, 1_000
_MOST_COLUMNS, _MOST_TERMS, _ROWS_A_TERM = 30, 40, 5
_KNOTS, _COPIED, _RIDGE = (0, 1 / 3, 2 / 3), 0.9, 1e-6
# The share of rows whose weights count in full in a fit. The largest few would decide it alone.
_UNCAPPED = 0.98


class Robustness(NamedTuple):
    """The strength `needed` to take the interval's nearer end to 0, beside that of the `strongest` logged column.

    `feature` is that column's first, or None if no column explains both the action and the outcome.
    """

    needed: float
    feature: int | None
    strongest: float


def effect_robustness(
    scores: Scores, columns: np.ndarray, effect: Effect, level: float, *, on_treated: bool = False
) -> Robustness | None:
    """None if the log has its chances, or the effect's interval is unknown or holds 0."""
    average = effect.on_treated if on_treated else effect.overall
    weights = multipliers(scores, effect.action, effect.versus, on_treated=on_treated)
    if on_treated and average.obstacle is None:
        weights /= np.mean(scores.logs.decisions.actions[average.rows] == effect.action)
    return _robustness(scores, columns, weights, average.rows, effect.action, average.estimate.interval(level))


def gain_robustness(
    scores: Scores, columns: np.ndarray, action: int, rows: np.ndarray, interval: tuple[float, float]
) -> Robustness | None:
    """For a finding: the `action`'s gain over the practice, in those of its `rows` [N] where it is shown."""
    weights = (scores.logs.decisions.actions == action) * scores.inverse_chances - 1
    return _robustness(scores, columns, weights, rows & scores.shown[:, action], action, interval)


def _robustness(
    scores: Scores,
    columns: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    action: int,
    interval: tuple[float, float] | None,
) -> Robustness | None:
    logs = scores.logs
    if logs.decisions.logged_chances is not None or interval is None or interval[0] <= 0 <= interval[1]:
        return None
    if not (noise := np.square(scores.residuals[rows]).mean()):
        return Robustness(1.0, None, 0.0)
    needed = _strength(min(map(abs, interval)) / np.sqrt(noise * np.square(weights[rows]).mean()))
    some = np.flatnonzero(rows)[
        some_rows(int(rows.sum()), max(_MOST_WORK // len(columns), _SMALLEST_SAMPLE), logs.seed)
    ]
    sample, returns, weights = logs.decisions.select(some), scores.returns[some], weights[some]
    parts = (sample.actions == action, (sample.actions != action) & (weights != 0))
    lost = [_lost_without(sample.select(part), columns, returns[part], weights[part]) for part in parts]
    outcome, representer = np.sum(lost, axis=0) / len(some)
    remaining = np.maximum(np.square(weights).mean() - representer, 1e-12)
    biases = np.sqrt(outcome / noise * representer / remaining)
    if not biases.any():
        return Robustness(needed, None, 0.0)
    return Robustness(needed, int(biases.argmax()), _strength(biases.max()))


def _strength(bias: float) -> float:
    """The s for which sqrt(s^2 / (1 - s)) is this `bias`."""
    return float(2 * bias / (bias + np.sqrt(bias**2 + 4)))


def _lost_without(rows: Decisions, columns: np.ndarray, returns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At each column's first feature, the sums of squares [2, D] of `returns` and `weights` that only it explains.

    Among rows of one action, the fit without a column is the projection of the fit with it, for the outcome and the
    representer alike. So one additive regression of each gives every column's loss. It does not see interactions.
    """
    lost, sizes = np.zeros((2, len(columns))), np.abs(weights).clip(min=1e-9)
    if len(rows) < 2 * _ROWS_A_TERM:
        return lost
    blocks = _likeliest_columns(rows, columns, np.column_stack([returns - returns.mean(), sizes - sizes.mean()]))
    lost[0, list(blocks)] = _drops(list(blocks.values()), returns, np.ones(len(rows)))
    # Causes multiply a weight, so its logarithm is fitted. A lognormal part of variance v carries 1 - exp(-v) of it.
    scales = sizes.clip(max=np.quantile(sizes, _UNCAPPED))
    variances = _drops(list(blocks.values()), np.log(sizes), scales) / np.square(scales).sum()
    lost[1, list(blocks)] = -np.square(sizes).sum() * np.expm1(-variances)
    return lost


def _drops(blocks: list[np.ndarray], targets: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """How much more than by chance the squared errors, each times its scale [N], grow without each of the `blocks`."""
    widths, unit = [block.shape[1] for block in blocks], np.sqrt(np.square(scales).mean())
    basis = np.column_stack([*blocks, np.ones(len(targets))]) * (scales / unit)[:, None]
    targets = (targets - targets.mean()) * scales
    inverse = np.linalg.inv(basis.T @ basis + _RIDGE * np.eye(basis.shape[1]))
    slopes = inverse @ (basis.T @ targets)
    by_chance = np.square(targets - basis @ slopes).sum() / (len(targets) - len(slopes))
    places = np.split(np.arange(len(slopes)), np.cumsum(widths, dtype=int))[:-1]
    drops = [slopes[own] @ np.linalg.solve(inverse[own][:, own], slopes[own]) - len(own) * by_chance for own in places]
    return np.clip(drops, 0, None)


def _likeliest_columns(rows: Decisions, columns: np.ndarray, targets: np.ndarray) -> dict[int, np.ndarray]:
    """The terms of as many columns as the rows can bear, first those that say most of the `targets` alone.

    A copy of another is left out, as each would make the other seem to explain nothing.
    """
    blocks = {each: _terms(rows, np.flatnonzero(columns == each)) for each in np.unique(columns).tolist()}
    likeliest = sorted(blocks, key=lambda each: -np.square(blocks[each].T @ targets).sum(axis=0).prod())
    kept, room = dict[int, np.ndarray](), len(rows) / _ROWS_A_TERM
    for column in likeliest[:_MOST_COLUMNS]:
        width = (block := blocks[column]).shape[1]
        if 0 < width <= room and all(np.square(other.T @ block).sum() < _COPIED * width for other in kept.values()):
            kept[column], room = block, room - width
    return kept


def _terms(rows: Decisions, features: np.ndarray) -> np.ndarray:
    """Orthonormal and centred [N, T]: for the commonest of those features' categories, or lines with two bends."""
    most, tables = int(np.clip(len(rows) // (4 * _ROWS_A_TERM), len(_KNOTS), _MOST_TERMS)), []
    for values, is_category in zip(rows.features.T[features], rows.kinds.is_category[features], strict=True):
        names, counts = np.unique(values, return_counts=True)
        if is_category or len(names) <= 2:
            tables.append(1.0 * (values[:, None] == names[np.argsort(-counts, kind="stable")[:most]]))
        else:
            bent = (values[:, None].astype(np.float64) - np.quantile(values, _KNOTS)).clip(min=0)
            tables.append(bent / bent[:, 0].std())
    table = np.hstack(tables)
    directions, sizes, _ = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    return directions[:, sizes > 1e-6 * sizes[0]][:, :most]
