"""The one rule for what the logs can show: an action counts in a state if they take it there with the least chance.

A model's small chances are unreliable, so the rule is applied to how often the action was really taken, among rows to
which a model that never saw them gave such a chance. That has three answers. The action is *shown*, and may be part of
a verdict or an effect; or it is *ruled out*, and learners leave it alone; or there are too few rows to say either.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from action_gap.inference.behaviour import BehaviourModel
from action_gap.inference.estimate import rows_per_draw, share_bounds
from action_gap.inference.nuisances import Nuisances

# The default least chance. Among many actions it is a share of an even spread, if that is less.
_USUAL_CHANCE, _SHARE_OF_EVEN = 0.01, 0.25
# An estimated chance is raised to this share of the least that counts, and to this in any case.
_OF_LEAST_CHANCE, _LEAST_DIVISOR = 0.25, 1e-4
_UNLIKELIEST_TAKERS, _FLOOR_TAIL = 20, 0.05
_HIGHEST_CUT, _PLAIN_CHANCE, _LUCKY_MISSES, _FALSE_EXCLUSIONS = 0.25, 0.1, 4, 0.05
# In multiples of the least chance. Some are above it, as trees that stop early overstate small chances.
_CUTS_TRIED = 2.0 ** np.arange(-7, 4)
# An action that is at least this likely, next to the likeliest allowed one, is never ruled out.
NEAR_LIKELIEST = 0.5
_CELLS_AT_ONCE, _MOST_MISTAKEN = 2_000_000, 0.1
# A model of a fixed rule errs only near the rule's edges, and less with more rows. Random choices show everywhere.
_MOST_MISSES, _MISSES_A_ROOT_ROW, _SURE_SHARE, _MOST_SURE_MISSES = 0.12, 2, 0.7, 0.003
# Where one action is rare, any model guesses well. One of a fixed rule must also miss far less than a blind guess.
_OF_BLIND_MISSES = 0.4
# So many actions with a logged chance of at most a half show that some choices were drawn at random.
_FEWEST_DRAWS = 20


class Variety(NamedTuple):
    """The shares of choices in which `every_action` or only `one_action` is shown, and of actions `guessed`."""

    every_action: float
    one_action: float
    guessed: float
    fixed_rule: bool


class Overlap:
    """A `least` chance of 0 lets every action count."""

    def __init__(self, nuisances: Nuisances, least: float | None = None) -> None:
        self.nuisances, self._decisions, self._behaviour = nuisances, nuisances.decisions, nuisances.behaviour
        usual = min(_USUAL_CHANCE, _SHARE_OF_EVEN / self._decisions.action_count)
        self.least = usual if least is None else float(least)

    @cached_property
    def shown_from(self) -> np.ndarray:
        """For each action [A], the estimated chance from which the rows take it at least as often as `least`."""
        from scipy.optimize import isotonic_regression

        cuts, offered = np.full(self._decisions.action_count, self.least), self._decisions.offered
        for action in np.flatnonzero(offered.any(axis=0)) if self.least else []:
            rows = offered[:, action]
            levels, level = np.unique(self._behaviour.estimated[rows, action], return_inverse=True)
            counts, hits = np.bincount(level), np.bincount(level, self._decisions.actions[rows] == action)
            rates = isotonic_regression(hits / counts, weights=counts).x
            if rates[0] < self.least:
                cuts[action] = max(levels[rates >= self.least].min(initial=_HIGHEST_CUT), self.least)
            # The least likely rows often all miss by luck. That shows nothing against a plain chance.
            if (levels * counts)[levels < cuts[action]].sum() < _LUCKY_MISSES:
                cuts[action] = min(cuts[action], max(_PLAIN_CHANCE, self.least))
        return cuts

    @cached_property
    def shown(self) -> np.ndarray:
        """Booleans [N, A]. A logged chance needs no such caution as an estimate does."""
        cuts = np.where(self._behaviour.is_estimated[:, None], self.shown_from, self.least)
        return (self._behaviour.chances >= cuts) & self._decisions.offered

    def can_tell(self, action: int, rows: np.ndarray) -> bool:
        """Whether the features say in which of those `rows` [N] the action is shown. Logged chances may know more."""
        seems = rows & (self._behaviour.estimated[:, action] >= self.shown_from[action])
        return bool((seems & ~self.shown[:, action]).sum() <= _MOST_MISTAKEN * seems.sum())

    @cached_property
    def divisors(self) -> np.ndarray:
        """The behaviour's chances [N, A], fit to divide by. A tiny estimate is mostly its own error.

        So where an action is shown, none is under the rate at which it is surely taken where it seems least likely.
        """
        chances, actions = self._behaviour.chances.copy(), self._decisions.actions
        for action, shown in enumerate(self.shown.T & self._behaviour.is_estimated):
            if len(takers := np.sort(chances[shown & (actions == action), action])):
                lowest = shown & (chances[:, action] <= takers[:_UNLIKELIEST_TAKERS][-1])
                rate = share_bounds(np.sum(actions[lowest] == action), lowest.sum(), _FLOOR_TAIL)[0]
                chances[shown, action] = chances[shown, action].clip(min=min(rate, len(takers) / shown.sum() / 2))
        chances /= chances.sum(axis=1, keepdims=True)
        chances = chances.clip(max(_OF_LEAST_CHANCE * self.least, _LEAST_DIVISOR), 1)
        if (logged := self._decisions.logged_chances) is not None:
            chances[self._decisions.took] = logged
        return chances

    @cached_property
    def support(self) -> "Support":
        rows, behaviour = self._decisions, self._behaviour
        unmasked = self._ruled_out_below(behaviour.unmasked, np.True_)
        masked = unmasked if rows.allowed is None else self._ruled_out_below(behaviour.unmasked, rows.allowed)
        return Support(behaviour.model, np.stack([unmasked, masked]))

    @cached_property
    def variety(self) -> Variety:
        if not (has_choice := self._decisions.offered.sum(axis=1) > 1).any():
            return Variety(0.0, 1.0, 1.0, True)
        rows, shown = self._decisions.select(has_choice), self.shown[has_choice]
        chances = self._behaviour.chances[has_choice]
        misses = (chances.argmax(axis=1) != rows.actions)[np.argsort(-chances.max(axis=1), kind="stable")]
        blind_misses = np.mean((rows.offered * rows.took.sum(axis=0)).argmax(axis=1) != rows.actions)
        most_misses = min(_MOST_MISSES, _MISSES_A_ROOT_ROW / len(rows) ** 0.5, _OF_BLIND_MISSES * blind_misses)
        sure_misses = misses[: max(int(_SURE_SHARE * len(rows)), 1)].mean()
        draws = 0 if rows.logged_chances is None else np.sum(rows.logged_chances <= 0.5)
        return Variety(
            every_action=float(np.mean((shown == rows.offered).all(axis=1))),
            one_action=float(np.mean(shown.sum(axis=1) < 2)),
            guessed=float(1 - misses.mean()),
            fixed_rule=bool(
                misses.mean() <= most_misses and sure_misses <= _MOST_SURE_MISSES and draws < _FEWEST_DRAWS
            ),
        )

    def _ruled_out_below(self, estimated: np.ndarray, counted: np.ndarray | np.bool_) -> np.ndarray:
        """For each action [A], the highest `estimated` chance below which the `counted` rows prove it rare, or 0."""
        rows, took, least = self._decisions, self._decisions.took, self.least
        cuts, is_rare = np.zeros(rows.action_count), np.ones(rows.action_count, bool)
        repeats = rows_per_draw(took - self._behaviour.estimated, rows.clusters)
        for cut in least * _CUTS_TRIED:
            below = counted & (estimated < cut)
            hits, draws = (below & took).sum(axis=0) / repeats, below.sum(axis=0) / repeats
            # Many rows with a chance of 0 must not vouch for those just under the cut.
            near = below & (estimated >= cut / 2)
            is_rare &= (near & took).sum(axis=0) <= least * near.sum(axis=0) + (cut <= least)
            is_proven = share_bounds(hits, draws, _FALSE_EXCLUSIONS)[1] < least
            cuts[is_rare & is_proven & (near.any(axis=0) | (cuts == 0))] = cut
        return cuts


class Support:
    """The actions that are not ruled out at new states: those to which some fold of the `model` gives their cut.

    `cuts` [2, A] has one row for states that come without a mask, and one judged on the rows that allowed the action.
    """

    def __init__(self, model: BehaviourModel, cuts: np.ndarray) -> None:
        self.model, self.cuts = model, cuts

    @property
    def excludes(self) -> bool:
        return bool(self.cuts.any())

    def probabilities(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """The behaviour's chance [B, A] of each action at features [B, D], shared out among the `allowed` [B, A]."""
        return self.model.chances(features, allowed)

    def supported(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """Booleans [B, A], among the `allowed` actions. At least one of those always remains."""
        cuts = self.cuts[int(allowed is not None)]
        kept = np.ones((len(features), len(cuts)), bool) if allowed is None else np.array(allowed, bool)
        size = max(_CELLS_AT_ONCE // len(cuts), 1)
        for first in range(0, len(features) if cuts.any() else 0, size):
            rows = slice(first, first + size)
            chances = self.model.chances_by_fold(features[rows]).max(axis=0) * kept[rows]
            kept[rows] &= chances >= np.minimum(cuts, NEAR_LIKELIEST * chances.max(axis=1, keepdims=True))
        return kept
