"""What the run's two policies, and the user's own rule, would gain over the logged practice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import Assembly
from action_gap.evaluation.improvement import Baseline
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import Rule
from action_gap.inference.scores import Scores
from action_gap.inference.worth import KEEP, Advice, following


def improvements(
    rows: Memory,
    overlap: Overlap,
    scores: Scores,
    rules: Sequence[Rule],
    ensemble: Assembly | None,
    compared: tuple[str, np.ndarray] | None,
    gamma: float,
    level: float,
) -> dict[str, Any]:
    """`compared` is a column's name, and the action [N] that it holds."""
    baseline = of_all = Baseline(rows, gamma, overlap, scores=scores, seed=scores.logs.seed)
    cautious, decisions = following(scores, rules, level), scores.logs.decisions
    if ensemble:
        plan = ensemble.plan
        is_whole = bool(plan.probed.all())
        probed, own_scores = (overlap, scores) if is_whole else (Overlap(plan.probed_logs), None)
        baseline = Baseline(
            plan.probe, gamma, probed, scores=own_scores, values=ensemble.out_of_bag, seed=scores.logs.seed
        )
        greedy, decided = ensemble.advice(level)
        cautious = decided.otherwise(cautious.select(plan.probed))
    else:
        kept = scores.model.values(decisions.features)
        allowed = overlap.support.supported(decisions.features, decisions.allowed) & decisions.took.any(axis=0)
        best = (np.where(allowed, each, -np.inf).argmax(axis=1) for each in (kept, scores.fitted))
        greedy = Advice.of(*best)
    found = of_all.horizon.described() | baseline.improvement(greedy, level).named("improvement")
    found |= baseline.improvement(cautious, level).named("cautious_improvement")
    if compared:
        column, actions = compared
        value, interval, withheld = of_all.improvement(Advice.of(actions), level)
        differs = float(np.mean((actions != KEEP) & (actions != decisions.actions)))
        figures = {"improvement": value, "interval": interval, "withheld": withheld}
        found["compared"] = {"column": column, "differs": differs, **figures}
    return found
