"""A policy's value as a weighted sum of logged rewards, by least-squares temporal differences.

Its Bellman equation is solved in a basis. The weights then make the logged states stand for those that the policy would
visit, with no product of ratios over time. The result is right if either the values or those weights lie in the basis
(Uehara, Huang and Jiang 2020), and its spread is found by leaving clusters out and solving again.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from action_gap.inference.folds import ranks

_GROUPS = 30
# In rows. It only settles what the rows leave open.
_RIDGE = 1e-3
_RIDGE_OF_DENSE = 1e-6


class Solution(NamedTuple):
    """The `value` from the logged starts, and the same [G] with each group of clusters `left_out`.

    The value is the sum of the rewards times `weights` [N], and `residuals` [N] are the rows' Bellman errors.
    `stranded` is how often, discounted, the policy would reach a state of a table for which no row shows its action.
    """

    value: float
    left_out: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    stranded: float


class Starts(NamedTuple):
    """For some episodes: one of their `rows` [E], the `basis` [E, P] to value, and what was `earned` [E] before."""

    rows: np.ndarray
    basis: Any
    earned: np.ndarray | float = 0.0


class Equations:
    """`here` and `later` [N, P] are the basis at each row, and at its next state times the discount."""

    def __init__(self, here: Any, later: Any, rewards: np.ndarray, clusters: np.ndarray, seed: int) -> None:
        self._here, self._change, self._rewards = here, here - later, rewards
        self._group = ranks(clusters, seed) % _GROUPS

    def solve(self, ratios: np.ndarray, starts: Starts) -> Solution:
        """`ratios` [N] are the policy's chance of each logged action over the behaviour's."""
        groups = range(self._group.max() + 1)
        parts = [self._sums(np.flatnonzero((self._group == group) & (ratios > 0)), ratios) for group in groups]
        matrix, vector = (sum(each) for each in zip(*parts, strict=True))
        ridge = _RIDGE if sparse.issparse(matrix) else _RIDGE_OF_DENSE * ratios.sum() + 1e-9

        def without(group: int, own_matrix: Any, own_vector: Any) -> tuple[float, np.ndarray]:
            counted = self._group[starts.rows] != group
            shares = counted / counted.sum() if counted.any() else np.full(len(counted), np.nan)
            duals = _solved((matrix - own_matrix).T, ridge, starts.basis.T @ shares)
            return float(np.sum(shares * starts.earned) + duals @ (vector - own_vector)), duals

        value, duals = without(-1, 0 * matrix, 0)
        left_out = np.array([without(group, *parts[group])[0] for group in groups])
        stranded = ridge * duals[np.asarray(abs(self._here).T @ ratios) == 0].clip(min=0).sum()
        residuals = self._rewards - self._change @ _solved(matrix, ridge, np.asarray(vector))
        return Solution(value, left_out, ratios * (self._here @ duals), residuals, float(stranded))

    def _sums(self, rows: np.ndarray, ratios: np.ndarray) -> tuple[Any, np.ndarray]:
        weighted = (sparse.diags_array(ratios[rows]) @ self._here[rows]).T if len(rows) else self._here[rows].T
        return weighted @ self._change[rows], weighted @ self._rewards[rows]


def _solved(matrix: Any, ridge: float, side: np.ndarray) -> np.ndarray:
    # The first function is the constant, which takes up any level of the rewards and so must stay free.
    penalty = sparse.diags_array(np.append(1e-12, np.full(len(side) - 1, ridge)))
    if sparse.issparse(matrix):
        return splu(sparse.csc_array(matrix + penalty), permc_spec="MMD_AT_PLUS_A").solve(side)
    return np.linalg.solve(matrix + penalty.toarray(), side)
