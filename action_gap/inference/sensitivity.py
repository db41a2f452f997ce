"""How strong an unlogged cause would have to be to undo a result (Chernozhukov et al. 2022).

An estimate weighs the residuals r by its representer w. A cause that explains a share y of the residuals' variance, and
a share d of the variance that the representer would have if it were logged, biases the estimate by at most

    sqrt(y d / (1 - d)) * sqrt(mean(r^2) mean(w^2))

A cause's *strength* is the share that gives the same bias when y and d both equal it.
"""

from typing import NamedTuple

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.effects import Effect, multipliers
from action_gap.inference.folds import some_rows
from action_gap.inference.scores import Scores

_MOST_ROWS, _MOST_FEATURES, _MOST_CATEGORIES, _ROWS_A_COLUMN = 10_000, 30, 8, 5
_KNOTS, _RIDGE = (1 / 3, 2 / 3), 1e-6


class Robustness(NamedTuple):
    """The strength `needed` to take the interval's nearer end to 0, beside the `strongest` logged `feature`'s.

    That is None, with a strength of 0, if no feature explains both the action and the outcome.
    """

    needed: float
    feature: int | None
    strongest: float


def effect_robustness(scores: Scores, effect: Effect, level: float, *, on_treated: bool = False) -> Robustness | None:
    """None if the log has its chances, or the effect's interval is unknown or holds 0."""
    average = effect.on_treated if on_treated else effect.overall
    weights = multipliers(scores, effect.action, effect.versus, on_treated=on_treated)
    if on_treated and average.obstacle is None:
        weights /= np.mean(scores.logs.decisions.actions[average.rows] == effect.action)
    return _robustness(scores, weights, average.rows, effect.action, average.estimate.interval(level))


def gain_robustness(scores: Scores, action: int, rows: np.ndarray, interval: tuple[float, float]) -> Robustness | None:
    """For a finding: the `action`'s gain over the practice, in those of its `rows` [N] where it is shown."""
    weights = (scores.logs.decisions.actions == action) * scores.inverse_chances - 1
    return _robustness(scores, weights, rows & scores.shown[:, action], action, interval)


def _robustness(
    scores: Scores, weights: np.ndarray, rows: np.ndarray, action: int, interval: tuple[float, float] | None
) -> Robustness | None:
    logs = scores.logs
    if logs.decisions.logged_chances is not None or interval is None or interval[0] <= 0 <= interval[1]:
        return None
    if not (noise := np.square(scores.residuals[rows]).mean()):
        return Robustness(1.0, None, 0.0)
    needed = _strength(min(map(abs, interval)) / np.sqrt(noise * np.square(weights[rows]).mean()))
    some = np.flatnonzero(rows)[some_rows(int(rows.sum()), _MOST_ROWS, logs.seed)]
    sample, targets = logs.decisions.select(some), np.column_stack([scores.returns[some], weights[some]])
    parts = (sample.actions == action, (sample.actions != action) & (weights[some] != 0))
    outcome, representer = sum(_lost_without(sample.select(part), targets[part]) for part in parts).T / len(some)
    remaining = np.maximum(np.square(weights[some]).mean() - representer, 1e-12)
    biases = np.sqrt(outcome / noise * representer / remaining)
    if not biases.any():
        return Robustness(needed, None, 0.0)
    return Robustness(needed, int(biases.argmax()), _strength(biases.max()))


def _strength(bias: float) -> float:
    """The s for which sqrt(s^2 / (1 - s)) is this `bias`."""
    return float(2 * bias / (bias + np.sqrt(bias**2 + 4)))


def _lost_without(rows: Decisions, targets: np.ndarray) -> np.ndarray:
    """For each feature, the sum of squares [D, K] of `targets` [N, K] that only it explains, beyond chance.

    Among rows of one action, the fit without a feature is the projection of the fit with it, for the outcome and the
    representer alike. So one additive regression gives every feature's loss. It does not see interactions.
    """
    lost = np.zeros((rows.features.shape[1], targets.shape[1]))
    if len(rows) < 2 * _ROWS_A_COLUMN:
        return lost
    targets = targets - targets.mean(axis=0)
    if not (blocks := _likeliest_features(rows, targets)):
        return lost
    basis, owners = np.hstack(list(blocks.values())), np.concatenate([[j] * b.shape[1] for j, b in blocks.items()])
    inverse = np.linalg.inv(basis.T @ basis + _RIDGE * np.eye(len(owners)))
    slopes = inverse @ (basis.T @ targets)
    chance = np.square(targets - basis @ slopes).sum(axis=0) / (len(rows) - len(owners) - 1)
    for feature in blocks:
        own = owners == feature
        lost[feature] = np.sum(slopes[own] * np.linalg.solve(inverse[own][:, own], slopes[own]), axis=0)
        lost[feature] -= own.sum() * chance
    return lost.clip(min=0)


def _likeliest_features(rows: Decisions, targets: np.ndarray) -> dict[int, np.ndarray]:
    """The columns of as many features as the rows can bear, taking first those that say most of the `targets` alone."""
    blocks = [_columns(values, flag) for values, flag in zip(rows.features.T, rows.kinds.is_category, strict=True)]
    alone = np.array([np.square(block.T @ targets).sum(axis=0).prod() for block in blocks])
    order = np.argsort(-alone, kind="stable")[:_MOST_FEATURES]
    is_borne = np.cumsum([blocks[each].shape[1] for each in order]) <= len(rows) / _ROWS_A_COLUMN
    return {int(each): blocks[each] for each in order[is_borne] if blocks[each].size}


def _columns(values: np.ndarray, is_category: bool) -> np.ndarray:
    """Orthonormal and centred [N, K]: for the commonest categories, or for a line with two bends."""
    if is_category:
        names, counts = np.unique(values, return_counts=True)
        table = 1.0 * (values[:, None] == names[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]])
    else:
        table = (values[:, None].astype(np.float64) - np.quantile(values, (0, *_KNOTS))).clip(min=0)
    directions, sizes, _ = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    return directions[:, sizes > 1e-6 * sizes[0]]
