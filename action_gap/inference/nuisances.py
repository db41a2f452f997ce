"""What every estimate from a log rests on. It is made once for a run, and passed down."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from action_gap.inference.behaviour import Behaviour
from action_gap.inference.decisions import Decisions
from action_gap.inference.folds import folds
from action_gap.inference.outcome import expected


@dataclass(frozen=True)
class Nuisances:
    """The `decisions`, their `folds` [N] for that `seed`, and the `behaviour` as cross-fitted on those."""

    decisions: Decisions
    folds: np.ndarray
    behaviour: Behaviour
    seed: int

    @classmethod
    def of(cls, decisions: Decisions, seed: int) -> Self:
        split = folds(decisions.clusters, seed)
        return cls(decisions, split, Behaviour.of(decisions, split, seed), seed)

    def select(self, rows: np.ndarray) -> Self:
        return replace(
            self, decisions=self.decisions.select(rows), folds=self.folds[rows], behaviour=self.behaviour.select(rows)
        )

    def unexplained(self, targets: np.ndarray, more: np.ndarray) -> np.ndarray:
        """`targets` [N] less what the features and `more` inputs [N, K] say of them, on the same folds."""
        return targets - expected(self.decisions, self.folds, targets, more, self.seed)
