"""Each row's return: what followed it, with a fitted value in place of a far future that would only add noise.

Short episodes that end are summed as logged, which assumes nothing of the state. Otherwise the return is the
lambda-return, less the fitted gains of the later actions. With a linear value v and linear gains g:

    delta = r + discount * v(s') - v(s) - g(s, A)
    y     = v(s) + g(s, A) + the sum, from this row on, of delta times (lambda * discount) ** steps

v and g are solved for together by LSTD(lambda) (Boyan 2002), on the other folds. An error in v does not average out
over rows, so they are solved for again without each block of clusters, for a jackknife.

The value has slopes, bends and products of two features, and no more. Where long episodes end on a schedule, rewards
that lie hundreds of standard deviations from 0 widen every interval.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.folds import ranks, some_rows
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.terms import MOST_CATEGORIES, ONE, Term, alone, hinges, plain_factors, spreads, values_of

# Episodes are short if a row's return holds at most this many rewards, discounted, on average.
_SHORT = 5.5
# A return reaches sqrt(rows / this) steps ahead, so that what v gets wrong fades as the error narrows.
_ROWS_FOR_ONE_STEP, _LEAST_LAMBDA = 2_000, 0.4
_ROWS_A_TERM, _MOST_TERMS, _MOST_PLAIN, _MOST_GAIN_TERMS, _ROWS_FOR_TERMS = 40, 250, 400, 100, 20_000
_BLOCKS, _ROWS_AT_ONCE = 40, 10_000
# In rows, for terms of spread 1.
_RIDGE = 1.0
_FORETELLING_ERRORS, _MOST_PAST_ARMS = 3, 8


def summed_back(values: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """For `values` [N, ...]: each row's own, plus `carried` [N] times the next row's sum."""
    from scipy.linalg import solve_banded

    bands = np.stack([-np.roll(carried, 1), np.ones(len(carried))])
    return solve_banded((0, 1), bands, values, check_finite=False)


def past_means(logs: Nuisances) -> np.ndarray:
    """[N, H]: of an episode's earlier rewards and actions. Together they tell a unit's own level, which is noise here.

    There are none where an action foretells the next, as when it is held, for they would carry its own effect.
    """
    rows = logs.decisions
    surprises, later = rows.took - logs.behaviour.chances, np.flatnonzero(rows.follows)
    products = np.sum(surprises[later] * surprises[later - 1], axis=1)
    if not len(later) or products.sum() > _FORETELLING_ERRORS * np.linalg.norm(products):
        return np.empty((len(rows), 0))
    own = np.column_stack([np.ones(len(rows)), rows.rewards, surprises[:, _arms(rows)[:_MOST_PAST_ARMS]]])
    is_same = np.append(False, np.diff(rows.episodes) == 0)
    earlier = summed_back((np.roll(own, 1, axis=0) * is_same[:, None])[::-1], 1.0 * is_same[::-1])[::-1]
    return earlier / (earlier[:, :1] + 1)


def returns_of(logs: Nuisances, past: np.ndarray) -> "LoggedReturns | FittedReturns":
    rows = logs.decisions
    carried = rows.discounts * np.roll(rows.follows, -1)
    is_short = summed_back(np.ones(len(rows)), carried).mean() <= _SHORT
    if is_short and (carried == rows.discounts).all():
        return LoggedReturns(summed_back(rows.rewards.astype(np.float64), carried))
    return FittedReturns(logs, past, carried, is_short)


class LoggedReturns:
    """The same parts as `FittedReturns` has, with v = 0."""

    def __init__(self, returns: np.ndarray) -> None:
        self._returns, self.is_known, self.terms = returns, np.ones(len(returns), bool), list[Term]()
        self.shifts = np.empty((len(returns), 0), np.float32)

    def for_fold(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        return self._returns, np.zeros((1, 1))


class FittedReturns:
    """A row's return `is_known` [N] unless its next state is not. `terms` are those of v.

    `shifts` [N, K] is how y - v(s) moves when v and g are fitted without each block. It is 0 on that block's rows.
    """

    def __init__(self, logs: Nuisances, past: np.ndarray, carried: np.ndarray, is_short: bool) -> None:
        rows = self._rows = logs.decisions
        self._chances, self._past, self._next = logs.behaviour.chances, past, _next_features(rows)
        self.is_known = (rows.discounts == 0) | np.isfinite(self._next).all(axis=1)
        is_whole = self._choose_terms(logs.seed)
        fading = max(1 - (_ROWS_FOR_ONE_STEP / len(rows)) ** 0.5, _LEAST_LAMBDA) if is_whole and not is_short else 1.0
        self._carried = fading * carried
        blocks = ranks(rows.clusters, logs.seed) % _BLOCKS
        self._weights, moves = self._solved(logs.folds, blocks)
        self._advantages = np.empty((len(self._weights), len(rows)))
        self.shifts = np.empty((len(rows), moves.shape[2]), np.float32)
        self._sum_up(logs.folds, moves)
        self.shifts[np.arange(len(rows)), blocks] = 0

    def for_fold(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """y - v(s) for all rows [N], and the weights [T + 1, 1] of v, by the fit that never saw that fold."""
        weights = self._weights[fold, : len(self.terms) + 1] / self._scales
        return self._advantages[fold], np.roll(weights, -1)[:, None]

    def _choose_terms(self, seed: int) -> bool:
        """As many as the rows can bear, whatever the rewards. Says whether all of the state is among them."""
        rows = self._rows
        table = np.asfortranarray(rows.kinds.coded(rows.features[some_rows(len(rows), _ROWS_FOR_TERMS, seed)]))
        plain, most = plain_factors(table, rows.kinds.is_category), min(len(rows) // _ROWS_A_TERM, _MOST_TERMS)
        self.terms = alone(plain[: min(len(rows) // 4, _MOST_PLAIN)])
        categories = max((len(np.unique(table[:, each])) for each in rows.kinds.categories), default=0)
        is_whole = len(self.terms) == len(plain) and categories <= MOST_CATEGORIES
        if is_whole:
            pairs = combinations_with_replacement(plain, 2)
            products = [(one, other) for one, other in pairs if not (one.is_flag and one.column == other.column)]
            for more in (products, alone(hinges(plain, table, [0.5])), alone(hinges(plain, table, [0.2, 0.8]))):
                self.terms += more if len(self.terms) + len(more) <= most else []
        self._scales = np.append(1, spreads(values_of(self.terms, table)))
        self._arms = _arms(rows)[:_MOST_GAIN_TERMS]
        is_sloped = len(self._arms) * (len(plain) + 1) <= min(most, _MOST_GAIN_TERMS)
        self._gain_terms = len(plain) * is_sloped + 1
        return is_whole

    def _parts(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some of those rows at a time, with the terms of v and g [B, P], and what they take from the reward."""
        decisions, terms = self._rows, [(ONE, ONE), *self.terms]
        # With no discount and no end, values are relative, and the constant stands for the mean reward.
        is_endless = (decisions.discounts == 1).all()
        for part in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
            states = decisions.features[part], np.nan_to_num(self._next[part])
            here, later = (values_of(terms, decisions.kinds.coded(each)) / self._scales for each in states)
            later[:, 0] = not is_endless
            surprises = (decisions.actions[part, None] == self._arms) - self._chances[part][:, self._arms]
            gains = (surprises[:, :, None] * here[:, None, : self._gain_terms]).reshape(len(part), -1)
            taken = np.hstack([here - decisions.discounts[part, None] * later, gains])
            yield part, np.hstack([here, gains]), taken * self.is_known[part, None]

    def _solved(self, folds: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights [F, P] without each fold, and how they move [F, P, K] without each block as well.

        The past means get weights too, which are then dropped: they only keep the units' levels out of the others.
        """
        cells, index = np.unique(folds * _BLOCKS + blocks, return_inverse=True)
        sums = np.array([self._equations(np.flatnonzero(index == cell)) for cell in range(len(cells))])
        kept = sums.shape[1] - self._past.shape[1]

        def solution(equations: np.ndarray) -> np.ndarray:
            ridge = 1e-12 * np.abs(equations.diagonal()) + 1e-100
            ridge[1:kept] = _RIDGE
            return np.linalg.solve(equations[:, :-1] + np.diag(ridge), equations[:, -1])[:kept]

        weights, moves = [], []
        for fold in range(folds.max() + 1):
            total = sums[is_other := cells // _BLOCKS != fold].sum(axis=0)
            weights.append(solution(total))
            parts = (sums[is_other & (cells % _BLOCKS == block)].sum(axis=0) for block in range(blocks.max() + 1))
            moves.append(np.column_stack([solution(total - part) - weights[-1] for part in parts]))
        return np.array(weights), np.array(moves)

    def _equations(self, rows: np.ndarray) -> np.ndarray:
        """[P, P + 1]: the traces times what the terms take from the rewards, and times the rewards."""
        total: np.ndarray | float = 0.0
        for part, here, taken in self._parts(rows):
            carried = self._carried[part] * (np.diff(part, append=-1) == 1)
            more = np.column_stack([self._past[part], self._rows.rewards[part]]) * self.is_known[part, None]
            both = np.hstack([taken, more])
            total += np.hstack([here, self._past[part]]).T @ summed_back(both, carried)
        return np.asarray(total)

    def _sum_up(self, folds: np.ndarray, moves: np.ndarray) -> None:
        """Backwards, a part at a time, so that the terms of all rows are never held at once."""
        rewards, first_gain, later = self._rows.rewards * self.is_known, len(self.terms) + 1, 0.0
        for first in reversed(range(0, len(folds), _ROWS_AT_ONCE)):
            ((part, here, taken),) = self._parts(np.arange(first, min(first + _ROWS_AT_ONCE, len(folds))))
            errors, gains = np.empty((2, len(part), len(moves) + moves.shape[2]))
            for fold in np.unique(folds[part]):
                own, weights = folds[part] == fold, np.hstack([self._weights.T, moves[fold]])
                errors[own], gains[own] = -taken[own] @ weights, here[own, first_gain:] @ weights[first_gain:]
            errors[:, : len(moves)] += rewards[part, None]
            errors[-1] += self._carried[part[-1]] * later
            sums = summed_back(errors, self._carried[part])
            later = sums[0]
            self._advantages.T[part], self.shifts[part] = np.split(sums + gains, [len(moves)], axis=1)


def _arms(rows: Decisions) -> np.ndarray:
    """The actions, the commoner first, without the commonest, which the others imply."""
    return np.argsort(-np.bincount(rows.actions), kind="stable")[1:]


def _next_features(rows: Decisions) -> np.ndarray:
    if rows.next_features is not None:
        return rows.next_features
    return np.roll(np.where(rows.follows[:, None], rows.features, np.float32(np.nan)), -1, axis=0)
