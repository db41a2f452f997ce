"""`evaluate`: errors on held-out data, returns in the environment, and the gap report."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.backends import choose_backend
from action_gap.data.episodes import has_holes
from action_gap.data.memory import Memory
from action_gap.ensemble import checking
from action_gap.envs.generation import generate
from action_gap.envs.returns import measure_returns
from action_gap.envs.tasks import Task, usual_gamma
from action_gap.errors import DataError, UsageError, warn, with_flags
from action_gap.evaluation import ope as off_policy
from action_gap.evaluation import validating
from action_gap.evaluation.comparison import refuse_mismatch
from action_gap.evaluation.figures import save_figures
from action_gap.evaluation.gap_report import GapReport, gap_report
from action_gap.evaluation.near_best import NO_CRITIC
from action_gap.evaluation.references.choosing import Choice, Truth
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.references.oracles import Oracle
from action_gap.evaluation.subject import Subject
from action_gap.files import Output, PathLike
from action_gap.metrics import l1_l2, mean_interval
from action_gap.options import COUNT, FRACTION, POSITIVE, SEED
from action_gap.policy import ContinuousValuePolicy, Policy, ValuePolicy
from action_gap.runs import sources
from action_gap.runs.alignment import held_windows, refuse_other_environment, window_starts
from action_gap.runs.folder import Run
from action_gap.runs.results import table_output, write_table
from action_gap.runs.sources import DatasetSource
from action_gap.wording import options_of, suited

DEFAULT_EPISODES = 200
_OWN_EPISODES = 20
_MESSAGES = "notes", "warnings"
# Every result has all of these. What cannot be computed stays None.
KEYS = (
    *("run", "algo", "learner", "irresolution", "gamma", "device", "dataset", "environment"),
    *("target", "rows", "l1", "l2", "scale", "l1_scaled", "l2_scaled"),
    *("episodes", "return_mean", "return_interval", "behaviour_return", "behaviour_interval", "optimal_return"),
    *("operator", "gap_factor", "gap_states", "gap_median", "gap_quantiles", "kappa"),
    *("shortfall_median", "shortfall_quantiles", "tolerance", "near_best_share", "near_best_width"),
    *("truth", "truth_states", "agreement", "regret", "relative_regret", "gap_error", "gap_absolute_error"),
    *("true_gap_median", "shortfall_error", "true_shortfall_median", "oracle_error", "rollout_error", "counterfactual"),
    *off_policy.KEYS,
    *checking.KEYS,
    *("plots", *_MESSAGES),
)


def evaluate(
    runs: PathLike | Policy | Iterable[PathLike | Policy] | None = None,
    *,
    dataset: PathLike | Memory | None = None,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = DEFAULT_EPISODES,
    oracle: PathLike | bool = True,
    truth: Truth | None = None,
    rollouts: int | None = None,
    rollout_states: int | None = None,
    tolerance: float | None = None,
    gamma: float | None = None,
    validate: bool = False,
    cautious: bool = False,
    ope: bool = False,
    ope_steps: int | None = None,
    residuals: PathLike | None = None,
    plots: bool = True,
    device: str = "auto",
    backend: str | None = None,
    seed: int = 0,
    force: bool = False,
) -> list[dict[str, Any]]:
    """Measure the errors, returns and action gaps of runs or policies.

    Args:
        runs: A run folder or a `Policy`, or several. By default, the newest run under `runs/`.
        dataset: Held-out data, in place of the set that the run recorded.
        env: The environment to play, in place of the recorded one.
        env_kwargs: Its arguments.
        episodes: How many episodes to play.
        oracle: An oracle's run to judge gaps by, True to solve the matching oracle, or False for none.
        truth: True action values to judge gaps by instead. It may be a `Reference` or the name of a registered one;
            a run or a `Policy`; the dataset's columns, as a list or as text such as "true_q_*"; "rollouts", for the
            policy's own values in the environment; or a function from observations [B, D] to values [B, A]. For
            continuous actions, the function takes observations and actions and returns values [B].
        rollouts: With `truth="rollouts"`, how many to average for each action at each state. By default 16, and more
            where a gap is unclear and they are cheap.
        rollout_states: With `truth="rollouts"`, how many states to judge at. By default 100.
        tolerance: For continuous actions, the loss of value within which an action is nearly best, in reward units.
            By default a tenth of the logged actions' median shortfall.
        gamma: The discount, for a `Policy` of your own class, which records none. By default it is that of `truth`, or
            else the one that `fit` would use.
        validate: Whether to check the gaps against the outcomes of the held-out episodes, with no simulator.
        cautious: For policies with members, whether to judge their `cautious` policies instead.
        ope: Whether to add estimates of the policy's value from the logs alone.
        ope_steps: Updates of fitted Q evaluation. By default they follow from gamma.
        residuals: A .parquet or .csv file for each row's error.
        plots: Whether to draw into each run's `plots/`. A `Policy` has no folder, so nothing is drawn for it.
        device: Where networks compute: "auto", "/CPU:0", "/GPU:0" or "/TPU:0".
        backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
        seed: The seed of the episodes, rollouts and resamples.
        force: Whether `residuals` may replace a file.

    Returns:
        A dict for each run or policy, as `eval --json` prints it. What cannot be computed is None.
    """
    choose_backend(backend, device)
    if ope_steps is not None and not ope:
        raise UsageError("--ope-steps needs --ope.")
    given = [runs] if isinstance(runs, str | os.PathLike | Policy) else runs
    if not isinstance(given, Iterable | None):
        raise UsageError(f"evaluate takes run folders or subclasses of action_gap.Policy, not {type(runs).__name__}.")
    subjects = [Subject.of(source, device) for source in given or [Run.newest()]]
    subjects = [subject.cautious(SEED.check("--seed", seed)) for subject in subjects] if cautious else subjects
    inputs = [dataset, oracle, truth, *(place for subject in subjects for place in _files_of(subject))]
    output = None if residuals is None else table_output(residuals, force, inputs)
    choice = Choice.of(truth, oracle, rollouts, rollout_states, SEED.check("--seed", seed), device)
    request = _Request(
        choice,
        None if dataset is None else DatasetSource.of(dataset),
        env,
        env_kwargs,
        COUNT.check("--episodes", episodes),
        None if tolerance is None else POSITIVE.check("--tolerance", tolerance),
        None if gamma is None else FRACTION.check("gamma", gamma),
        seed,
        output is not None or choice.reads_extras,
    )
    results, tables = [], []
    for subject in subjects:
        judged = _Evaluation(subject, request)
        if validate:
            judged.validate()
        if ope:
            judged.estimate_off_policy(ope_steps)
        if plots:
            judged.draw()
        said = {name: [suited(each, options_of(evaluate)) for each in judged.result[name]] for name in _MESSAGES}
        results.append(judged.result | said)
        tables.append(judged.residuals)
    if output:
        _write_residuals(subjects, tables, output)
    return results


@dataclass(frozen=True)
class _Request:
    truth: Choice
    source: DatasetSource | None
    env: str | None
    env_kwargs: dict[str, Any] | None
    episodes: int
    tolerance: float | None
    gamma: float | None
    seed: int
    needs_original: bool  # whether the dataset's own columns or episode ids are used


class _Evaluation:
    def __init__(self, subject: Subject, request: _Request) -> None:
        self.request = request
        self.notes: list[str] = []
        self.result: dict[str, Any] = dict.fromkeys(KEYS)
        self.residuals: dict[str, np.ndarray] = {}
        self.subject = subject = self._with_gamma(subject)
        self.record = subject.record
        subject.repeat_warnings()
        self.task = self._task()
        self.source = request.source
        if self.source is None and subject.run:
            self.source = sources.recorded_held_out(subject.run.path, self.record.held_out, request.needs_original)
        self.memory = self._aligned(self.source) if self.source else None
        self.reference = self._reference()
        self.oracle = self.reference if isinstance(self.reference, Oracle) else None
        self.policy = subject.policy
        self._describe()
        self._measure_errors()
        self.gaps = self._measure_gaps()
        self._measure_returns()
        self.result |= self.gaps.figures | {"notes": self.notes + self.gaps.notes}

    def estimate_off_policy(self, steps: int | None) -> None:
        if self.memory is None:
            raise DataError(f"--ope needs logs, and {self.subject} records no held-out data. Name some with --dataset.")
        self._add(off_policy.estimate(self.subject, self.memory, self.request.seed, steps))

    def validate(self) -> None:
        if self.memory is None:
            raise DataError(
                f"--validate needs logs, and {self.subject} has no held-out data. Name some with --dataset."
            )
        self._add(validating.validate(self.subject, self.memory))

    def _add(self, found: dict[str, Any]) -> None:
        for message in found["warnings"]:
            warn(f"{self.subject}: {message}")
        self.result |= found | {name: self.result[name] + found[name] for name in _MESSAGES}

    def draw(self) -> None:
        if (run := self.subject.run) is None:
            return
        folder = f"{self.source.name}-{self.source.hash[:6]}" if self.source else "rollouts"
        try:
            self.result["plots"] = save_figures(
                self.subject,
                run.path,
                folder,
                self.residuals,
                self.gaps,
                self.task,
                self.oracle,
                self.result["calibration_fifths"],
            )
        except DataError as error:  # a read-only run can still be evaluated
            warn(f"The plots were not saved. {with_flags(error)}")

    def _with_gamma(self, subject: Subject) -> Subject:
        if self.request.gamma is not None:
            return subject.with_gamma(self.request.gamma)
        if subject.states_gamma:
            return subject
        gamma, logs = self.request.truth.gamma, self.request.source.memory.metadata if self.request.source else None
        if gamma is None and self.request.env:
            gamma = usual_gamma(Task.named(self.request.env).id, self.request.env_kwargs or {})
        elif gamma is None:
            gamma = usual_gamma(logs.environment, logs.env_kwargs) if logs else subject.record.gamma
        self.notes.append(f"The policy records no gamma, so {gamma:g} is used. Pass gamma= for another.")
        return subject.with_gamma(gamma)

    def _task(self) -> Task | None:
        env, kwargs, recorded = self.request.env, self.request.env_kwargs, self.subject.task
        if recorded is None and self.subject.run is None and (source := self.request.source):
            recorded = Task.recorded(source.memory.metadata.environment, source.memory.metadata.env_kwargs)
        task = recorded if env is None else Task.named(env)
        if task is None:
            if kwargs is not None:
                raise UsageError(f"{self.subject} records no environment, so --env-kwargs needs --env.")
            return None
        return Task(
            task.id, kwargs if kwargs is not None else recorded.kwargs if recorded and recorded.id == task.id else {}
        )

    def _aligned(self, source: DatasetSource) -> Memory:
        subject, record, metadata = self.subject, self.record, source.memory.metadata
        refuse_other_environment(metadata, record.environment)
        memory = subject.reads(source.memory)
        window_starts(memory, subject.irresolution)
        metadata.bootstrap_gamma(record.gamma)
        if metadata.environment and record.environment and metadata.env_kwargs != record.env_kwargs:
            warn(f"The dataset was logged with settings {metadata.env_kwargs}, and {subject} with {record.env_kwargs}.")
        if record.dataset and record.dataset["hash"] == source.hash:
            warn(f"This is the data that {subject} was fitted to, so its errors are not held-out errors.")
        return memory

    def _reference(self) -> Reference | None:
        choice = self.request.truth
        try:
            reference = choice.reference(self.subject, self.task, self.source.memory if self.source else None)
        except NoTruth as reason:
            if choice.is_named:
                raise
            self.notes.append(with_flags(reason))
            return None
        if reference:
            refuse_mismatch(reference, self.subject)
        return reference

    def _describe(self) -> None:
        record, objective = self.record, self.subject.objective
        self.result |= {
            "run": self.subject.run and str(self.subject.run),
            "algo": record.algo,
            "learner": record.learner or record.algo,
            "irresolution": self.subject.irresolution,
            "gamma": record.gamma,
            "device": getattr(self.policy, "device", "/CPU:0"),
            "dataset": str(self.source.path) if self.source and self.source.path else None,
            "environment": self.task and self.task.id,
            "plots": [],
            "warnings": record.warnings,
        }
        if objective:
            self.result |= {"target": objective.target, "scale": objective.scale, "operator": objective.operator}
            if not objective.caveat:
                self.result["gap_factor"] = 1 / (1 - objective.alpha)

    def _measure_errors(self) -> None:
        objective, irresolution = self.subject.objective, self.subject.irresolution
        if objective is None or not isinstance(self.policy, ValuePolicy):
            return
        if self.memory is None:
            self.notes.append("There is no held-out data, so there is no L1 or L2. Name some with --dataset.")
            return
        windows = held_windows(self.memory, irresolution, objective.gamma, self.record.options.get("mixed", "error"))
        known = np.zeros(0, bool)
        if windows:
            predictions, targets = objective.predictions_and_targets(self.policy, windows)
            errors = predictions - targets
            known = ~np.isnan(errors)
            self.residuals = {"episode": windows.episode_ids, "step": windows.steps, "action": windows.actions}
            self.residuals |= {"prediction": predictions, "target": targets, "residual": errors}
        if known.any():
            (l1, l2), scale = l1_l2(errors[known]), objective.scale
            self.result |= {"l1": l1, "l2": l2, "l1_scaled": l1 * scale, "l2_scaled": l2 * scale**2}
        self.result["rows"], decisions = int(known.sum()), int(window_starts(self.memory, irresolution).sum())
        if known.sum() < decisions:
            self.notes.append(
                f"L1 and L2 cover {known.sum():,} of {decisions:,} rows. The rest lack an end state, change action "
                "within the window, or have no value."
            )

    def _measure_returns(self) -> None:
        if self.memory and has_holes(self.memory._columns):
            self.notes.append("Rows are missing from some episodes, so the logged behaviour's return is unknown.")
        elif self.memory:
            mean, *interval = mean_interval(self.memory.episode_returns())
            self.result |= {"behaviour_return": mean, "behaviour_interval": interval}
        if self.task is None:
            self.notes.append("No environment is known, so the return is left out. Name one with --env.")
            return
        episodes, seed = self.request.episodes, self.request.seed
        mean, *interval = mean_interval(measure_returns(self.policy, self.task, episodes, seed=seed))
        self.result |= {"episodes": episodes, "return_mean": mean, "return_interval": interval}
        if self.oracle:
            optimal = measure_returns(self.oracle.judge.policy, self.task, episodes, seed=seed)
            self.result["optimal_return"] = float(optimal.mean())

    def _measure_gaps(self) -> GapReport:
        subject, request, memory = self.subject, self.request, self.source.memory if self.source else None
        has_values = subject.objective or isinstance(self.policy, ContinuousValuePolicy)
        if not (has_values or subject.spec.discrete):
            self.notes.append(f"There are no shortfalls: {NO_CRITIC}")
        if not (has_values or self.reference):
            return GapReport()
        if memory is None and self.task and subject.spec.discrete:
            self.notes.append(f"With no dataset, gaps are measured on {_OWN_EPISODES} of the policy's own episodes.")
            memory = generate(
                self.task.id, _OWN_EPISODES, behaviour=self.policy, env_kwargs=self.task.kwargs, seed=request.seed
            )
        if memory is None or not (decides := window_starts(memory, subject.irresolution)).any():
            if request.truth.is_named and not self.oracle:
                raise DataError(f"--truth needs logged rows to compare {subject} at. Name some with --dataset.")
            if not subject.spec.discrete:
                self.notes.append("There are no logged actions, so no shortfalls or regret. Name some with --dataset.")
            return GapReport()
        rows = memory if decides.all() else memory.select(decides)
        is_required = request.truth.is_named and not self.oracle
        return gap_report(subject, rows, self.reference, is_required, request.tolerance)


def _files_of(subject: Subject) -> list[Path]:
    """Its run, and wherever its held-out data may be."""
    if subject.run is None:
        return []
    return [subject.run.path, *sources.held_out_places(subject.run.path, subject.record.held_out)]


def _write_residuals(subjects: list[Subject], tables: list[dict[str, np.ndarray]], output: Output) -> None:
    import pandas as pd

    if lacking := [subject for subject, table in zip(subjects, tables, strict=True) if not table]:
        raise DataError(f"{lacking[0]} has no residuals: they need a value learner and a dataset (--dataset).")
    frame = pd.concat([pd.DataFrame({"run": number, **table}) for number, table in enumerate(tables)])
    frame.attrs = {"runs": [str(subject) for subject in subjects]}
    write_table([frame], output)
