"""`gaps`: choose a learner, fit its members, check them, and write the run with its report."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from action_gap.advice.holding import compare_holds
from action_gap.advice.page import PAGE, page
from action_gap.advice.practice import Practice
from action_gap.advice.unknowable import unknowable
from action_gap.backends import choose_backend
from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.ensemble.assembling import Assembly
from action_gap.ensemble.fitting import fit_members, suited_learners
from action_gap.ensemble.plan import Plan, refuse_members
from action_gap.ensemble.running import runner_for
from action_gap.errors import warn
from action_gap.evaluation import improvement
from action_gap.evaluation.horizon import Horizon
from action_gap.evaluation.logged_paths import in_windows
from action_gap.evaluation.policy_improvement import estimate_improvement
from action_gap.files import PathLike
from action_gap.jobs.fit_job import FitJob
from action_gap.offline.auto.config import AutoConfig
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.options import COUNT, LEVEL, POSITIVE, USUAL_LEVEL, plain_json, several
from action_gap.runs import sources
from action_gap.runs.alignment import aligned
from action_gap.runs.folder import Run
from action_gap.runs.workspace import CHECKPOINT_SECONDS, Workspace, refuse_early, workspace
from action_gap.training.choices import learner_and_config
from action_gap.training.preparation import Prepared, prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.training.supporting import overlap_of
from action_gap.wording import options_of, suited

HOLDS = several(COUNT, 16)
# Every result has all of these. What cannot be known stays None.
_KEYS = (
    *("decided_share", "undecided_share", "unsupported_share", "beaten_share", "loss", "loss_interval"),
    *improvement.KEYS,
    *("checks", "check_results", "drivers", "irresolutions"),
)
# It takes any discrete log, needs no held-out episodes and does not stream, so it serves to read the rows.
_ANY_LEARNER = "trees"


def gaps(
    dataset: PathLike | Memory | None = None,
    *,
    gamma: float | None = None,
    algo: str = "auto",
    members: int = 8,
    level: float = USUAL_LEVEL,
    irresolution: int | Sequence[int] | None = None,
    bins: int | None = None,
    eval_dataset: PathLike | Memory | None = None,
    holdout: float | None = None,
    max_memory: float = DEFAULT_GIGABYTES,
    device: str = "auto",
    backend: str | None = None,
    workers: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Find where the choice of action matters and how sure that is, and write a run with a report in HTML.

    Logs that can show no gap get a report that says why, and a run whose every verdict is "unsupported".

    Args:
        dataset: A path or a `Memory`. By default it is the only `datasets/*_train.parquet`.
        gamma: The discount for each environment step. By default it is the one that `fit` would use.
        algo: A value learner's name, or "auto" to choose one.
        members: How many times to fit it, each to half of the episodes.
        level: The confidence of intervals and verdicts.
        irresolution: For how many steps to hold each action. Of several, one is recommended and kept.
        bins: For continuous actions, how many levels to cut each dimension into.
        eval_dataset: Held-out episodes, as for `fit`. The improvement is estimated from them.
        holdout: The share of episodes to hold out instead. By default it is 0.1.
        max_memory: Gigabytes above which the dataset is refused.
        device: Where a neural learner runs: "auto", or a name that `list_devices` gives.
        backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
        workers: How many processes fit members side by side. By default, one for each core that memory allows.
        seed: The seed of the halves and the fits.
        out: The run folder. By default it is a new one under `runs/`.
        resume: Go on where the same call stopped, with the members that it had finished.
        force: Replace a run that is at `out`.

    Returns:
        What `gaps --json` prints. What cannot be known is None.
    """
    started, level = time.perf_counter(), LEVEL.check("--level", level)
    choose_backend(backend, device)
    refuse_early(out, resume, force, {}, [*sources.with_sibling(dataset), eval_dataset])
    data = opened(sources.only_training_set() if dataset is None else dataset)
    options = {"gamma": gamma, "members": members, "bins": bins, "seed": seed}
    algo, config = learner_and_config(data, algo, {name: each for name, each in options.items() if each is not None})
    wanted = [config.irresolution] if irresolution is None else irresolution
    holds = sorted(set(HOLDS.check("--irresolution", wanted if isinstance(wanted, Sequence) else [wanted])))
    if not bins:
        data.spec.discrete_actions("gaps")
    gigabytes = POSITIVE.check("--max-memory", max_memory)
    logs = prepare(data, _ANY_LEARNER, config, eval_dataset, holdout, gigabytes)
    nothing, configs = unknowable(logs.traced["train"], config.gamma), [replace(config, irresolution=k) for k in holds]
    rows = [] if nothing else [prepare(data, algo, each, eval_dataset, holdout, gigabytes) for each in configs]
    for each, prepared in zip(configs, rows, strict=False):
        refuse_members(prepared, each)
    asked = {"level": level, "irresolutions": holds}
    hashes = {"dataset": logs.source.hash, "held-out set": logs.held_out and logs.held_out.hash}
    settings = {name: value for name, value in config.to_json().items() if name != "irresolution"}
    with workspace(
        *(out, f"{logs.source.name}-gaps", {"algo": algo, **settings, **asked, **hashes}),
        resume=resume,
        force=force,
        seconds=CHECKPOINT_SECONDS,
        inputs=[logs.source.path, logs.held_out and logs.held_out.path],
    ) as space:
        if space.finished:
            return _result(space.finished)
        if nothing:
            return _result(_written(FitJob(algo, config, logs, space, started), nothing, {}, None, asked))
        jobs = [FitJob(algo, each, prepared, space, started) for each, prepared in zip(configs, rows, strict=True)]
        return _result(_advised(jobs, space, device, workers, asked))


