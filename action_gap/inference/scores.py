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


class Scores(NamedTuple):
    """`matrix` [N, A] has the scores, which count only where `shown` [N, A]. `fitted` [N, A] is g.

    `returns` [N] is y, and `residuals` [N] what v and g leave of it.
    """

    logs: Nuisances
    shown: np.ndarray
    matrix: np.ndarray
    fitted: np.ndarray
    returns: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, overlap: Overlap) -> Self:
        logs, rows = overlap.nuisances, overlap.nuisances.decisions
        returns, follows = rows.rewards.astype(np.float64), rows.follows
        for step in range(int(rows.steps.max()), 0, -1):
            later = np.flatnonzero(follows & (rows.steps == step))
            returns[later - 1] += rows.discounts[later - 1] * returns[later]
        fitted = np.zeros((len(rows), rows.action_count))
        residuals = returns - expected(rows, logs.folds, returns, np.empty((len(rows), 0)), logs.seed)
        weights = rows.took / logs.behaviour.taken.clip(min=overlap.least / 4)[:, None]
        return cls(logs, overlap.shown, fitted + (weights - 1) * residuals[:, None], fitted, returns, residuals)

    def mean(self, weights: np.ndarray, counted: np.ndarray) -> Estimate:
        """The mean, over the `counted` rows [N], of the scores' sum under `weights` [N, A]."""
        return clustered_ratio(
            (weights * self.matrix).sum(axis=1) * counted, 1.0 * counted, self.logs.decisions.clusters
        )
