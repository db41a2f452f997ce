"""A forward search for the terms that a regression clearly needs, much as in MARS (Friedman 1991).

Trees need thousands of rows to learn a product or a square, and their cuts are coarse. What the models of both the
action and the outcome miss of a common cause would be taken for an effect, so such terms are looked for directly.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from action_gap.inference.estimate import likeness
from action_gap.inference.folds import some_rows
from action_gap.inference.terms import ONE, Factor, Term, alone, hinges, step, values_of

_MOST_ROWS, _MOST_CELLS, _ROWS_A_TERM, _FEWEST_IN_A_STEP = 20_000, 2_000_000, 10, 8
_ROUNDS, _SHORTLIST, _MOST_PARENTS, _STEPS_A_NUMBER = 6, 10, 3, 100
# With more factors, none gets a hinge or a step for products. With more again, only the first are multiplied.
_MOST_BENT, _MOST_PAIRED = 30, 300
# With these centres, a product of two steps is any corner, or a chequerboard.
_CENTRES, _TURNS = np.array([0, 0.5, 1]), 4


class TermSearch:
    """Among the plain `factors` of a `table` [N, D], and their bends and products. A large table is sampled."""

    def __init__(self, table: np.ndarray, factors: list[Factor], clusters: np.ndarray, seed: int) -> None:
        self._rows = some_rows(len(table), min(_MOST_ROWS, _MOST_CELLS // min(len(factors) + 1, _MOST_PAIRED)), seed)
        self._table, self._factors = np.asfortranarray(table[self._rows]), factors[:_MOST_PAIRED]
        self._clusters = np.unique(clusters[self._rows], return_inverse=True)[1]
        self._plain = set(alone(factors))
        self._numbers = [each.column for each in self._factors if not each.is_flag]
        if len(factors) <= _MOST_BENT:
            bends = hinges(factors, self._table, [0.5])
            self._factors = factors + bends + [step(each.column, each.low, self._table) for each in bends]

    def terms(
        self, targets: np.ndarray, given: list[Factor], most: int, allows: Callable[[Term], bool] = bool
    ) -> list[Term]:
        """At `most` that many, which explain `targets` [N] beyond the `given` factors."""
        spanned = _orthonormal(values_of(alone([ONE, *given]), self._table))
        left = targets[self._rows] - spanned @ (spanned.T @ targets[self._rows])
        # The largest of that many squared normal errors is about this.
        bar = 2 * np.log(len(self._factors) * (len(self._factors) + 1) / 2 + _STEPS_A_NUMBER * len(self._numbers) + 10)
        found, flags = list[Term](), [each for each in given if each.is_flag][:_MOST_PARENTS]
        for _ in range(_ROUNDS if self._factors and (whole := left @ left) else 0):
            parents = list(dict.fromkeys(each for term in found[::-1] for each in term if each != ONE))
            parents = list(dict.fromkeys([ONE, *flags, *parents[:_MOST_PARENTS]]))
            listed = list(filter(allows, self._products(left / whole**0.5) + self._steps(left / whole**0.5, parents)))
            columns, before = self._beyond(listed, spanned), len(found)
            while len(found) < min(most, len(left) // _ROWS_A_TERM) and left @ left > 1e-12 * whole:
                if (best := self._clearest(columns, left, bar, spanned.shape[1])) is None:
                    break
                found.append(self._refined(listed[best], left, spanned, given))
                new = self._beyond(found[-1:], spanned)[:, 0]
                new /= np.linalg.norm(new)
                spanned, left = np.column_stack([spanned, new]), left - new * (new @ left)
                columns -= np.outer(new @ columns, new).T
            if len(found) == before:
                break
        return found

    def _beyond(self, terms: list[Term], spanned: np.ndarray) -> np.ndarray:
        """[N, T]: each term at length 1, less its part along the `spanned` directions."""
        columns = values_of(terms, self._table)
        columns /= np.linalg.norm(columns, axis=0).clip(min=1e-150)
        return columns - (columns.T @ spanned @ spanned.T).T

    def _clearest(self, columns: np.ndarray, left: np.ndarray, bar: float, used: int) -> int | None:
        """The column that explains most, of those whose t squared passes the `bar` by plain and robust errors."""
        explained = _explained(columns, left)
        order = np.argsort(-explained, kind="stable")
        for index in order[(explained * (len(left) - used - 1) > bar * (left @ left - explained))[order]]:
            if explained[index] > bar * self._variance(columns[:, index] / np.linalg.norm(columns[:, index]), left):
                return int(index)
        return None

    def _variance(self, column: np.ndarray, left: np.ndarray) -> float:
        """Of the weight of a `column` [N] of length 1: the jackknife's over clusters, or Moulton's if that is more.

        A term that sets a few clusters apart leaves them no error for the jackknife to see.
        """
        rest, clusters = left - column * (column @ left), self._clusters
        leverage = np.bincount(clusters, column**2).clip(max=1 - 1e-9)
        shared = likeness(left[:, None] / np.abs(left).max(), clusters) * np.mean(rest**2)
        by_jackknife = np.square(np.bincount(clusters, column * rest) / (1 - leverage)).sum()
        return max(by_jackknife, shared * np.square(np.bincount(clusters, column)).sum())

    def _refined(self, term: Term, left: np.ndarray, spanned: np.ndarray, given: list[Factor]) -> Term:
        """Or a better one: each factor in turn may become a step at the best cut, on either side of the other."""
        for _ in range(0 if term in self._plain else 1 if ONE in term else _TURNS):
            own, other = term
            if own.column in self._numbers:
                is_step = other.is_flag and other != ONE and other not in given
                parents = [other._replace(centre=each) for each in _CENTRES] if is_step else [other]
                tried = [term, *((self._best_step(own.column, each, left, spanned), each) for each in parents)]
                term = tried[_explained(self._beyond(tried, spanned), left).argmax()]
            term = term if ONE in term else term[::-1]
        return term

    def _best_step(self, column: int, parent: Factor, left: np.ndarray, spanned: np.ndarray) -> Factor:
        """The one whose product with the `parent` explains most, from running sums along the column."""
        order, weights = (each[self._numbers.index(column)] for each in self._sorted)
        values = parent.at(self._table)[order]
        pulls, squares = (values * left[order]).cumsum(), (values**2).cumsum()
        shared, kept = (values[:, None] * spanned[order]).cumsum(axis=0), 1 - _CENTRES[:, None]
        # The step is `kept` above its cut, and 1 less up to it.
        sizes = kept**2 * squares[-1] + (1 - 2 * kept) * squares - np.einsum("ij,ij->i", shared, shared)
        sizes += 2 * kept * (shared @ shared[-1]) - kept**2 * (shared[-1] @ shared[-1])
        fits = (kept * pulls[-1] - pulls) ** 2 / np.where((sizes > 1e-6 * squares[-1]) & (weights > 0), sizes, np.inf)
        centre, place = np.unravel_index(fits.argmax(), fits.shape)
        return Factor(column, True, float(self._table[order[place], column]), np.inf, float(_CENTRES[centre]))

    @cached_property
    def _paired(self) -> tuple[np.ndarray, np.ndarray]:
        """A constant and the factors [N, 1 + F], and the length of each product."""
        values = values_of(alone([ONE, *self._factors]), self._table)
        values = (values / np.sqrt(np.mean(values**2, axis=0)).clip(min=1e-150)).astype(np.float32)
        return values, np.sqrt((values**2).T @ values**2).clip(min=1e-6)

    def _products(self, left: np.ndarray) -> list[Term]:
        """The single factors, and the products, that go most with what is `left` [N]."""
        (values, lengths), factors = self._paired, [ONE, *self._factors]
        fits = np.abs(values.T @ (values * left[:, None].astype(np.float32))) / lengths
        pairs = np.unravel_index(_largest(np.triu(fits[1:, 1:]).ravel()), fits[1:, 1:].shape)
        singles = alone(self._factors[index] for index in _largest(fits[0, 1:]))
        return singles + [(factors[one + 1], factors[other + 1]) for one, other in zip(*pairs, strict=True)]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """For each number [R, N]: the order of the rows, and the weight of a cut after each, which is 0 among ties."""
        columns = self._table[:, self._numbers].T
        order, below = np.argsort(columns, axis=1), np.arange(1, len(self._table) + 1)
        ordered, above = np.take_along_axis(columns, order, axis=1), len(self._table) - below
        can_cut = (np.roll(ordered, -1, axis=1) > ordered) & (np.minimum(below, above) >= _FEWEST_IN_A_STEP)
        return order, (can_cut / np.sqrt(below * above.clip(min=1))).astype(np.float32)

    def _steps(self, left: np.ndarray, parents: list[Factor]) -> list[Term]:
        """The steps, at any cut, that go most with what is `left` [N] when multiplied by one of the `parents`."""
        (order, weights), found = self._sorted, []
        for parent in parents:
            values = parent.at(self._table)
            pulls = left * values / max(np.linalg.norm(values), 1e-150)
            fits = np.abs((pulls - pulls.mean()).astype(np.float32)[order].cumsum(axis=1)) * weights
            for index, place in enumerate(fits.argmax(axis=1)):
                found.append((fits[index, place], self._numbers[index], order[index, place], parent))
        best = [found[index] for index in _largest(np.array([each[0] for each in found]))]
        return [(step(column, float(self._table[row, column]), self._table), by) for _, column, row, by in best]


def _explained(columns: np.ndarray, left: np.ndarray) -> np.ndarray:
    sizes = np.einsum("ij,ij->j", columns, columns)
    return (left @ columns) ** 2 / np.where(sizes > 1e-8, sizes, np.inf)


def _largest(fits: np.ndarray) -> np.ndarray:
    best = np.argsort(-fits, kind="stable")[:_SHORTLIST]
    return best[fits[best] > 0]


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    directions, sizes, _ = np.linalg.svd(columns / np.linalg.norm(columns, axis=0).clip(min=1e-150), False)
    return directions[:, sizes > 1e-6]