def _advised(jobs: list[FitJob], space: Workspace, device: str, workers: int | None, asked: dict[str, Any]) -> Run:
    plans, fits = [Plan(job.algo, job.config, job.data, device) for job in jobs], {}
    # Values of different learners cannot be compared, so one is chosen, that can serve at every irresolution.
    learners = [name for name in suited_learners(plans[-1]) if all(name in suited_learners(plan) for plan in plans)]
    with runner_for(plans[0], workers, space) as runner:
        for plan in plans:
            if isinstance(plan.config, AutoConfig):
                plan.config = replace(plan.config, learners=tuple(learners or suited_learners(plans[-1])))
            refits = fit_members(plan, runner)
            fits[plan.config.irresolution], learners = Assembly(plan, refits), [refits.learner]
    compared = compare_holds(fits, asked["level"]) if len(fits) > 1 else None
    chosen = next(index for index in range(len(jobs)) if compared is None or compared[index]["recommended"])
    job, assembly = jobs[chosen], fits[jobs[chosen].config.irresolution]
    assembly.refits.report_to(job.monitor)
    fitted, practice = assembly.fitted(asked["level"]), Practice(assembly, asked["level"])
    horizon = Horizon.of(assembly.plan.decisions, job.config.gamma)
    found = practice.summary(horizon.high - horizon.low) | {"drivers": practice.drivers(), "irresolutions": compared}
    found |= horizon.described() | _improvement(fitted, job.data, job.config, asked["level"])
    first_choice = next(iter(fits.values())).refits.details
    return _written(job, replace(fitted, details=fitted.details | first_choice), found, practice, asked)


def _improvement(fitted: Fitted, data: Prepared, config: FitConfig, level: float) -> dict[str, Any]:
    if data.held_out is None:
        return dict.fromkeys(("improvement_withheld", "cautious_improvement_withheld"), "no episodes were held out")
    rows = aligned(data.held_out.memory, fitted.policy.spec, None, bool(config.bins))
    rows = in_windows(rows, config.irresolution, config.gamma)
    return estimate_improvement(fitted.policy, rows, config.gamma, overlap_of(rows, config), config.seed, level)


def _written(
    job: FitJob, fitted: Fitted, found: dict[str, Any], practice: Practice | None, asked: dict[str, Any]
) -> Run:
    nothing_known = {} if practice else {"decided_share": 0.0, "undecided_share": 0.0, "unsupported_share": 1.0}
    details = plain_json(dict.fromkeys(_KEYS) | nothing_known | fitted.details | found | {"level": asked["level"]})
    if refused := details.get("refused"):
        details["refused"] = {name: suited(reason, options_of(gaps)) for name, reason in refused.items()}
    fitted = replace(fitted, details=details, warnings=[suited(each, options_of(gaps)) for each in fitted.warnings])
    for message in fitted.warnings:
        warn(message)
    job.options |= {"irresolution": fitted.policy.irresolution, **asked}
    return job.finish(fitted, {PAGE: page(fitted, job.data, practice)})


def _result(run: Run) -> dict[str, Any]:
    summary = run.summary
    return summary | {"report": str(run.path / PAGE), "learner": summary["learner"] if summary["members"] else None}
