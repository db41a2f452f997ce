"""Logged practice beside the best action: where they differ, what that costs, and which features it turns on."""

from typing import Any

import numpy as np

from action_gap.advice.naming import Names
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.ensemble.verdicts import DECIDED
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.estimate import half_width
from action_gap.inference.folds import stopping_rows
from action_gap.inference.half_samples import deciding_p_value
from action_gap.metrics.gaps import unwidened

# Gaps that vary between states by less than this many times the members' variance have no driver to name.
_ABOVE_NOISE = 2
_FEWEST_ROWS, _MOST_DRIVERS, _LEAST_DRIVER, _MOST_ACTIONS = 200, 8, 0.02, 4
# The best of near ties is lucky. With half of the episodes its luck grows by the root of 2, which measures it.
_LUCK_FACTOR = 1 / (2**0.5 - 1)
# A loss that is truly the widest possible may be estimated at this many times that.
_NOISE_ABOVE = 1.1
_SURROGATE = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 15, "min_data_in_leaf": 20, "max_bin": 63}


class Practice:
    """At the rows of the members' sample. `losses` [N] is what each logged action gave up, where it is `beaten`."""

    def __init__(self, ensemble: FittedEnsemble, level: float) -> None:
        self._ensemble, self._level, self.rows = ensemble, level, ensemble.plan.sample
        self.found = ensemble.judged(level)
        self.decided = self.found.verdict == DECIDED
        self.beaten = self._clearly_beaten() | (self.decided & (self.rows.actions != self.found.best))
        self._values = unwidened(self.found.values, ensemble.objective.alpha, ensemble.objective.clip)
        self.regrets = self._regrets(self._values)
        self.losses = self.regrets * self.beaten

    def summary(self, widest: float) -> dict[str, Any]:
        """The share of logged actions that are clearly beaten, and their mean loss, unless that is above `widest`."""
        shares = {"beaten_share": float(self.beaten.mean())}
        if not self.beaten.any() or self.losses[self.beaten].mean() > _NOISE_ABOVE * widest:
            return shares | {"loss": None, "loss_interval": None}
        ensemble, loss = self._ensemble, min(float(self.losses[self.beaten].mean()), widest)
        alpha, clip, rules = ensemble.objective.alpha, ensemble.objective.clip, ensemble.evidence.rules
        members = [unwidened(each, alpha, clip) for each in ensemble.member_values.members]
        by_member = [self._regrets(each)[self.beaten].mean() for each in members]
        by_own_best = [self._regrets(each, each.argmax(axis=1))[self.beaten].mean() for each in members]
        luck = _LUCK_FACTOR * float(np.mean(by_own_best) - np.mean(by_member))
        error = float(rules.error(np.std(by_member), np.array(loss)))
        half = float(half_width(error, rules.degrees, self._level))
        return shares | {"loss": loss, "loss_interval": (loss - half - luck, min(loss + half, widest))}

    def drivers(self) -> list[dict[str, Any]]:
        """Each leading feature's share of what boosted trees can explain of the differences between actions' values."""
        from action_gap.inference.boosting import boost

        rows, features = self.rows, self.rows.spec.features
        if len(rows) < _FEWEST_ROWS or not self.decided.any():
            return []
        kinds = FeatureKinds.of(rows.spec)
        table, categorical = kinds.coded(rows.observations), kinds.categories
        values, gains = np.ma.masked_invalid(self._values), np.zeros(len(features))
        advantages = (values - values.mean(axis=1, keepdims=True)).filled(0)
        members = np.ma.masked_invalid(self._ensemble.member_values.members)
        if (
            advantages.var(axis=0).mean()
            <= _ABOVE_NOISE * (members - members.mean(axis=2, keepdims=True)).var(axis=0).mean()
        ):
            return []
        advantages /= advantages.std()
        checked = stopping_rows(rows.clusters, self._ensemble.plan.config.seed)
        for action in np.argsort(-advantages.var(axis=0))[:_MOST_ACTIONS]:
            trees = boost(_SURROGATE, table, advantages[:, action], checked, categorical, rounds=60, patience=5)
            gains += trees.feature_importance("gain")
        shares = gains / (gains.sum() or 1.0)
        leading = [index for index in np.argsort(-shares)[:_MOST_DRIVERS] if shares[index] >= _LEAST_DRIVER]
        return [{"feature": Names(rows).feature(index), "share": float(shares[index])} for index in leading]

    def _clearly_beaten(self) -> np.ndarray:
        """Among many similar actions the best may stay open, while the logged one is plainly not among them."""
        evidence, member_values, rows = self._ensemble.evidence, self._ensemble.member_values, self.rows
        chances, each = evidence.chances(rows.observations, rows.allowed), np.arange(len(rows))
        is_shown = evidence.shown(rows.spec, rows.observations, chances, member_values)
        p_values = evidence.rules.leads(member_values).p_values(evidence.rules.degrees, rows.actions)
        stands_out = p_values <= deciding_p_value(np.sort(p_values), self._level)
        stands_out &= evidence.rules.decides(self._level)
        return stands_out & is_shown[each, rows.actions] & is_shown[each, self.found.best]

    def _regrets(self, values: np.ndarray, best: np.ndarray | None = None) -> np.ndarray:
        """The lead [N] of the policy's or another `best` action over the logged one, or 0 where either has no value."""
        rows = np.arange(len(values))
        with np.errstate(invalid="ignore"):
            leads = values[rows, self.found.best if best is None else best] - values[rows, self.rows.actions]
        return np.where(np.isfinite(leads), leads, 0.0)
