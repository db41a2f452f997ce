"""Episodes that end on a schedule: a state's stage, the arms that this offers, and the best plan through them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.decisions import Decisions
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores

# The chance below which a stage did not miss an action by luck.
_NO_LUCK = 1e-4
_MOST_PLANNED_STAGES, _FEWEST_PLANNED_ROWS = 10, 50


class Schedule(NamedTuple):
    """The features that are `clocks` [C] have the same `marks` [K, C] in all rows of a stage, which `offers` [K, A]."""

    clocks: np.ndarray
    marks: np.ndarray
    offers: np.ndarray

    @classmethod
    def of(cls, rows: Decisions, stages: np.ndarray) -> Self:
        _, first, place = np.unique(stages, return_index=True, return_inverse=True)
        clocks = np.flatnonzero((rows.features == rows.features[first][place]).all(axis=0))
        taken, allowed = (np.zeros((len(first), rows.action_count)) for _ in range(2))
        np.add.at(taken, place, rows.took)
        np.add.at(allowed, place, rows.offered)
        usual = taken.sum(axis=0) / allowed.sum(axis=0).clip(min=1)
        is_missed = (taken == 0) & ((allowed == 0) | ((1 - usual) ** allowed < _NO_LUCK))
        return cls(clocks, rows.features[first][:, clocks], ~is_missed)

    def stages(self, features: np.ndarray) -> np.ndarray:
        """The place [B] of the nearest marks."""
        from scipy.spatial import KDTree

        return KDTree(self.marks).query(np.nan_to_num(features[:, self.clocks]))[1]

    def offered(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray | None:
        """The `allowed` actions [B, A] that each state's stage offers, or all of those if it offers none of them."""
        if self.offers.all():
            return allowed
        offers = self.offers[self.stages(features)]
        return (
            offers if allowed is None else np.where((offers & allowed).any(axis=1)[:, None], offers & allowed, allowed)
        )


class BestPlan(NamedTuple):
    """Each stage's scores, as one decision after which the `best` actions [N] are taken. Those are cross-fitted."""

    by_stage: list[Scores]
    best: np.ndarray


def best_plan(overlap: Overlap, stages: np.ndarray) -> BestPlan | None:
    """By backward induction (Murphy 2003): a row's worth to the one before is its return plus its best score.

    None unless the episodes are whole and the stages few, with enough rows in each.
    """
    rows, counts = overlap.nuisances.decisions, np.bincount(stages)
    goes_on = np.append(rows.follows[1:] & (np.diff(stages) > 0), False)
    if (
        len(counts) > _MOST_PLANNED_STAGES
        or counts.min() < _FEWEST_PLANNED_ROWS
        or (rows.discounts > 0)[~goes_on].any()
    ):
        return None
    worth, best, by_stage = np.zeros(len(rows)), np.zeros(len(rows), np.int64), list[Scores]()
    for stage in reversed(range(len(counts))):
        at = np.flatnonzero(stages == stage)
        logs, returns = overlap.nuisances.select(at), rows.rewards[at] + rows.discounts[at] * worth[at + goes_on[at]]
        alone = replace(logs.decisions, rewards=returns, discounts=np.zeros(len(at)))
        by_stage.insert(0, scores := Scores.of(Overlap(replace(logs, decisions=alone))))
        best[at] = np.where(scores.shown, scores.fitted, -np.inf).argmax(axis=1)
        worth[at] = returns + np.where(scores.shown, scores.matrix, 0)[np.arange(len(at)), best[at]]
    return BestPlan(by_stage, best)
