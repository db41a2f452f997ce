"""What the run's two policies, and the user's own rule, would gain over the logged practice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from action_gap.advice.naming import Names
from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.evaluation.improvement import Baseline
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import Rule
from action_gap.inference.schedule import BestPlan
from action_gap.inference.scores import Scores
from action_gap.inference.worth import KEEP, Advice, following
from action_gap.policy import Policy, best_allowed
from action_gap.progress import progress_bar


class Valuer:
    """Each policy's advice is set beside that of fits which never saw the row, so that its luck can be taken off."""

    def __init__(self, rows: Memory, overlap: Overlap, scores: Scores, gamma: float, level: float) -> None:
        self._rows, self._overlap, self._scores, self._gamma, self._level = rows, overlap, scores, gamma, level
        self._baseline = Baseline(rows, gamma, overlap, scores=scores, seed=scores.logs.seed)

    @progress_bar("Valuing the advice")
    def of_findings(self, policy: Policy, rules: Sequence[Rule], plan: BestPlan | None) -> dict[str, Any]:
        rows, scores = self._rows, self._scores
        supported = self._overlap.support.supported(rows.observations, rows.allowed)
        unseen = plan.best if plan else best_allowed(scores.fitted, supported & scores.logs.decisions.took.any(axis=0))
        greedy = Advice.of(policy.choose(rows.observations, rows.allowed), unseen)
        return self._of_both(self._baseline, greedy, following(self._overlap, scores, rules, self._level))

    @progress_bar("Valuing the advice")
    def of_members(self, ensemble: FittedEnsemble, rules: Sequence[Rule]) -> dict[str, Any]:
        """From the rows at which the members were compared, which are all of them unless the logs are very large."""
        plan = ensemble.plan
        overlap, scores = (self._overlap, self._scores) if plan.is_sampled.all() else (Overlap(plan.sample_logs), None)
        values, seed = ensemble.out_of_bag, self._scores.logs.seed
        baseline = Baseline(plan.sample, self._gamma, overlap, scores=scores, values=values, seed=seed)
        by_findings = following(self._overlap, self._scores, rules, self._level).select(plan.is_sampled)
        return self._of_both(baseline, *ensemble.advice(by_findings, self._level))

    def of_column(self, column: str) -> dict[str, Any]:
        actions = Names(self._rows).actions_in(column)
        value, interval, withheld = self._baseline.improvement(Advice.of(actions), self._level)
        differs = float(np.mean((actions != KEEP) & (actions != self._rows.actions)))
        return {"column": column, "differs": differs, "improvement": value, "interval": interval, "withheld": withheld}

    def _of_both(self, baseline: Baseline, greedy: Advice, cautious: Advice) -> dict[str, Any]:
        found = self._baseline.horizon.described() | baseline.improvement(greedy, self._level).named("improvement")
        return found | baseline.improvement(cautious, self._level).named("cautious_improvement")
