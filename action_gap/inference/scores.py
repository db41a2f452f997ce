"""One doubly robust score for each row and action. Every effect, finding and worth is a mean of these.

An action's *gain* is what taking it once adds, if practice then goes on as logged. With the behaviour's chances b, a
fitted value v, fitted gains g, and the row's return y (Robins, Rotnitzky and Zhao 1994):

    score(a) = g(s, a) + (1[A = a] / b(a | s) - 1) * (y - v(s) - g(s, A))

Its mean over any group that the state defines is that group's gain, if either b or the pair (v, g) is right.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.estimate import Estimate, clustered_ratio
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.outcome import expected
from action_gap.inference.overlap import Overlap
from action_gap.inference.terms import plain_terms, values_of
from action_gap.inference.value_model import ValueModel


class Noise(NamedTuple):
    def variance(self, squares: np.ndarray, clustered: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        return squares


class Scores(NamedTuple):
    """`matrix` [N, A] has the scores, which count only where `shown` [N, A]. `fitted` [N, A] is g.

    `returns` [N] is y, and `residuals` [N] what v and g leave of it. The `model` is v + g, for new states.
    """

    logs: Nuisances
    shown: np.ndarray
    matrix: np.ndarray
    fitted: np.ndarray
    returns: np.ndarray
    residuals: np.ndarray
    model: ValueModel
    chances: np.ndarray
    shifts: np.ndarray
    unit: float
    noise: Noise

    @classmethod
    def of(cls, overlap: Overlap) -> Self:
        logs, rows = overlap.nuisances, overlap.nuisances.decisions
        returns, follows = rows.rewards.astype(np.float64), rows.follows
        for step in range(int(rows.steps.max()), 0, -1):
            later = np.flatnonzero(follows & (rows.steps == step))
            returns[later - 1] += rows.discounts[later - 1] * returns[later]
        fitted = np.zeros((len(rows), rows.action_count))
        residuals = returns - expected(rows, logs.folds, returns, np.empty((len(rows), 0)), logs.seed)
        chances = np.where(rows.took, logs.behaviour.taken[:, None], logs.behaviour.chances).clip(1e-3, 1)
        matrix = (rows.took / chances - 1) * residuals[:, None]
        terms = plain_terms(rows.features, rows.kinds.is_category)
        inputs = np.column_stack([values_of(terms, rows.features), np.ones(len(rows))])
        model = ValueModel(rows.kinds, terms, np.linalg.lstsq(inputs, returns[:, None] + matrix)[0], [])
        shifts, unit = np.empty((len(rows), 0)), float(residuals.std()) or 1.0
        return cls(logs, overlap.shown, matrix, fitted, returns, residuals, model, chances, shifts, unit, Noise())

    def ratios(self, rows: np.ndarray) -> np.ndarray:
        return (self.logs.decisions.actions[rows, None] == np.arange(self.matrix.shape[1])) / self.chances[rows] - 1

    def mean(self, weights: np.ndarray, counted: np.ndarray) -> Estimate:
        """The mean, over the `counted` rows [N], of the scores' sum under `weights` [N, A]."""
        return clustered_ratio(
            (weights * self.matrix).sum(axis=1) * counted, 1.0 * counted, self.logs.decisions.clusters
        )
