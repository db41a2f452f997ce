"""What advice is worth against the practice, from the doubly robust scores, and with no winner's curse.

Advice is an action for each row, or `KEEP`. Its improvement is the sum of its gains at the states that it would reach
(Kakade and Langford 2002). With r, its chance of the logged action over the behaviour's, and m, a regression of
`later` on the state, that is found from an episode's last row backwards (Jiang and Li 2016):

    worth = score(advice) + discount * (m + r * (later - m))

Advice that was chosen on the rows looks too good on them. Refits that each leave out a fold show by how much, as they
do better on all rows than on those that they never saw. That much is taken off (Burman 1989).
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.estimate import Estimate, clustered_mean, guarded
from action_gap.inference.linear_fits import ridge_predictions
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores

KEEP = -1
# As a share of the least chance. An estimate below it is mostly its own error, and would give one row all the weight.
_LEAST_ESTIMATE = 0.25


class Worth(NamedTuple):
    """An estimate `as_seen` on the rows that the advice was chosen on, and the `optimism` that this gave it."""

    as_seen: Estimate
    optimism: float = 0.0

    @property
    def value(self) -> float:
        return self.as_seen.value - self.optimism

    def interval(self, level: float) -> tuple[float, float] | None:
        """It spans both figures, since the refits had fewer rows and may have found less."""
        if (ends := self.as_seen.interval(level)) is None:
            return None
        return ends[0] - max(self.optimism, 0.0), ends[1] - min(self.optimism, 0.0)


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
    def cross_fitted(cls, kept: np.ndarray, refit: Callable[[np.ndarray], np.ndarray], folds: np.ndarray) -> Self:
        """`refit` gives advice for all rows, from those [N] that it is allowed."""
        names, index = np.unique(folds, return_inverse=True)
        refitted = np.stack([refit(folds != name) for name in names])
        return cls(kept, refitted[index, np.arange(len(folds))], refitted)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(each[..., rows] for each in self))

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


def taken_chances(overlap: Overlap) -> np.ndarray:
    """The behaviour's chance [N] of each logged action, fit to divide by."""
    return overlap.nuisances.behaviour.taken.clip(min=max(_LEAST_ESTIMATE * overlap.least, 1e-9))


def ratios(overlap: Overlap, advice: np.ndarray) -> np.ndarray:
    """The advice's chance of each logged action [N] over the behaviour's."""
    return np.where(advice == KEEP, 1.0, (advice == overlap.nuisances.decisions.actions) / taken_chances(overlap))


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
        foreseen = ridge_predictions(inputs[at], later, ratios[at] > 0) if ratios[at].any() else 0.0
        worth[at] += foreseen + ratios[at] * (later - foreseen)
    starts = rows.steps == 0
    weights = reach(rows, ratios * rows.discounts) * (ratios - 1) / starts.sum()
    found = clustered_mean(worth[starts], rows.clusters[starts])
    return guarded(found, weights, scores.residuals, rows.actions, rows.clusters)


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """How many evenly weighted `groups` [N] the rows' `weights` [N] are worth."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / np.square(sums).sum()) if sums.any() else 0.0
