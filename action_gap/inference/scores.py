"""One doubly robust score for each row and action. Every effect, finding and worth is a mean of these.

An action's *gain* is what taking it once adds, if practice then goes on as logged. With the behaviour's chances b, a
fitted value v, fitted gains g, and the row's return y (Robins, Rotnitzky and Zhao 1994):

    score(a) = g(s, a) + (1[A = a] / b(a | s) - 1) * (y - v(s) - g(s, A))

Its mean over any group that the state defines is that group's gain, if either b or the pair (v, g) is right. g is
measured from the practice as b has it, so where b is only an estimate, g(s, A) is also taken off. That measures every
gain from what the practice really earned.
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.estimate import Estimate, clustered_ratio, guarded, jackknifed
from action_gap.inference.folds import ranks
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.outcome import regression
from action_gap.inference.overlap import Overlap
from action_gap.inference.returns import past_means, returns_of
from action_gap.inference.value_model import ValueModel
from action_gap.progress import tracked

# Of the largest reward.
_ROUNDING = 1e-8


class Scores(NamedTuple):
    """`matrix` [N, A] has the scores, which count only where `shown` [N, A]. `fitted` is g, and `chances` is b.

    `returns` [N] is y, and `residuals` [N] what v and g leave of it. The `model` is v + g, for new states. Where y
    holds a fitted value, `shifts` [N, K] is how the residuals move when that is refitted without each of K blocks.
    """

    logs: Nuisances
    shown: np.ndarray
    matrix: np.ndarray
    fitted: np.ndarray
    returns: np.ndarray
    residuals: np.ndarray
    chances: np.ndarray
    shifts: np.ndarray
    model: ValueModel

    @classmethod
    def of(cls, overlap: Overlap) -> Self:
        logs, rows, behaviour = overlap.nuisances, overlap.nuisances.decisions, overlap.nuisances.behaviour
        ahead = returns_of(logs, past := past_means(logs))
        fitted, (returns, residuals), models = np.empty(behaviour.chances.shape), np.empty((2, len(rows))), []
        for fold in tracked(folds := np.unique(logs.folds), "Modelling the outcome", len(folds)):
            own, learned = logs.folds == fold, np.flatnonzero((logs.folds != fold) & ahead.is_known)
            targets, value_weights = ahead.for_fold(fold)
            # What foretells the action is kept even if it seems not to matter (Belloni, Chernozhukov and Hansen 2014).
            model = regression(rows, learned, targets, past, logs.seed, True, behaviour.model.terms(fold))
            values = model.values(rows.features[own], past[own])
            fitted[own] = values - np.sum(behaviour.chances[own] * values, axis=1, keepdims=True)
            residuals[own] = (targets[own] - values[np.arange(len(values)), rows.actions[own]]) * ahead.is_known[own]
            value = ValueModel(rows.kinds, np.empty(0), ahead.terms, value_weights, [])
            returns[own] = targets[own] + value.values(rows.features[own])[:, 0]
            models.append(model.plus(ahead.terms, value_weights))
        for each in (fitted, residuals):  # what rounding leaves of a constant outcome must not be tested
            each[np.abs(each) < _ROUNDING * np.abs(rows.rewards).max()] = 0
        chances = overlap.divisors
        matrix = fitted + (rows.took / chances - 1) * residuals[:, None]
        matrix -= (behaviour.is_estimated * rows.of_taken(fitted))[:, None]
        shown = overlap.shown & ahead.is_known[:, None]
        return cls(logs, shown, matrix, fitted, returns, residuals, chances, ahead.shifts, ValueModel.mean_of(models))

    @property
    def has_return(self) -> np.ndarray:
        """Booleans [N]. Nothing is shown in a row whose next state was not logged. That is no lack of overlap."""
        return self.shown.sum(axis=1) > 0

    @property
    def inverse_chances(self) -> np.ndarray:
        """1 / b(A | s), [N]."""
        return 1 / self.logs.decisions.of_taken(self.chances)

    def blocks(self, most: int) -> np.ndarray:
        """Each row's block of clusters [N]: those of `shifts` if there are any, and else at `most` that many."""
        return ranks(self.logs.decisions.clusters, self.logs.seed) % (self.shifts.shape[1] or most)

    def mean(self, weights: np.ndarray, counted: np.ndarray) -> Estimate:
        """The mean, over the `counted` rows [N], of the scores' sum under `weights` [N, A]."""
        weights = np.broadcast_to(weights, self.matrix.shape) * counted[:, None]
        multipliers = self.logs.decisions.of_taken(weights) * self.inverse_chances - weights.sum(axis=1)
        plain = (weights * self.matrix).sum(axis=1) - multipliers * self.residuals
        return self.ratio(plain, multipliers, 1.0 * counted)

    def ratio(self, plain: np.ndarray, multipliers: np.ndarray, below: np.ndarray) -> Estimate:
        """The sum of `plain` + `multipliers` * residuals, over the sum of `below`. All are [N]."""
        rows, above = self.logs.decisions, plain + multipliers * self.residuals
        found = clustered_ratio(above, below, rows.clusters)
        # An outcome that never varied may only be rare, and its size is unknown.
        if not np.isfinite(found.error) or (multipliers.any() and not self.residuals.any() and not plain.any()):
            return found._replace(error=np.nan)
        if count := self.shifts.shape[1]:
            top, bottom = (each.sum() - np.bincount(self.blocks(count), each) for each in (above, below))
            with np.errstate(divide="ignore", invalid="ignore"):
                refitted = jackknifed(found.value, (top + multipliers.astype(np.float32) @ self.shifts) / bottom)
            found = refitted._replace(degrees=min(refitted.degrees, found.degrees))
        return guarded(found, multipliers / below.sum(), self.residuals, rows.actions, rows.clusters)
