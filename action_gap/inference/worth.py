"""What advice is worth against the practice, from the doubly robust scores, and with no winner's curse.

Advice is an action for each row, or `KEEP`. Its improvement is the sum of its gains at the states that it would reach
(Kakade and Langford 2002). With r, its chance of the logged action over the behaviour's, and m, a regression of
`later` on the state, that is found from an episode's last row backwards (Jiang and Li 2016):

    worth = score(advice) + discount * (m + r * (later - m))

Advice that was chosen on the rows looks too good on them. Refits that each leave out a fold show by how much, as they
do better on all rows than on those that they never saw. That much is taken off (Burman 1989).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.estimate import Estimate, clustered_mean, guarded
from action_gap.inference.linear_fits import linear_scores, ridge_weights
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import Rule, advised, find_rules
from action_gap.inference.scores import Scores

KEEP = -1


class Worth(NamedTuple):
    """An estimate `as_seen` on the rows that the advice was chosen on, and the `optimism` that this gave it."""

    as_seen: Estimate
    optimism: float = 0.0

    @property
    def value(self) -> float:
        return self.as_seen.value - self.optimism

    def interval(self, level: float) -> tuple[float, float] | None:
        """It spans both figures, since the refits had fewer rows and may have found less.

        Folds share the rows that they are fitted to, which up to doubles the variance where refits follow the noise.
        """
        seen = self.as_seen
        corrected = Estimate(self.value, np.hypot(seen.error, min(abs(self.optimism) / 2, seen.error)), seen.degrees)
        if (first := seen.interval(level)) is None or (second := corrected.interval(level)) is None:
            return None
        return min(first[0], second[0]), max(first[1], second[1])


class Advice(NamedTuple):
    """For each row [N]: that of the policy which is `kept`, and of a refit to which the row was `unseen`.

    `refitted` [K, N] has each refit's advice for all rows.
    """

    kept: np.ndarray
    unseen: np.ndarray
    refitted: np.ndarray

    @classmethod
    def of(cls, kept: np.ndarray, unseen: np.ndarray | None = None) -> Self:
        """With no refits at hand. Without `unseen`, the advice must owe nothing to these rows' outcomes."""
        return cls(kept, kept if unseen is None else unseen, kept[None])

    @classmethod
    def cross_fitted(cls, kept: np.ndarray, refitted: Sequence[np.ndarray], folds: np.ndarray) -> Self:
        """Each of the `refitted` never saw one of the `folds` [N], in their order."""
        stacked = np.stack(refitted)
        return cls(kept, stacked[np.unique(folds, return_inverse=True)[1], np.arange(len(folds))], stacked)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(each[..., rows] for each in self))

    def among(self, permitted: np.ndarray, permitted_unseen: np.ndarray) -> Self:
        """Only where the advised action is `permitted` [N, A]. The `unseen` advice has flags of its own."""
        rows, flags = np.arange(len(permitted)), (permitted, permitted_unseen, permitted)
        return type(self)(*(np.where(own[rows, each], each, KEEP) for each, own in zip(self, flags, strict=True)))

    def otherwise(self, other: Self) -> Self:
        """This advice, and the `other` wherever this one keeps the practice."""
        return type(self)(*(np.where(first == KEEP, second, first) for first, second in zip(self, other, strict=True)))

    def worth(self, valued: Callable[[np.ndarray], Estimate]) -> Worth:
        """`valued` takes advice [N] as if it had been fixed beforehand."""
        found: dict[bytes, Estimate] = {}
        for each in (self.kept, self.unseen, *self.refitted):
            if each.tobytes() not in found:
                found[each.tobytes()] = valued(each)
        kept, unseen, *refits = (found[each.tobytes()] for each in (self.kept, self.unseen, *self.refitted))
        return Worth(kept, float(np.mean([each.value - unseen.value for each in refits])))


def followed(overlap: Overlap, rules: Sequence[Rule]) -> list[Rule]:
    """The rules that advice for a new case can follow, which has only its features to go by."""
    features = overlap.nuisances.decisions.features
    return [rule for rule in rules if overlap.can_tell(rule.action, rule.applies(features))]


def following(overlap: Overlap, scores: Scores, rules: Sequence[Rule], level: float) -> Advice:
    """The advice of those that can be `followed`, of the `rules` that `find_rules` gave at that `level`."""
    folds, features = scores.logs.folds, scores.logs.decisions.features

    def actions(found: Sequence[Rule]) -> np.ndarray:
        found = followed(overlap, found)
        return np.array([*(rule.action for rule in found), KEEP])[advised(found, features, scores.shown)]

    refitted = [actions(find_rules(scores, level, folds != fold) if rules else []) for fold in np.unique(folds)]
    return Advice.cross_fitted(actions(rules), refitted, folds)


def ratios(overlap: Overlap, advice: np.ndarray) -> np.ndarray:
    """The advice's chance of each logged action [N] over the behaviour's."""
    rows = overlap.nuisances.decisions
    return np.where(advice == KEEP, 1.0, (advice == rows.actions) / rows.of_taken(overlap.divisors))


def reach(rows: Decisions, factors: np.ndarray) -> np.ndarray:
    """The product [N] of the `factors` [N] of the earlier rows of each episode."""
    products, follows = np.ones(len(rows)), rows.follows
    for step in range(1, int(rows.steps.max()) + 1):
        at = np.flatnonzero(follows & (rows.steps == step))
        products[at] = products[at - 1] * factors[at - 1]
    return products


def by_scores(scores: Scores, advice: np.ndarray, ratios: np.ndarray) -> Estimate:
    """The mean improvement in an episode's return. Every episode must be whole, from step 0 until it terminates."""
    rows = scores.logs.decisions
    goes_on, inputs = np.append(rows.follows[1:], False), rows.kinds.standardised(rows.features)
    worth = np.where(advice == KEEP, 0.0, scores.matrix[np.arange(len(rows)), advice])
    for step in reversed(range(int(rows.steps.max()))):
        at = np.flatnonzero(rows.steps == step)
        later = goes_on[at] * rows.discounts[at] * worth[at + goes_on[at]]
        alike, foreseen = ratios[at] > 0, np.zeros(len(at))
        if alike.any():
            foreseen = linear_scores(ridge_weights(inputs[at[alike]], later[alike], 0), inputs[at])
        worth[at] += foreseen + ratios[at] * (later - foreseen)
    starts = rows.steps == 0
    weights = reach(rows, ratios * rows.discounts) * (ratios - 1) / starts.sum()
    found = clustered_mean(worth[starts], rows.clusters[starts])
    return guarded(found, weights, scores.residuals, rows.actions, rows.clusters)


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """How many evenly weighted `groups` [N] the rows' `weights` [N] are worth."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / np.square(sums).sum()) if sums.any() else 0.0
