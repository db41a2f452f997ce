"""The policies of logs that get no members: small ones, and those that can show nothing."""

import math

import numpy as np

from action_gap.data.decisions import schedule_of
from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import FIXED_RULE
from action_gap.ensemble.familiarity import Familiarity
from action_gap.ensemble.plan import too_few_clusters
from action_gap.ensemble.policy import FindingsPolicy, MembersPolicy, NoMembersPolicy
from action_gap.ensemble.verdicts import UNDECIDED, UNSUPPORTED, Evidence, VerdictRules, verdict_shares
from action_gap.inference.checks import overlap_result
from action_gap.inference.effects import HANDFUL
from action_gap.inference.overlap import Overlap
from action_gap.inference.schedule import BestPlan
from action_gap.inference.scores import Scores
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import Objective

_ONE_ACTION = (
    "The logs take only one action, so they say nothing of what another would have done. Log some decisions that try "
    "others."
)
_OF_THE_PRACTICE = "These values are for one change, after which practice goes on as logged, so they are not optimal."


def why_nothing_shows(rows: Memory, overlap: Overlap) -> str | None:
    if len(np.unique(rows.actions)) == 1:
        return _ONE_ACTION
    return too_few_clusters(rows, HANDFUL + 1) or (FIXED_RULE if overlap.variety.fixed_rule else None)


def claiming_nothing(rows: Memory, overlap: Overlap, gamma: float, level: float) -> Fitted:
    policy = NoMembersPolicy(rows.spec, rows.irresolution, [], _evidence(rows, overlap, UNSUPPORTED))
    return Fitted(policy, Objective(operator="none", gamma=gamma), _details(policy, rows, overlap, level))


def of_scores(
    rows: Memory, overlap: Overlap, scores: Scores, plan: BestPlan | None, gamma: float, level: float
) -> Fitted:
    policy = FindingsPolicy(rows.spec, rows.irresolution, [], _evidence(rows, overlap, UNDECIDED))
    policy._models = [each.model for each in (plan.by_stage if plan else [scores])]
    if plan or not scores.logs.decisions.discounts.any():
        objective = Objective(operator="bellman", gamma=gamma)
    else:
        objective = Objective(operator="none", gamma=gamma, horizon=math.inf, caveat=_OF_THE_PRACTICE)
    return Fitted(policy, objective, _details(policy, rows, overlap, level), learner="findings")


def _evidence(rows: Memory, overlap: Overlap, best_verdict: str) -> Evidence:
    rules = VerdictRules(1, best_verdict=best_verdict, distorted=True)
    behaviour = overlap.nuisances.behaviour.model
    return Evidence(rules, np.empty(0), behaviour, overlap.shown_from, Familiarity.of(rows), schedule_of(rows))


def _details(policy: MembersPolicy, rows: Memory, overlap: Overlap, level: float) -> dict[str, object]:
    some = slice(None, None, len(rows) // 2_000 + 1)
    verdicts = policy.gap_intervals(
        rows.observations[some], None if rows.allowed is None else rows.allowed[some]
    ).verdict
    return {
        "members": 0,
        "verdicts": verdict_shares(verdicts),
        "overlap": overlap.variety._asdict(),
        "check_results": {"overlap": overlap_result(overlap.variety, rows.cluster_count, level)},
    }
