"""What `evaluate` measures for one run or policy, and on which rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.episodes import episode_starts, has_holes
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.stages import with_stage
from action_gap.ensemble.policy import FindingsPolicy
from action_gap.envs.generation import generate
from action_gap.envs.recorded import how_to_name, task_to_play
from action_gap.envs.returns import measure_returns
from action_gap.envs.tasks import Environment, Task, usual_gamma
from action_gap.errors import DataError, UsageError, warn, with_flags
from action_gap.evaluation import improvement, validating
from action_gap.evaluation import ope as off_policy
from action_gap.evaluation.comparison import refuse_mismatch
from action_gap.evaluation.gap_report import GapReport, gap_report
from action_gap.evaluation.logged_paths import in_windows
from action_gap.evaluation.near_best import NO_CRITIC
from action_gap.evaluation.references.choosing import Choice
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.references.oracles import Oracle
from action_gap.evaluation.result import Evaluation
from action_gap.evaluation.subject import Subject
from action_gap.inference.estimate import clustered_mean, plain_mean
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.metrics import l1_l2, mean_interval
from action_gap.options import USUAL_LEVEL, plain_json
from action_gap.policy import ContinuousValuePolicy, ValuePolicy
from action_gap.runs import sources
from action_gap.runs.alignment import held_windows, refuse_other_environment, window_starts, with_deepest_stacks
from action_gap.runs.record import Record
from action_gap.runs.sources import DatasetSource

_OWN_EPISODES = 20
_BESIDE_CHECKS = "check_results", "overlap"


@dataclass(frozen=True)
class Request:
    truth: Choice
    source: DatasetSource | None
    env: Environment | Task | None
    env_kwargs: dict[str, Any] | None
    episodes: int
    tolerance: float | None
    gamma: float | None
    seed: int
    needs_original: bool  # whether the dataset's own columns or episode ids are used


class Measurements:
    """`source` is the held-out data, and `memory` is that in the policy's terms.

    With none, the `described` rows may be those that it was fitted to. They show how wide its gaps are, and serve as
    states at which to compare with a truth, but their outcomes judge nothing.
    """

    def __init__(self, subject: Subject, request: Request) -> None:
        self.request, self.result = request, Evaluation()
        self.notes: list[str] = []
        self.residuals: dict[str, np.ndarray] = {}
        self._overlaps: dict[int, Overlap] = {}
        self.subject = subject = self._with_gamma(subject)
        self.record = subject.record
        subject.repeat_warnings()
        self.task = self._task()
        self.source = request.source or self._recorded_held_out()
        self.memory = self._aligned(self.source) if self.source else None
        self.described = self.source or self._training_rows()
        self.reference = self._reference()
        self.oracle = self.reference if isinstance(self.reference, Oracle) else None
        self.policy = subject.policy
        self._describe()
        self._measure_errors()
        self.gaps = self._measure_gaps()
        self._measure_returns()
        self.result.update(self.gaps.figures, notes=self.notes + self.gaps.notes)
        if self._is_training_data:
            self._add(
                {
                    "warnings": [
                        "This is the data that it was fitted to, so these are not held-out errors, checks or estimates."
                    ]
                }
            )

    def estimate_off_policy(self, steps: int | None) -> None:
        if self.memory is None:
            stored = {key: value for key in improvement.KEYS if (value := self.record.details.get(key)) is not None}
            self._add(self._cross_fitted("--ope", "the improvement", stored))
            return
        rows = in_windows(self.memory, self.subject.irresolution, self.record.gamma)
        overlap = self._overlap(rows) if rows.spec.discrete else None
        self._add(off_policy.estimate(self.subject, self.memory, overlap, self.request.seed, steps))

    def validate(self) -> None:
        if self.memory:
            self._add(validating.validate(self.subject, self.memory, self._overlap))
        elif isinstance(self.policy, FindingsPolicy):
            reason = "nothing is held out, and there are no members to cross-fit. Name new episodes with --dataset"
            self._add(validating.unchecked(reason))
        else:
            details = self.record.details
            stored = details.get("checks") and details["checks"] | {name: details.get(name) for name in _BESIDE_CHECKS}
            self._add(self._cross_fitted("--validate", "the checks", stored))
        if self._is_training_data and self.result["validated"]:
            self.result["validated"] = None

    def _overlap(self, rows: Memory) -> Overlap:
        """Of the held-out rows at some irresolution. This is where an evaluation's behaviour is estimated."""
        if rows.irresolution not in self._overlaps:
            logs = Nuisances.of(decisions_of(with_stage(rows), self.record.gamma), self.request.seed)
            self._overlaps[rows.irresolution] = Overlap(logs)
        return self._overlaps[rows.irresolution]

    def _cross_fitted(self, flag: str, what: str, found: dict[str, Any] | None) -> dict[str, Any]:
        """With nothing held out, only the fit itself could judge each row by models that never saw it."""
        if self.record.held_out or not found:
            raise DataError(f"{flag} needs logs, and {self.subject} has no held-out data. Name some with --dataset.")
        note = f"Nothing is held out, so {flag} repeats {what} that the fit found by cross-fitting on its own rows."
        return found | {"notes": [f"{note} Name new episodes with --dataset."]}

    def _add(self, found: dict[str, Any]) -> None:
        for message in found.get("warnings", ()):
            warn(f"{self.subject}: {message}")
        self.result.update(found, **{name: self.result[name] + found.get(name, []) for name in ("notes", "warnings")})

    @property
    def _described_rows(self) -> Memory | None:
        return self.described.memory if self.described else None

    @property
    def _is_training_data(self) -> bool:
        return bool(self.source and self.record.dataset and self.record.dataset["hash"] == self.source.hash)

    def _recorded_held_out(self) -> DatasetSource | None:
        if not (run := self.subject.run):
            return None
        # A run stores no step column, and without it the stage of a unit that joined late is unknown.
        needs_steps = bool(run.spec.stages and self.record.reading and self.record.reading.first_step is None)
        return sources.recorded_held_out(run.path, self.record.held_out, self.request.needs_original or needs_steps)

    def _training_rows(self) -> DatasetSource | None:
        """Only if nothing was held out, and episodes of its own cannot stand in."""
        run, needs_columns = self.subject.run, isinstance(self.request.truth.wanted, tuple)
        if not run or self.record.held_out or (self.task and not (needs_columns or run.spec.stages)):
            return None
        if source := sources.recorded_training(run.path, self.record.dataset):
            self.notes.append(f"Nothing is held out, so the states and logged returns here are those of {source.path}.")
        return source

    def draw(self) -> None:
        from action_gap.evaluation.figures import save_figures  # Matplotlib would slow down --help and Tab

        if (run := self.subject.run) is None:
            return
        folder = f"{self.described.name}-{self.described.hash[:6]}" if self.described else "rollouts"
        try:
            self.result["plots"] = save_figures(self.subject, run, folder, self.result, self.task, self.oracle)
        except DataError as error:  # a read-only run can still be evaluated
            warn(f"The plots were not saved. {with_flags(error)}")

    def _with_gamma(self, subject: Subject) -> Subject:
        if self.request.gamma is not None:
            return subject.with_gamma(self.request.gamma)
        if subject.states_gamma:
            return subject
        gamma, logs = self.request.truth.gamma, self.request.source.memory.metadata if self.request.source else None
        if gamma is None and self.request.env:
            gamma = usual_gamma(Task.named(self.request.env).name, self.request.env_kwargs or {})
        elif gamma is None:
            gamma = usual_gamma(logs.environment, logs.env_kwargs) if logs else subject.record.gamma
        self.notes.append(f"The policy records no gamma, so {gamma:g} is used. Pass gamma= for another.")
        return subject.with_gamma(gamma)

    @property
    def _origin(self) -> Record | Metadata:
        """What records the environment: the run or, for a policy that no dataset made, the logs."""
        is_silent = self.subject.run is None and not self.record.environment
        return self.request.source.memory.metadata if is_silent and self.request.source else self.record

    def _task(self) -> Task | None:
        task = task_to_play(self.request.env, self.request.env_kwargs, self._origin)
        if task is None and self.request.env_kwargs is not None:
            raise UsageError(f"{self.subject} has no environment, so --env-kwargs needs --env. {self._how_to_name()}")
        return task

    def _how_to_name(self) -> str:
        return self.subject.how_to_name() if self.subject.run else how_to_name(self._origin)

    def _aligned(self, source: DatasetSource) -> Memory:
        subject, record, metadata = self.subject, self.record, source.memory.metadata
        refuse_other_environment(metadata, record.environment)
        memory = subject.reads(source.memory)
        window_starts(memory, subject.irresolution)
        metadata.bootstrap_gamma(record.gamma)
        if metadata.environment and record.environment and metadata.env_kwargs != record.env_kwargs:
            warn(f"The dataset was logged with settings {metadata.env_kwargs}, and {subject} with {record.env_kwargs}.")
        return memory

    def _reference(self) -> Reference | None:
        choice = self.request.truth
        try:
            reference = choice.reference(self.subject, self.task, self._described_rows)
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
        if isinstance(self.policy, FindingsPolicy):
            self.notes.append(
                "This run's logs were small, so its values and best actions are only estimates. Its tested advice is "
                "that of its findings. To judge that, pass --cautious with --env or --ope."
            )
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
        logs = self._described_rows
        if logs and has_holes(logs._columns):
            self.notes.append("Rows are missing from some episodes, so the logged behaviour's return is unknown.")
        elif logs:
            returns, clusters = logs.episode_returns(), logs.clusters[episode_starts(logs._columns)]
            logged = clustered_mean(returns, clusters) if logs.metadata.cluster else plain_mean(returns)
            interval = list(logged.interval(USUAL_LEVEL) or (None, None))
            self.result |= {"behaviour_return": logged.value, "behaviour_interval": interval}
        if self.task is None:
            known = "at hand" if self._origin.environment else "known"
            self.notes.append(f"No environment is {known}, so the return is left out. {self._how_to_name()}")
            return
        episodes, seed = self.request.episodes, self.request.seed
        mean, *interval = mean_interval(measure_returns(self.policy, self.task, episodes, seed=seed))
        self.result |= {"episodes": episodes, "return_mean": mean, "return_interval": interval}
        self._normalize(self.task, mean, interval)
        if self.oracle:
            optimal = measure_returns(self.oracle.judge.policy, self.task, episodes, seed=seed)
            self.result["optimal_return"] = float(optimal.mean())

    def _normalize(self, played: Task, mean: float, interval: list[Any]) -> None:
        """By the reference returns of a dataset that was named, or else of the one that it was fitted to."""
        named, held_out = (source and source.memory.metadata for source in (self.request.source, self.source))
        origin = next((each for each in (named, self.record, held_out) if each and each.reference_returns), None)
        if not (origin and origin.reference_returns):
            return
        low, high = origin.reference_returns
        score, *ends = (None if each is None else 100 * (each - low) / (high - low) for each in (mean, *interval))
        self.result |= {"normalized_score": score, "normalized_interval": ends, "reference_returns": [low, high]}
        is_same = played.is_recorded_as(origin.environment) and plain_json(played.kwargs) == origin.env_kwargs
        if origin.environment and not is_same:
            self.notes.append("The score's reference returns are for another environment or other settings.")

    def _measure_gaps(self) -> GapReport:
        subject, request, memory = self.subject, self.request, self._described_rows
        has_values = subject.objective or isinstance(self.policy, ContinuousValuePolicy)
        if not (has_values or subject.spec.discrete):
            self.notes.append(f"There are no shortfalls: {NO_CRITIC}")
        if not (has_values or self.reference):
            return GapReport()
        if memory is None and self.task and subject.spec.discrete and not subject.spec.stages:
            self.notes.append(f"With no dataset, gaps are measured on {_OWN_EPISODES} of the policy's own episodes.")
            memory = generate(self.task, _OWN_EPISODES, behaviour=self.policy, seed=request.seed)
        if memory is None or not (decides := window_starts(memory, subject.irresolution)).any():
            if request.truth.is_named and not self.oracle:
                raise DataError(f"--truth needs logged rows to compare {subject} at. Name some with --dataset.")
            if not subject.spec.discrete:
                self.notes.append("There are no logged actions, so no shortfalls or regret. Name some with --dataset.")
            return GapReport()
        memory = with_deepest_stacks(memory, subject.spec, self.reference._reads if self.reference else None)
        rows = memory if decides.all() else memory.select(decides)
        is_required = request.truth.is_named and not self.oracle
        return gap_report(subject, rows, self.reference, is_required, request.tolerance)
