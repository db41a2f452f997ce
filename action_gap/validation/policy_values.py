"""A policy's value as a weighted sum of logged rewards, by least-squares temporal differences.

Its Bellman equation is solved in a basis. The weights then make the logged states stand for those that the policy would
visit, with no product of ratios over time. The result is right if either the values or those weights lie in the basis
(Uehara, Huang and Jiang 2020), and its spread is found by leaving episodes out and solving again.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

_GROUPS = 30
# In rows. It only settles what the rows leave open.
_RIDGE = 1e-3
_RIDGE_OF_DENSE = 1e-6


class Solution(NamedTuple):
    """The `value` from the logged starts, and the same [G] with each group of episodes `left_out`.

    The value is the sum of the rewards times `weights` [N]. `stranded` is how often, discounted, the policy would reach
    a state of a table for which no row shows its action.
    """

    value: float
    left_out: np.ndarray
    weights: np.ndarray
    stranded: float


class Equations:
    """`here` and `later` [N, P] are the basis at each row, and at its next state times the discount.

    `starts` [E, P] is the basis at each episode's first state. Rows and starts have their episodes' numbers.
    """

    def __init__(
        self, here: Any, later: Any, rewards: np.ndarray, episodes: np.ndarray, starts: Any, start_episodes: np.ndarray
    ) -> None:
        self._here, self._change, self._rewards, self._starts = here, here - later, rewards, starts
        numbers = np.unique(np.concatenate([episodes, start_episodes]), return_inverse=True)[1]
        self.groups = min(_GROUPS, int(numbers.max()) + 1)
        groups = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % self.groups
        self._group, self._start_group = groups[: len(episodes)], groups[len(episodes) :]

    def solve(self, ratios: np.ndarray) -> Solution:
        """`ratios` [N] are the policy's chance of each logged action over the behaviour's."""
        parts = [
            self._sums(np.flatnonzero((self._group == group) & (ratios > 0)), ratios) for group in range(self.groups)
        ]
        matrix, vector = (sum(each) for each in zip(*parts, strict=True))
        ridge = _RIDGE if sparse.issparse(matrix) else _RIDGE_OF_DENSE * ratios.sum() + 1e-9
        left_out = [
            self._duals(matrix - own_matrix, ridge, self._start_group != group) @ (vector - own_vector)
            for group, (own_matrix, own_vector) in enumerate(parts)
        ]
        duals = self._duals(matrix, ridge, self._start_group >= 0)
        stranded = ridge * duals[np.asarray(abs(self._here).T @ ratios) == 0].clip(min=0).sum()
        return Solution(float(duals @ vector), np.array(left_out), ratios * (self._here @ duals), float(stranded))

    def _sums(self, rows: np.ndarray, ratios: np.ndarray) -> tuple[Any, np.ndarray]:
        weighted = (sparse.diags_array(ratios[rows]) @ self._here[rows]).T if len(rows) else self._here[rows].T
        return weighted @ self._change[rows], weighted @ self._rewards[rows]

    def _duals(self, matrix: Any, ridge: float, counted: np.ndarray) -> np.ndarray:
        """What each equation adds to the mean value of the `counted` starts."""
        start = self._starts.T @ (counted / counted.sum() if counted.any() else np.full(len(counted), np.nan))
        # The first function is the constant, which takes up any level of the rewards and so must stay free.
        penalty = sparse.diags_array(np.append(1e-12, np.full(len(start) - 1, ridge)))
        if sparse.issparse(matrix):
            return splu(sparse.csc_array((matrix + penalty).T), permc_spec="MMD_AT_PLUS_A").solve(start)
        return np.linalg.solve((matrix + penalty.toarray()).T, start)
