"""`gaps`, step by step."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from action_gap import common_options as common
from action_gap.advice import without_members
from action_gap.advice.answer import Answer
from action_gap.advice.holding import compare_holds
from action_gap.advice.naming import Names
from action_gap.advice.page import PAGE, page
from action_gap.advice.practice import Practice
from action_gap.advice.question import BUDGET, LABEL, Question
from action_gap.advice.reporting import Reporter, tallies, unknown_effects
from action_gap.advice.with_members import LARGE, fit_ensembles
from action_gap.advice.worth import Valuer
from action_gap.backends import choose_backend
from action_gap.data.decisions import decisions_of
from action_gap.data.memory import Memory
from action_gap.data.stages import stages_of
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.ensemble.policy import MembersPolicy
from action_gap.errors import warn
from action_gap.evaluation import improvement
from action_gap.evaluation.horizon import Horizon
from action_gap.files import PathLike
from action_gap.inference.budget import Budget
from action_gap.inference.effects import average_effects
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import find_rules
from action_gap.inference.schedule import best_plan
from action_gap.inference.scores import Scores
from action_gap.inference.worth import followed
from action_gap.jobs.fit_job import FitJob
from action_gap.keywords import with_options
from action_gap.offline.configs import MEMBERS, FitConfig
from action_gap.offline.interface import Fitted
from action_gap.options import BELOW_ONE, COUNT, POSITIVE, anything, one_or_several, option, plain_json
from action_gap.progress import progress_bar
from action_gap.runs import sources
from action_gap.runs.alignment import decision_windows
from action_gap.runs.folder import Run
from action_gap.runs.workspace import Workspace, refuse_early, workspace
from action_gap.training.choices import LEARNER_NAME
from action_gap.training.preparation import Prepared
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.training.supporting import apply_support
from action_gap.wording import options_of, suited

# Every result has all of these. What cannot be known stays None.
_KEYS = (
    *("effects", "findings", "limits", "compared", "budget", "beaten_share", "loss", "loss_interval"),
    *improvement.KEYS,
    *("checks", "check_results", "drivers", "irresolutions"),
)


@with_options({"gaps": FitConfig}, only=("gamma", "bins", "seed"))
def gaps(
    dataset: PathLike | Memory | None = None,
    *,
    versus: Any = option(None, LABEL, "The action that effects are measured from. [default: the commonest]"),
    compare: str | None = option(None, anything("COL"), "Value a rule of your own, whose action this column holds."),
    budget: Any = option(None, BUDGET, "Find who should get an action that at most this share of the rows can have."),
    level: float = common.LEVEL,
    algo: str | None = option(
        None, LEARNER_NAME, f"The members' value learner. [default: auto, from {LARGE:,} rows or with --members]"
    ),
    members: int | None = option(
        None, MEMBERS, "Fits, each to half of the episodes, which judge state by state. [default: 8, if there are any]"
    ),
    irresolution: int | Sequence[int] | None = option(
        None,
        one_or_several(COUNT, 16),
        "Steps to hold each action. Of several, such as 1,2,5,10, one is recommended. [default: the dataset's]",
    ),
    eval_dataset: PathLike | Memory | None = common.EVAL_DATASET,
    holdout: float | None = option(None, BELOW_ONE, "The share of episodes to keep for eval instead. [default: 0]"),
    max_memory: float = option(DEFAULT_GIGABYTES, POSITIVE, "Gigabytes above which the dataset is refused."),
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    workers: int | None = common.MEMBER_WORKERS,
    out: PathLike | None = common.RUN_FOLDER,
    resume: bool = common.RESUME,
    force: bool = common.FORCE,
    **options: Any,
) -> Answer:
    """Find how much each action helps, for whom, and how sure that is, and write a run with a report in HTML.

    Logs that can show nothing get a report that says why, and a run whose every verdict is "unsupported".

    Logs of under 20,000 rows get members unasked only if their features are whole numbers, with 20 rows for each pair
    of a state and an action. Such a run's values are those of the best plan through its stages or, for longer episodes,
    of one change with the practice going on. They are only estimates, so judge it with `evaluate(cautious=True)`.

    Episodes end on a schedule if some step after the first terminates at least 90% of those that reach it. The stage is
    then added as the last feature, unless the features tell it already. Oracles and rollouts do not apply to such a
    run.

    Args:
        dataset: A path or a `Memory`. By default it is the only `datasets/*_train.parquet`.
    """
    started = time.perf_counter()
    choose_backend(backend, device)
    refuse_early(out, resume, force, {}, [*sources.with_sibling(dataset), eval_dataset])
    # 1. Read the logs, add the stage to the state where episodes end on a schedule, and refuse what is badly asked.
    question = Question.of(
        dataset,
        options,
        learner=(algo, members),
        irresolution=irresolution,
        held_out=(eval_dataset, holdout),
        gigabytes=max_memory,
        asked={"level": level, "versus": versus, "compare": compare, "budget": budget},
    )
    name = f"{question.source.name}-gaps"
    with workspace(out, name, question.identity, resume=resume, force=force, inputs=question.paths) as space:
        run = space.finished or _answered(question, space, started, device, workers)
    learner = run.summary["learner"] if run.summary["members"] else None
    return Answer.of(run.summary | {"report": str(run.path / PAGE), "learner": learner})


class _Logs(NamedTuple):
    """At one irresolution. The `rows` are its windows if the logs `hold` their actions that long."""

    job: FitJob
    rows: Memory
    hold: bool
    overlap: Overlap


def _answered(question: Question, space: Workspace, started: float, device: str, workers: int | None) -> Run:
    # 2. Split the clusters into folds, and cross-fit the behaviour. All that follows takes these two as they are.
    candidates = [_with_behaviour(question.algo, *each, space, started) for each in question.fits]
    logs, level, gamma = candidates[0], question.level, question.gamma
    if reason := without_members.why_nothing_shows(logs.rows, logs.overlap):
        effects = unknown_effects(logs.overlap.nuisances.decisions, Names(logs.rows), question.versus, reason)
        fitted = without_members.claiming_nothing(logs.rows, logs.overlap, gamma, level)
        return _written(question, logs, replace(fitted, warnings=[reason]), {"effects": effects})

    # 3. Where the logs are large enough, fit members, which judge state by state. They also choose the irresolution.
    ensemble, found = None, dict[str, Any]()
    if question.has_members:
        ensembles = fit_ensembles([each.job for each in candidates], space, device, workers)
        if len(ensembles) > 1:
            found["irresolutions"] = compare_holds(ensembles, level)
            logs = next(
                each for each, row in zip(candidates, found["irresolutions"], strict=True) if row["recommended"]
            )
        ensemble = ensembles[logs.job.config.irresolution]
        found |= _judged(ensemble, logs.job, level) | next(iter(ensembles.values())).member_fits.details
        if not logs.hold:
            return _written(question, logs, ensemble.fitted(level), found | _without_outcomes(logs, gamma))

    # 4. Cross-fit the outcome, and score every row and action. Each figure below is a mean of these scores. Where there
    # are a few stages, also work back from the last to the best plan.
    scores, stages = Scores.of(logs.overlap), stages_of(logs.rows)
    plan = None if stages is None else best_plan(logs.overlap, stages)

    # 5. Average effects, and the rules that pass their test.
    reporter = Reporter(scores, Names(logs.rows), question.units, level)
    effects = [reporter.effect(each, plan) for each in average_effects(scores, question.versus, stages)]
    with progress_bar("Testing rules"):
        rules = find_rules(scores, level)
    kept = followed(logs.overlap, rules)
    rules = kept + [rule for rule in rules if rule not in kept]
    limits = reporter.limits(effects, range(len(kept) + 1, len(rules) + 1))
    found |= {"effects": effects, "limits": limits, "findings": list(map(reporter.finding, rules))}

    # 6. The policy, which follows them. What that is worth, and the user's own rule, and a scarce action.
    if ensemble:
        fitted = ensemble.fitted(level)
    else:
        fitted = without_members.of_scores(logs.rows, logs.overlap, scores, plan, gamma, level)
        fitted = replace(apply_support(fitted, logs.job.data), warnings=[])  # the limits say what the logs lack
    policy = cast(MembersPolicy, fitted.policy)
    policy._findings = kept
    valuer = Valuer(logs.rows, logs.overlap, scores, gamma, level)
    found |= valuer.of_members(ensemble, rules) if ensemble else valuer.of_findings(policy, rules, plan)
    if question.compare is not None:
        found["compared"] = valuer.of_column(question.compare)
    if question.budget:
        found["budget"] = reporter.budget(Budget.of(scores, *question.budget), *question.budget)

    # 7. Write the run and its report.
    return _written(question, logs, fitted, found)


@progress_bar("Modelling the logged choices")
def _with_behaviour(algo: str, config: FitConfig, data: Prepared, space: Workspace, started: float) -> _Logs:
    windows = decision_windows(data.traced["train"], config.irresolution, config.gamma, config.mixed)
    rows = windows or data.traced["train"]
    overlap = Overlap(Nuisances.of(decisions_of(rows, config.gamma), config.seed))
    return _Logs(FitJob(algo, config, replace(data, overlap=overlap), space, started), rows, bool(windows), overlap)


@progress_bar("Judging each state")
def _judged(ensemble: FittedEnsemble, job: FitJob, level: float) -> dict[str, Any]:
    ensemble.member_fits.report_to(job.monitor)
    practice, horizon = Practice(ensemble, level), Horizon.of(ensemble.plan.decisions, job.config.gamma)
    return practice.summary(horizon.high - horizon.low) | {"drivers": practice.drivers()}


def _without_outcomes(logs: _Logs, gamma: float) -> dict[str, Any]:
    reason = f"the policy holds each action for {logs.job.config.irresolution} steps, and the logs do not"
    withheld = dict.fromkeys(("improvement_withheld", "cautious_improvement_withheld"), reason)
    return (
        Horizon.of(logs.rows, gamma).described() | withheld | {"limits": [f"No effect can be measured, as {reason}."]}
    )


@progress_bar("Writing the report")
def _written(question: Question, logs: _Logs, fitted: Fitted, found: dict[str, Any]) -> Run:
    def worded(messages: Any) -> list[str]:
        return [suited(each, options_of(gaps)) for each in messages]

    details: dict[str, Any] = dict.fromkeys(_KEYS)
    details |= {"effects": [], "findings": [], "limits": []} | fitted.details | found
    details |= {f"{verdict}_share": share for verdict, share in details["verdicts"].items()}
    details |= {"actions": tallies(logs.overlap.nuisances.decisions, Names(logs.rows)), "level": question.level}
    if refused := details.get("refused"):
        details["refused"] = dict(zip(refused, worded(refused.values()), strict=True))
    fitted = replace(fitted, details=plain_json(details), warnings=worded(question.warnings + fitted.warnings))
    for message in fitted.warnings:
        warn(message)
    logs.job.options = {name: each for name, each in question.identity.items() if name not in question.hashes}
    logs.job.options |= {"irresolution": fitted.policy.irresolution}
    return logs.job.finish(fitted, {PAGE: page(fitted, logs.job.data, logs.rows, question.units)})
