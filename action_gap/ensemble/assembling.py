"""From fitted members to one policy, with the evidence that its verdicts rest on."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from action_gap.ensemble.evidence import (
    UNDECIDED,
    UNSUPPORTED,
    VERDICTS,
    Evidence,
    GapIntervals,
    Opinions,
    Terms,
)
from action_gap.ensemble.familiarity import Familiarity
from action_gap.ensemble.fitting import Refits
from action_gap.ensemble.jobs import Member
from action_gap.ensemble.packing import Packed
from action_gap.ensemble.plan import Plan
from action_gap.ensemble.policy import MembersPolicy, NeuralMembersPolicy, joined
from action_gap.inference.half_samples import degrees_of_freedom
from action_gap.offline import LEARNERS
from action_gap.offline.interface import Fitted
from action_gap.options import USUAL_LEVEL
from action_gap.runs.storage import on_device
from action_gap.training.supporting import apply_support
from action_gap.validation.calibration import Calibration
from action_gap.validation.checks import check_gaps, check_overlap, claim_of
from action_gap.validation.history import History, history_warnings
from action_gap.validation.outcomes import Advantages

FIXED_RULE = (
    "The logged action is all but a fixed function of the state, so the logs hardly ever show what another action "
    "would have done, and no gap can be known. Log more decisions that are made at random."
)
_NOISE = (
    "On episodes that they were not fitted to, the members' gaps could not be told from noise, so no state counts as "
    "decided. Either the choice of action matters little, or there are too few episodes to say."
)
_MOST_DOUBTS = 10_000
# Every learner but a table smooths, and is then biased in proportion to both its spread and the gap's size.
_WIDENING, _LEAST_BIAS = 1.2, 0.05
# Two episodes each help to fit the values that the other is checked with, which can double a check's variance.
_CROSSED = 2**0.5


class Assembly:
    """`opinions` are at the rows of the plan's probe."""

    def __init__(self, plan: Plan, refits: Refits) -> None:
        # A learner may distort the gaps of only some members, and their mean is then distorted too.
        caveat = next((each.objective.caveat for each in refits.members if each.objective.caveat), None)
        self.plan, self.refits, self.objective = plan, refits, replace(refits.members[0].objective, caveat=caveat)
        rows, whole = len(plan.probe), refits.whole
        views = [plan.view(member)[:, :rows] for member in refits.members]
        self.opinions: Opinions = joined(views, None if whole is None else plan.view(whole)[:, :rows])
        self._checks, self._warnings = self._checked(), _shared_warnings(refits) + refits.warnings
        terms = self._terms()
        doubts = terms.leads(self.opinions).doubt(terms.degrees)[np.isfinite(self.opinions.values).sum(axis=1) > 1]
        doubts = np.sort(np.random.default_rng(0).permutation(doubts)[:_MOST_DOUBTS])
        cuts = plan.behaviour.cuts(plan.decisions, plan.least_chance)
        self.evidence = Evidence(terms, doubts, plan.behaviour.model, cuts, Familiarity.of(plan.decisions))

    def judged(self, level: float) -> GapIntervals:
        probe = self.plan.probe
        return self.evidence.judge(probe.spec, probe.observations, probe.allowed, self.opinions, level)

    def fitted(self, level: float = USUAL_LEVEL) -> Fitted:
        """The policy is the same at any `level`, which is that of the verdicts and checks in its details."""
        plan, refits, probe = self.plan, self.refits, self.plan.probe
        with on_device(plan.device, LEARNERS[refits.learner].neural):
            members = [self._policy_of(member) for member in refits.members]
            whole = refits.whole and self._policy_of(refits.whole)
        kind = NeuralMembersPolicy if members[0].neural else MembersPolicy
        policy = kind(probe.spec, plan.config.irresolution, members, self.evidence, whole)
        verdicts, is_distorted = self.judged(level).verdict, bool(self.objective.caveat)
        checks = self._checks and check_gaps(
            *self._checks, claim_of(policy, probe, self.objective), level, is_distorted
        )
        tried = check_overlap(plan.overlap, len(plan.episodes), level)
        results = (checks["check_results"] if checks else {}) | tried
        warnings = self._warnings + history_warnings(checks or {}) + [_NOISE] * (self.evidence.terms.doubt >= 1 - level)
        details = refits.details | {
            "members": plan.count,
            "verdicts": {verdict: float(np.mean(verdicts == verdict)) for verdict in VERDICTS},
            "overlap": plan.overlap,
            "checks": checks and {name: each for name, each in checks.items() if name != "check_results"},
            "check_results": results,
        }
        return apply_support(Fitted(policy, self.objective, details, warnings, learner=refits.learner), plan.data)

    def _policy_of(self, member: Member) -> Any:
        if isinstance(member.policy, Packed):
            return member.policy.unpacked(self.plan.probe.spec, self.plan.config.irresolution)
        return member.policy

    def _checked(self) -> tuple[Calibration, History] | None:
        """Each episode is checked by the members that never saw it."""
        plan = self.plan
        if not plan.has_outcomes or plan.overlap["fixed_rule"]:
            return None
        values = plan.out_of_bag(self.refits.members)
        found = Advantages.of(plan.probe, plan.visited, values, plan.chances, self.objective)
        return found and (Calibration.of(found, _CROSSED), History.of(found))

    def _terms(self) -> Terms:
        plan, objective = self.plan, self.objective
        clip = objective.clip if np.isfinite(objective.clip) else None
        terms = Terms(degrees_of_freedom(plan.count, len(plan.episodes)), objective.alpha, clip)
        if not self.refits.whole:
            terms = replace(terms, widening=_WIDENING, bias=_LEAST_BIAS)
        if plan.overlap["fixed_rule"]:
            self._warnings.append(FIXED_RULE)
            return replace(terms, best_verdict=UNSUPPORTED)
        if objective.caveat:
            self._warnings.append("These gaps do not estimate the true ones, so none has an interval or is decided.")
            return replace(terms, best_verdict=UNDECIDED, distorted=True)
        if not plan.has_outcomes:
            self._warnings.append(
                f"The logs do not hold their actions for {plan.config.irresolution} steps, so the gaps rest on the "
                "learner's repeating them, and could not be checked against outcomes."
            )
            return terms
        if not self._checks:
            return replace(terms, doubt=1.0)
        calibration, _ = self._checks
        if not self.refits.whole:
            figures = calibration.figures(USUAL_LEVEL)
            low, high = figures["calibration_interval"] or (-np.inf, np.inf)
            bias = min(max(low - 1, 1 - high, terms.bias), 1.0)
            terms = replace(terms, bias=bias, corrections=_corrections(figures["calibration_fifths"]))
        return replace(terms, doubt=calibration.doubt())


def _corrections(fifths: list[dict[str, Any]]) -> tuple[tuple[float, float], ...]:
    """Each fifth's predicted gap, and what its realised one differs by beyond its own noise."""
    found = []
    for fifth in (fifth for fifth in fifths if fifth["interval"]):
        misfit, error = fifth["realised"] - fifth["predicted"], np.ptp(fifth["interval"]) / 4
        found.append((fifth["predicted"], float(np.sign(misfit) * np.sqrt(max(misfit**2 - error**2, 0)))))
    return tuple(found)


def _shared_warnings(refits: Refits) -> list[str]:
    """One of each kind, whatever figures it quotes."""
    if refits.whole:
        return list(refits.whole.warnings)
    kinds = defaultdict(list)
    for member in refits.members:
        for kind, message in {re.sub(r"[-+\d.,e]*\d", "", each): each for each in member.warnings}.items():
            kinds[kind].append(message)
    count = len(refits.members)
    return [
        alike[0]
        if alike == [alike[0]] * count
        else f"For {len(alike)} of {count} members, such as this one: {alike[0]}"
        for alike in kinds.values()
    ]
