"""Findings: a few rules of at most two conditions, of which the chance that any is false is at most 1 - level.

Every action's gain is bounded at once for everyone, and in the groups that one or two conditions give. The bounds
then hold for whatever is chosen, so no rows are set aside. The rules are the leaves of the tree of depth two with
the largest sum of positive lower bounds (Athey and Wager 2021 take the largest sum of scores).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from action_gap.inference.conditions import Condition, Split, splits
from action_gap.inference.estimate import Estimate, half_width
from action_gap.inference.folds import some_rows
from action_gap.inference.groups import Family, Groups, joint_tails
from action_gap.inference.scores import Scores

__all__ = ["Condition", "Rule", "advised", "find_rules"]

# The shares of the chance of an error: for everyone, a feature's halves, any one condition, and two. The halves have
# their own, so that the one split of a flag is not outnumbered by the many cuts of each number.
_SHARES = np.array([0.35, 0.3, 0.15, 0.2])
# Into how many parts a feature is cut: the most that can be afforded. With none, the family is left out.
_PARTS_FOR_ONE, _PARTS_FOR_TWO, _ROWS_FOR_CUTS = (12, 6, 3, 2), (4, 3, 2), 20_000


class Rule(NamedTuple):
    """Where all `conditions` hold and the `action` is shown, which is that `share` of the rows, it has that `gain`.

    The `interval` allows for the search, and its lower end is the tested claim. The gain's own does not.
    """

    conditions: tuple[Condition, ...]
    action: int
    share: float
    gain: Estimate
    interval: tuple[float, float]

    def applies(self, features: np.ndarray) -> np.ndarray:
        """Booleans [B]."""
        return np.all([np.ones(len(features), bool), *(each.holds(features) for each in self.conditions)], axis=0)


def advised(rules: Sequence[Rule], features: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The index [B] of the rule that speaks for each row, or -1. None does where its action is not `shown` [B, A]."""
    found = np.full(len(features), -1)
    for index, rule in enumerate(rules):
        found[rule.applies(features) & shown[:, rule.action]] = index
    return found


def find_rules(scores: Scores, level: float, rows: np.ndarray | None = None) -> list[Rule]:
    """Disjoint rules, the most valuable first. `rows` are booleans or indices, of the only ones to look at."""
    decisions = scores.logs.decisions
    rows = np.arange(len(decisions))[slice(None) if rows is None else rows]
    if len(np.unique(decisions.clusters[rows])) < 2:
        return []
    groups, sample = Groups(scores, rows), decisions.features[rows[some_rows(len(rows), _ROWS_FOR_CUTS, 0)]]

    def affordable(choices: Sequence[int], is_paired: bool) -> list[Split]:
        each = (splits(sample, decisions.kinds.is_category, parts) for parts in choices)
        return next((found for found in each if groups.affords(len(found), is_paired)), [])

    coarse, halves = affordable(_PARTS_FOR_TWO, True), affordable([2], False)
    fine = list(dict.fromkeys(coarse + halves + affordable(_PARTS_FOR_ONE, False)))
    families = [groups.family(each, False) for each in ([], halves, fine)] + [groups.family(coarse, True)]
    tails = joint_tails(families, _SHARES, 1 - level, scores.logs.seed)
    is_half = np.array([split in halves for split in fine for _ in split] or [False])[:, None, None]
    everyone, two = _Claims(families[0], tails[0], len(rows)), _Claims(families[3], tails[3], len(rows))
    one = _Claims(families[2], np.maximum(tails[1] * is_half, tails[2]), len(rows))
    found = _best_tree(everyone, one, two)
    return sorted(found, key=lambda rule: -rule.share * rule.interval[0])


class _Claims:
    """Each group's best action, and its `worth` [F, S]: the lower bound of its gain, summed over rows, or else 0."""

    def __init__(self, groups: Family, tails: np.ndarray, rows: int) -> None:
        self._groups, self._rows, tested = groups, rows, groups.is_tested
        self._margins, levels = np.full(tested.shape, np.inf), np.broadcast_to(1 - 2 * tails, tested.shape)
        self._margins[tested] = half_width(groups.errors[tested], groups.degrees[tested], levels[tested])
        sums = (groups.gains - self._margins).clip(min=0) * groups.counts
        self.worth, self._actions = sums.max(axis=2), sums.argmax(axis=2)

    def rules(self, first: int, seconds: Sequence[int]) -> list[Rule]:
        return [self._rule(first, second) for second in seconds if self.worth[first, second] > 0]

    def _rule(self, first: int, second: int) -> Rule:
        groups, action = self._groups, int(self._actions[first, second])
        place = first, second, action
        gain = Estimate(*(float(each[place]) for each in (groups.gains, groups.errors, groups.degrees)))
        share, margin = float(groups.counts[place] / self._rows), float(self._margins[place])
        return Rule(groups.conditions(first, second), action, share, gain, (gain.value - margin, gain.value + margin))


def _best_tree(everyone: _Claims, one: _Claims, two: _Claims) -> list[Rule]:
    """Opposite conditions are neighbours, and those of `two` are the first of `one`."""
    whole, divided = one.worth[:, 0], np.zeros(len(one.worth))
    by_split = two.worth[:, :-1:2] + two.worth[:, 1::2]
    divided[: len(by_split)] = by_split.max(axis=1, initial=0)
    sides = np.maximum(whole, divided)
    roots = sides[:-1:2] + sides[1::2]
    if everyone.worth[0, 0] >= roots.max(initial=0):
        return everyone.rules(0, [0])

    def leaves(side: int) -> list[Rule]:
        if whole[side] >= divided[side]:
            return one.rules(side, [0])
        return two.rules(side, 2 * by_split[side].argmax() + np.arange(2))

    root = int(roots.argmax())
    return leaves(2 * root) + leaves(2 * root + 1)
