"""From a plan to fitted members, choosing their learner first for `auto`."""

from typing import Any, NamedTuple

import numpy as np

from action_gap.ensemble.jobs import Member, Refusal
from action_gap.ensemble.plan import Plan
from action_gap.ensemble.running import MemberRunner
from action_gap.metrics.gaps import unwidened
from action_gap.offline import LEARNERS
from action_gap.offline.auto import choosing
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.auto.scores import NOT_SCORED, Residuals, is_scorable
from action_gap.training.monitor import Monitor


class MemberFits(NamedTuple):
    """A table's members come with a fit to the `whole` data. `details` and `warnings` are those of `auto`'s choice."""

    learner: str
    members: list[Member]
    whole: Member | None
    details: dict[str, Any]
    warnings: list[str]

    def report_to(self, monitor: Monitor) -> None:
        """All members' updates, with the first one's trace."""
        progress, first = monitor.progress, self.members[0]
        progress.steps = sum(member.steps for member in self.members)
        progress.update_seconds = sum(member.update_seconds for member in self.members)
        progress.rows, monitor.device = first.trace, first.device


def fit_members(plan: Plan, runner: MemberRunner) -> MemberFits:
    if isinstance(plan.config, AutoConfig):
        return _chosen(plan, plan.config, runner)
    if isinstance(found := _fitted_with(plan, plan.algo, runner), Refusal):
        runner.give_up()
        raise found.error("" if found.kind == "UsageError" else " That was for a member, with half of the episodes.")
    return found


def _fitted_with(plan: Plan, learner: str, runner: MemberRunner) -> MemberFits | Refusal:
    results = runner.run(f"Fitting {plan.count} members of {learner}", plan.jobs(learner, range(plan.count)))
    # Averaging would draw a table's values together twice over.
    if isinstance(results[0], Member) and len(results[0].view) > 1:
        results += runner.run("Fitting the whole", plan.jobs(learner, range(plan.count, plan.count + 1)))
    if refusal := next((each for each in results if isinstance(each, Refusal)), None):
        return refusal
    members = [each for each in results if isinstance(each, Member)]
    return MemberFits(learner, members[: plan.count], members[-1] if len(members) > plan.count else None, {}, [])


def _chosen(plan: Plan, config: AutoConfig, runner: MemberRunner) -> MemberFits:
    """Each candidate fits the first member, and is scored on the episodes that this leaves out."""
    names = {name: LEARNERS[name] for name in config.learners or suited_learners(plan)}  # refuses a misspelt name
    jobs = {name: job for learner in names for name, job in plan.jobs(learner, range(1)).items()}
    rows, candidates, refused = plan.unseen_by(0), {}, {}
    for name, first in zip(names, runner.run("Comparing learners", jobs, needs_all=False), strict=True):
        if isinstance(first, Member) and is_scorable(first.objective):
            candidates[name] = choosing.Candidate(first, _residuals(plan, first, rows), first.seconds)
        else:
            refused[name] = first.message if isinstance(first, Refusal) else NOT_SCORED
    while True:
        if not candidates:
            runner.give_up()
        best, details = choosing.choose(candidates, refused, plan.sample.clusters[rows])
        if isinstance(found := _fitted_with(plan, best, runner), MemberFits):
            warnings = choosing.kept_despite(best, candidates[best].fitted.warnings)
            return found._replace(details=details, warnings=warnings)
        refused[best] = found.message
        del candidates[best]


def suited_learners(plan: Plan) -> list[str]:
    """Where the logs do not hold their actions for long enough, only learners that repeat actions themselves can."""
    return choosing.suited(plan.decisions) if plan.has_outcomes else ["planner", "pfqi"]


def _residuals(plan: Plan, member: Member, rows: np.ndarray) -> Residuals:
    """With no outcomes to score them on, candidates tie, and the preferred one is kept."""
    if not plan.has_outcomes:
        return Residuals(*np.zeros((2, rows.sum())))
    sample, objective = plan.sample, member.objective
    values = unwidened(plan.view(member)[0], objective.alpha, objective.clip)
    outcomes = plan.visited.outcomes(sample, values, objective.gamma, objective.horizon)
    return Residuals.of_values(plan.sample_logs.select(rows), values[: len(sample)][rows], outcomes[rows])
