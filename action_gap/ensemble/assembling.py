"""From fitted members to one policy, with the evidence that its verdicts rest on."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from action_gap.ensemble.checking import GapChecks, claim_of, fifths_of, history_warnings
from action_gap.ensemble.familiarity import Familiarity
from action_gap.ensemble.fitting import MemberFits
from action_gap.ensemble.jobs import Member
from action_gap.ensemble.packing import Packed
from action_gap.ensemble.plan import Plan
from action_gap.ensemble.policy import MembersPolicy, NeuralMembersPolicy, joined
from action_gap.ensemble.verdicts import (
    DECIDED,
    UNDECIDED,
    UNSUPPORTED,
    Evidence,
    GapIntervals,
    MemberValues,
    VerdictRules,
    verdict_shares,
)
from action_gap.inference.checks import overlap_result
from action_gap.inference.folds import some_rows
from action_gap.inference.half_samples import degrees_of_freedom
from action_gap.inference.schedule import Schedule
from action_gap.inference.worth import KEEP, Advice
from action_gap.metrics.gaps import action_gaps, unwidened
from action_gap.offline import LEARNERS
from action_gap.offline.interface import Fitted
from action_gap.options import USUAL_LEVEL
from action_gap.policy import best_allowed
from action_gap.runs.storage import on_device
from action_gap.training.supporting import apply_support

FIXED_RULE = (
    "The logged action is all but a fixed function of the state, or action_prob says that it was certain. So the logs "
    "hardly ever show what another action would have done, and no gap can be known. Log more decisions that are made "
    "at random."
)
_NOISE = (
    "On episodes that they were not fitted to, the members' gaps could not be told from noise, so no state counts as "
    "decided. Either the choice of action matters little, or there are too few episodes to say."
)
_MOST_P_VALUES = 10_000
# Every learner but a table smooths, and is then biased in proportion to both its spread and the gap's size.
_WIDENING, _LEAST_BIAS = 1.2, 0.05
# Two episodes each help to fit the values that the other is checked with, which can double a check's variance.
_CROSSED = 2**0.5


class FittedEnsemble:
    """`member_values` are at the rows of the plan's sample."""

    def __init__(self, plan: Plan, member_fits: MemberFits, schedule: Schedule | None = None) -> None:
        # A learner may distort the gaps of only some members, and their mean is then distorted too.
        caveat = next((each.objective.caveat for each in member_fits.members if each.objective.caveat), None)
        self.plan, self.member_fits, self.objective = (
            plan,
            member_fits,
            replace(member_fits.members[0].objective, caveat=caveat),
        )
        rows, whole = len(plan.sample), member_fits.whole
        views = [plan.view(member)[:, :rows] for member in member_fits.members]
        self.member_values: MemberValues = joined(views, None if whole is None else plan.view(whole)[:, :rows])
        self._checks, self._warnings = self._checked(), _shared_warnings(member_fits) + member_fits.warnings
        rules = self._rules()
        has_gap = np.isfinite(self.member_values.values).sum(axis=1) > 1
        p_values = rules.leads(self.member_values).p_values(rules.degrees)[has_gap]
        p_values = np.sort(p_values[some_rows(len(p_values), _MOST_P_VALUES, plan.config.seed)])
        behaviour, familiarity = plan.overlap.nuisances.behaviour.model, Familiarity.of(plan.decisions)
        self.evidence = Evidence(rules, p_values, behaviour, plan.overlap.shown_from, familiarity, schedule)

    def judged(self, level: float) -> GapIntervals:
        sample = self.plan.sample
        return self.evidence.judge(sample.spec, sample.observations, sample.allowed, self.member_values, level)

    @cached_property
    def out_of_bag(self) -> np.ndarray:
        return self.plan.out_of_bag(self.member_fits.members)

    def advice(self, by_findings: Advice, level: float) -> tuple[Advice, Advice]:
        """At the sample: the best action, and the cautious policy's, each beside that of the out-of-bag values."""
        found, allowed, rules = self.judged(level), self.plan.sample.allowed, self.evidence.rules
        unseen = unwidened(self.out_of_bag[: len(found.best)], self.objective.alpha, self.objective.clip)
        best, unseen_best = best_allowed(found.values, allowed), best_allowed(unseen, allowed)
        leads, is_decided = rules.leads(self.member_values), found.verdict == DECIDED
        lead, error = (each[np.arange(len(best)), leads.runner_up] for each in (leads.estimate, leads.error))
        would_decide = action_gaps(unseen) / error >= (lead / error)[is_decided].min(initial=np.inf)
        would_decide &= found.verdict != UNSUPPORTED
        decided = Advice.of(np.where(is_decided, best, KEEP), np.where(would_decide, unseen_best, KEEP))
        if rules.decides(level):
            states = self.plan.sample.observations
            by_findings = by_findings.among(
                *(self.evidence.favoured(states, allowed, each) for each in (found.values, unseen))
            )
        return Advice.of(best, unseen_best), decided.otherwise(by_findings)

    def fitted(self, level: float = USUAL_LEVEL) -> Fitted:
        """The policy is the same at any `level`, which is that of the verdicts and checks in its details."""
        plan, member_fits, sample = self.plan, self.member_fits, self.plan.sample
        with on_device(plan.device, LEARNERS[member_fits.learner].neural):
            members = [self._policy_of(member) for member in member_fits.members]
            whole = member_fits.whole and self._policy_of(member_fits.whole)
        kind = NeuralMembersPolicy if members[0].neural else MembersPolicy
        policy = kind(sample.spec, plan.config.irresolution, members, self.evidence, whole)
        verdicts, is_distorted = self.judged(level).verdict, bool(self.objective.caveat)
        checks = self._checks and self._checks.reported(claim_of(policy, sample, self.objective), level, is_distorted)
        tried = {"overlap": overlap_result(plan.variety, plan.cluster_count, level)}
        results = (checks["check_results"] if checks else {}) | tried
        is_noise = self.evidence.rules.noise_p_value >= 1 - level
        warnings = self._warnings + history_warnings(checks or {}) + [_NOISE] * (is_noise)
        details = member_fits.details | {
            "members": plan.count,
            "verdicts": verdict_shares(verdicts),
            "overlap": plan.variety._asdict(),
            "checks": checks and {name: each for name, each in checks.items() if name != "check_results"},
            "check_results": results,
        }
        return apply_support(Fitted(policy, self.objective, details, warnings, learner=member_fits.learner), plan.data)

    def _policy_of(self, member: Member) -> Any:
        if isinstance(member.policy, Packed):
            return member.policy.unpacked(self.plan.sample.spec, self.plan.config.irresolution)
        return member.policy

    def _checked(self) -> GapChecks | None:
        """Each cluster is checked by the members that never saw it."""
        plan = self.plan
        if not plan.has_outcomes or plan.variety.fixed_rule:
            return None
        return GapChecks.of(plan.sample, plan.sample_logs, plan.visited, self.out_of_bag, self.objective, _CROSSED)

    def _rules(self) -> VerdictRules:
        plan, objective = self.plan, self.objective
        clip = objective.clip if np.isfinite(objective.clip) else None
        rules = VerdictRules(degrees_of_freedom(plan.count, plan.cluster_count), objective.alpha, clip)
        if not self.member_fits.whole:
            rules = replace(rules, widening=_WIDENING, bias=_LEAST_BIAS)
        if plan.variety.fixed_rule:
            self._warnings.append(FIXED_RULE)
            return replace(rules, best_verdict=UNSUPPORTED)
        if objective.caveat:
            self._warnings.append("These gaps do not estimate the true ones, so none has an interval or is decided.")
            return replace(rules, best_verdict=UNDECIDED, distorted=True)
        if not plan.has_outcomes:
            self._warnings.append(
                f"The logs do not hold their actions for {plan.config.irresolution} steps, so the gaps rest on the "
                "learner's repeating them, and could not be checked against outcomes."
            )
            return rules
        if not self._checks:
            return replace(rules, noise_p_value=1.0)
        calibration = self._checks.calibration
        if not self.member_fits.whole:
            low, high = calibration.slope.interval(USUAL_LEVEL) or (-np.inf, np.inf)
            bias = min(max(low - 1, 1 - high, rules.bias), 1.0)
            rules = replace(rules, bias=bias, corrections=_corrections(fifths_of(calibration, USUAL_LEVEL)))
        return replace(rules, noise_p_value=calibration.p_value())


def _corrections(fifths: list[dict[str, Any]]) -> tuple[tuple[float, float], ...]:
    """Each fifth's predicted gap, and what its realised one differs by beyond its own noise."""
    found = []
    for fifth in (fifth for fifth in fifths if fifth["interval"]):
        misfit, error = fifth["realised"] - fifth["predicted"], np.ptp(fifth["interval"]) / 4
        found.append((fifth["predicted"], float(np.sign(misfit) * np.sqrt(max(misfit**2 - error**2, 0)))))
    return tuple(found)


def _shared_warnings(member_fits: MemberFits) -> list[str]:
    """One of each kind, whatever figures it quotes."""
    if member_fits.whole:
        return list(member_fits.whole.warnings)
    kinds = defaultdict(list)
    for member in member_fits.members:
        for kind, message in {re.sub(r"[-+\d.,e]*\d", "", each): each for each in member.warnings}.items():
            kinds[kind].append(message)
    count = len(member_fits.members)
    return [
        alike[0]
        if alike == [alike[0]] * count
        else f"For {len(alike)} of {count} members, such as this one: {alike[0]}"
        for alike in kinds.values()
    ]
