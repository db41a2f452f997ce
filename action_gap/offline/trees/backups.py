"""Bellman backups through trees whose splits stay fixed, so that hundreds of them are affordable."""

from collections.abc import Callable

import numpy as np

from action_gap.offline.trees.forest import ActionForests
from action_gap.offline.trees.growing import LeafFitter
from action_gap.tabular.logged import LoggedProblem

# Between two growings, only each arrival's best few actions compete, which bounds the time and the memory.
_RIVALS = 3
# A round has as many backups as this many visits to a leaf pay for, within the limits.
_ROUND_WORK, _FEWEST_BACKUPS, _MOST_BACKUPS = 5e8, 24, 400
_BACKUPS_PER_LEAP = 6
# Of the rewards' size.
_TOLERANCE = 1e-5


def back_up(
    future: ActionForests, problem: LoggedProblem, states: np.ndarray, rewards: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Iterate on the arrivals' `values` [M], setting the leaves of `future`. Returns them, and their last change.

    `rewards` [M, A] are each action's at each arrival, and -inf for those that are not allowed.
    """
    fitter, reached = LeafFitter(future, problem, states), states[problem.arrival_state]
    fitter.fit(problem.moves @ values)
    rivals = np.argsort(-(rewards + future.values(reached, problem.actions)), axis=1, kind="stable")[:, :_RIVALS].T
    rival_rewards = np.take_along_axis(rewards.T, rivals, axis=0)
    own_leaves = np.hstack([future.own.leaves(reached, actions) for actions in rivals])
    shared_leaves = fitter.shared_leaves.take(problem.arrival_state, axis=1)
    low, high = np.subtract(problem.value_range, problem.level)

    def change_of(values: np.ndarray) -> np.ndarray:
        fitter.fit(problem.moves @ values)
        best = (rival_rewards + future.base[rivals] + future.own.total(own_leaves).reshape(rivals.shape)).max(axis=0)
        return np.clip(future.shared.total(shared_leaves) + best, low, high) - values

    work, tolerance = fitter.work + shared_leaves.size + own_leaves.size, _TOLERANCE * _size(problem.centred_reward)
    most = int(np.clip(_ROUND_WORK / work, _FEWEST_BACKUPS, _MOST_BACKUPS))
    values, change = _iterate(change_of, values, problem.discount.min(), most, tolerance)
    fitter.fit(problem.moves @ values)
    return values, change


def _iterate(
    change_of: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
    least_discount: float,
    most: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Value iteration with two short cuts, since at gamma 0.99 it would otherwise take about a thousand backups.

    The part of a change that all states share comes back at every later backup, so its whole sum is added at once.
    And now and then we try a leap to where the last few backups are heading (Anderson acceleration). While the best
    actions are still changing, that leads astray, so a leap is kept only if it halves the change.
    """
    change, reach = change_of(values), least_discount / (1 - least_discount)
    changes, results = [], []
    for _ in range(most):
        if _size(change) <= tolerance:
            break
        values = values + change + reach * change.mean()
        changes.append(change)
        results.append(values)
        change = change_of(values)
        if len(changes) == _BACKUPS_PER_LEAP:
            weights = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-6)[0]
            leap = values - weights @ np.diff(results, axis=0)
            if _size(change_there := change_of(leap)) < _size(change) / 2:
                values, change = leap, change_there
            changes, results = [], []
    return values, change


def _size(numbers: np.ndarray) -> float:
    return float(np.sqrt(np.mean(numbers**2)))
