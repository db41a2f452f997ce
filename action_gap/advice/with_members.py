"""Which logs get members, and fitting those at each irresolution."""

from collections.abc import Sequence
from dataclasses import replace

from action_gap.data.decisions import schedule_of
from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.ensemble.fitting import fit_members, suited_learners
from action_gap.ensemble.plan import Plan, too_few_clusters
from action_gap.ensemble.running import runner_for
from action_gap.inference.decisions import distinct_rows
from action_gap.jobs.fit_job import FitJob
from action_gap.offline.auto.config import AutoConfig
from action_gap.runs.workspace import Workspace

# With fewer rows, a learner that smooths decides next to nothing state by state. A table may, if each pair of a state
# and an action has so many rows.
LARGE, _VISITS_FOR_A_TABLE = 20_000, 20
# For single decisions with this many, smoothing has nothing to add to a table.
_VISITS_FOR_NO_RIVAL = 500


def learner_for_size(rows: Memory, gamma: float) -> str | None:
    """The learner of the members that these logs get unasked, if any."""
    if too_few_clusters(rows) or (gamma == 1 and not rows.terminated.any()) or rows.rewards.min() == rows.rewards.max():
        return None
    is_large, is_whole = len(rows) >= LARGE, (rows.observations == rows.observations.round()).all()
    pairs = len(distinct_rows(rows.observations)[0]) * rows.spec.discrete_actions("").count if is_whole else len(rows)
    if not is_large:
        return "tabular" if pairs * _VISITS_FOR_A_TABLE <= len(rows) else None
    return "tabular" if rows.terminated.all() and pairs * _VISITS_FOR_NO_RIVAL <= len(rows) else "auto"


def fit_ensembles(
    jobs: Sequence[FitJob], space: Workspace, device: str, workers: int | None
) -> dict[int, FittedEnsemble]:
    """By irresolution. Values of different learners cannot be compared, so one is chosen that can serve at each."""
    plans, fits = [Plan(job.algo, job.config, job.data, device) for job in jobs], {}
    learners = [name for name in suited_learners(plans[-1]) if all(name in suited_learners(plan) for plan in plans)]
    with runner_for(plans[0], workers, space) as runner:
        for plan in plans:
            if isinstance(plan.config, AutoConfig):
                plan.config = replace(plan.config, learners=tuple(learners or suited_learners(plans[-1])))
            member_fits = fit_members(plan, runner)
            fits[plan.config.irresolution] = FittedEnsemble(plan, member_fits, schedule_of(plan.decisions))
            learners = [member_fits.learner]
    return fits
