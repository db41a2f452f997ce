"""Weighted per-decision importance sampling (Precup 2000), and its doubly robust form (Thomas and Brunskill 2016).

Arrays are [N]: the rows of whole episodes, one after another, with no padding. Weights are kept as logarithms, since
a product of a few hundred ratios overflows.
"""

import numpy as np


class ImportanceWeights:
    """`ratios` are the policy's probability of each logged action over the behaviour's. `steps` count from 0.

    At each step the weights of all episodes sum to 1. One that has ended keeps its last weight and earns nothing.
    """

    def __init__(self, ratios: np.ndarray, steps: np.ndarray) -> None:
        self._steps, self._first = steps, np.flatnonzero(steps == 0)
        self._episode, self._last = np.cumsum(steps == 0) - 1, np.append(self._first[1:], len(steps)) - 1
        self.episodes = len(self._first)
        self.followed = self._running_sum(ratios == 0) == 0  # rows up to which the policy would have acted alike
        self._logs = np.where(self.followed, self._running_sum(np.log(np.where(ratios > 0, ratios, 1.0))), -np.inf)
        self._rows, self._ends = np.flatnonzero(self.followed), self._last[self.followed[self._last]]
        self._length = int(steps[self._rows].max(initial=0)) + 1
        self._running, self._ended = self._scaled(self._rows), self._scaled(self._ends)

    def total(self, values: np.ndarray, counts: np.ndarray | None = None) -> float:
        """The sum over steps of the weighted mean of `values`. Each episode counts `counts` [E] times."""
        return float(self.shares(counts) @ values)

    def shares(self, counts: np.ndarray | None = None) -> np.ndarray:
        """Each row's share [N] of its step. A step to which no episode follows the policy has none."""
        counts = np.ones(self.episodes) if counts is None else counts
        running, running_logs = self._step_sums(self._rows, self._running, counts)
        ended_logs = np.logaddexp.accumulate(self._step_sums(self._ends, self._ended, counts)[1])
        all_logs = np.logaddexp(running_logs, np.append(-np.inf, ended_logs[:-1]))
        steps, shares = self._steps[self._rows], np.zeros(len(self._steps))
        shares[self._rows] = running * np.exp(self._running[1][steps] - all_logs[steps])
        return shares

    def effective_episodes(self, step: int | None = None) -> float:
        """(sum w)^2 / sum w^2 at `step`, by default the last: how many plain episodes the weighted ones are worth."""
        logs = self._logs_at(step)
        if logs.max() == -np.inf:
            return 0.0
        weights = np.exp(logs - logs.max())
        return float(weights.sum() ** 2 / np.square(weights).sum())

    def mean(self, step: int | None = None) -> float:
        """The mean weight at `step`. It is about 1, unless the logs lack paths that the policy would take."""
        return float(np.exp(np.minimum(np.logaddexp.reduce(self._logs_at(step)), 700)) / self.episodes)

    def _logs_at(self, step: int | None) -> np.ndarray:
        return self._logs[self._last if step is None else np.minimum(self._first + step, self._last)]

    def _running_sum(self, values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values)
        return totals - (totals - values)[self._first][self._episode]

    def _scaled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' weights over the largest at their step, and the log of that largest [T]."""
        largest = np.full(self._length, -np.inf)
        np.maximum.at(largest, self._steps[rows], self._logs[rows])
        return np.exp(self._logs[rows] - largest[self._steps[rows]]), largest

    def _step_sums(
        self, rows: np.ndarray, scaled: tuple[np.ndarray, np.ndarray], counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scaled weights times their episodes' counts, and the log of the true weights' sum at each step [T]."""
        weights = scaled[0] * counts[self._episode[rows]]
        with np.errstate(divide="ignore"):
            return weights, scaled[1] + np.log(np.bincount(self._steps[rows], weights, self._length))


def doubly_robust(
    weights: ImportanceWeights, start_values: np.ndarray, errors: np.ndarray, counts: np.ndarray | None = None
) -> float:
    """A model's `start_values` [E], corrected by its Bellman `errors` [N], each discounted to its episode's start."""
    return float(np.average(start_values, weights=counts)) + weights.total(errors, counts)
