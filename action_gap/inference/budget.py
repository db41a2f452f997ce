"""Who should get an action that only a share of the rows can have.

A shallow tree on the scores' differences cuts the rows into tiers, which are served in the order of their gains. A
tier that there is no room for is served in part, by lot. The gain at each share is a Qini curve (Yadlowsky et al.
2025), from which the optimism of choosing the tiers is taken off as in `worth`.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.conditions import Condition, splits
from action_gap.inference.estimate import Estimate
from action_gap.inference.folds import some_rows
from action_gap.inference.scores import Scores
from action_gap.inference.worth import KEEP, Advice, Worth

_DEPTH, _PARTS, _ROWS_FOR_CUTS, _POINTS = 2, 10, 20_000, 10
_FEWEST_ROWS, _LEAST_SHARE = 50, 0.03


class Tier(NamedTuple):
    """The rows that meet all `conditions`, which are that `share` of all. This `portion` of them gets the action."""

    conditions: tuple[Condition, ...]
    share: float
    portion: float


class Point(NamedTuple):
    """The gain if that `share` of the rows gets the action, `by_tiers` or `at_random`."""

    share: float
    by_tiers: Worth
    at_random: Estimate


class Budget(NamedTuple):
    """The `tiers`, first served first. One that seems to lose by the action gets none, so less may be `used`.

    Gains are means over all rows, against giving `versus` to all that have a choice. `over_random` is against giving as
    many the action by lot. Rows in which either action is not shown have no choice and keep the practice, and the
    share `committed` to the action among those comes off the budget. `advice` is for valuing it against the practice.
    """

    tiers: list[Tier]
    used: float
    committed: float
    gain: Worth
    over_random: Worth
    curve: list[Point]
    advice: Advice

    @classmethod
    def of(cls, scores: Scores, action: int, versus: int, share: float) -> Self | None:
        """None if too few rows show both actions."""
        rows, folds = scores.logs.decisions, scores.logs.folds
        if (is_open := scores.shown[:, action] & scores.shown[:, versus]).sum() < _FEWEST_ROWS:
            return None
        contrast = np.subtract(*np.eye(rows.action_count)[[action, versus]])
        gains = scores.matrix[:, action] - scores.matrix[:, versus]
        committed, open_share = _share(scores, ~is_open & (rows.actions == action)), _share(scores, is_open)
        room, evenly = max(share - committed, 0.0), is_open / open_share
        kept = _Ranking(scores, gains, is_open, is_open)
        refits = [_Ranking(scores, gains, is_open, is_open & (folds != fold)) for fold in np.unique(folds)]

        def gain_of(portions: np.ndarray) -> Estimate:
            return scores.mean(portions[:, None] * contrast, scores.has_return)

        def served(share: float, only_gaining: bool) -> Advice:
            first, *others = (
                each.portions(min(share, each.gaining if only_gaining else 1)) for each in (kept, *refits)
            )
            return Advice.cross_fitted(first, others, folds)

        chosen, lots = served(room, True), np.random.default_rng(scores.logs.seed).random(len(rows))
        shares = np.linspace(0, open_share, _POINTS + 1)[1:].tolist()
        return cls(
            tiers=[Tier(each, _share(scores, held), float(chosen.kept[held][0])) for each, held in kept.tiers],
            used=committed + _share(scores, chosen.kept),
            committed=committed,
            gain=chosen.worth(gain_of),
            over_random=chosen.worth(lambda portions: gain_of(portions - _share(scores, portions) * evenly)),
            curve=[Point(committed + at, served(at, False).worth(gain_of), gain_of(at * evenly)) for at in shares],
            advice=Advice(*(np.where(is_open, np.where(lots < each, action, versus), KEEP) for each in chosen)),
        )


def _share(scores: Scores, portions: np.ndarray) -> float:
    """Of the rows that have a return, which stand for all."""
    return float(portions[scores.has_return].mean())


class _Ranking:
    """`tiers` of the rows that are open, each with its conditions and rows [N], by the `learned` rows' `gains` [N].

    Those that seem to gain make up the share `gaining` of all rows.
    """

    def __init__(self, scores: Scores, gains: np.ndarray, is_open: np.ndarray, learned: np.ndarray) -> None:
        self._rows, self._gains, self._learned = scores.logs.decisions, gains, learned
        self._fewest = max(_FEWEST_ROWS, _LEAST_SHARE * learned.sum())
        leaves = self._leaves((), is_open, _DEPTH)
        means = np.array([gains[held & learned].sum() / max((held & learned).sum(), 1) for _, held in leaves])
        self.tiers = [leaves[index] for index in np.argsort(-means, kind="stable")]
        self._sizes = [_share(scores, held) for _, held in self.tiers]
        self.gaining = sum(self._sizes[: int(np.sum(means > 0))], 0.0)

    def portions(self, share: float) -> np.ndarray:
        """Each row's chance [N] of the action, if that share of all rows gets it."""
        found = np.zeros(len(self._gains))
        for (_, held), size in zip(self.tiers, self._sizes, strict=True):
            found[held] = np.clip(share / size, 0, 1).round(9)
            share -= size
        return found

    def _leaves(
        self, conditions: tuple[Condition, ...], held: np.ndarray, depth: int
    ) -> list[tuple[tuple[Condition, ...], np.ndarray]]:
        if not depth or not (split := self._best_split(held & self._learned)):
            return [(conditions, held)]
        return [
            leaf
            for side in split
            for leaf in self._leaves(
                (*(each for each in conditions if not side.implies(each)), side),
                held & side.holds(self._rows.features),
                depth - 1,
            )
        ]

    def _best_split(self, among: np.ndarray) -> tuple[Condition, Condition] | None:
        """The one whose sides differ most, if by more than the largest of so many differences would by luck."""
        if among.sum() < 2 * self._fewest:
            return None
        features, gains = np.asfortranarray(self._rows.features[among]), self._gains[among] - self._gains[among].mean()
        found = splits(features[some_rows(len(features), _ROWS_FOR_CUTS, 0)], self._rows.kinds.is_category, _PARTS)
        best, most = None, 2 * np.log(max(2 * len(found), 2)) * gains.var()
        for split in found:
            size = (first := split[0].holds(features)).sum()
            if self._fewest <= size <= len(gains) - self._fewest:
                explained = gains[first].sum() ** 2 / (size * (1 - size / len(gains)))
                best, most = (split, explained) if explained > most else (best, most)
        return best
