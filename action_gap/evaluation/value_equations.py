"""Logged episodes as Bellman equations in a basis, from which the value of any policy that they cover is solved."""

from functools import cached_property

import numpy as np
from scipy import sparse

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.evaluation.logged_paths import LoggedPaths, NoEstimate
from action_gap.inference import bases
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.stationary import Equations, Solution, Starts


class LoggedEquations:
    """Values are less a `level` that all policies share. The `guesses` are as `bases.smooth_basis` takes them."""

    def __init__(
        self, rows: Memory, visited: Visited, guesses: np.ndarray, is_learned: bool, gamma: float, seed: int
    ) -> None:
        self._rows, self._gamma, self._seed, self._counts = rows, gamma, seed, _counts(rows)
        kinds, states = FeatureKinds.of(rows.spec), visited.states
        index = bases.table_index(kinds, states) if rows.spec.discrete else None
        basis = (
            bases.smooth_basis(kinds, states, guesses, is_learned)
            if index is None
            else bases.table_basis(index, guesses)
        )
        discounts = np.where(rows.terminated, 0.0, float(gamma) ** rows.durations)
        self.level = level = 0.0 if rows.terminated.any() else rows.rewards.sum() / (1 - discounts).sum()
        self._rewards, self._here = rows.rewards - level * (1 - discounts), basis[: len(rows)]
        self._later = sparse.diags_array(discounts * (visited.reached >= 0)) @ basis[visited.reached]
        self._equations = Equations(self._here, self._later, self._rewards, rows.clusters, self._seed)
        self._opens = np.flatnonzero(rows.steps == 0)

    def value(self, ratios: np.ndarray) -> Solution:
        """Of the policy whose chance of each logged action is `ratios` [N] times the behaviour's."""
        return self._equations.solve(ratios * self._counts, Starts(self._opens, self._here[self._opens]))

    def value_apart(self, departures: np.ndarray) -> Solution:
        """Of the policy whose continuous actions differ from the logged ones by `departures` [N, A]."""
        rows = self._rows
        more = bases.departure_basis(FeatureKinds.of(rows.spec), rows.observations, departures)
        later, starts = (np.pad(each, [(0, 0), (0, more.shape[1])]) for each in (self._later, self._here[self._opens]))
        equations = Equations(np.hstack([self._here, more]), later, self._rewards, rows.clusters, self._seed)
        return equations.solve(self._counts, Starts(self._opens, starts))

    @cached_property
    def by_state(self) -> Solution:
        """The behaviour's value, as if it chose by the state alone."""
        return self.value(np.ones(len(self._rows)))

    @cached_property
    def as_logged(self) -> Solution:
        """The behaviour's value by its own returns, with only what follows a cut solved, unless episodes have holes.

        That holds even if the behaviour depended on more than the state, as when episodes had different operators.
        """
        try:
            paths = LoggedPaths.of(self._rows, self._gamma)
        except NoEstimate:
            return self.by_state
        if paths.memory is not self._rows:
            return self.by_state
        last, shares = paths.last, np.ones(len(self._rows))
        shares[last] = self._counts[last]
        earned = np.add.reduceat(paths.discounts * shares * self._rewards, paths.first)
        onward, stayed = (sparse.diags_array((paths.discounts * each)[last]) for each in (shares, 1 - shares))
        return self._equations.solve(
            self._counts, Starts(last, onward @ self._later[last] + stayed @ self._here[last], earned)
        )


def _counts(rows: Memory) -> np.ndarray:
    """How much each row [N] counts. Where rows that go on lack a next state, as many of those that end are left out."""
    kept, going_on = (np.bincount(rows.steps, each & ~rows.terminated) for each in (rows.usable, np.True_))
    shares = np.divide(kept, going_on, out=np.ones(len(kept)), where=going_on > 0)
    return np.where(rows.terminated, shares[rows.steps], rows.usable)
