"""`evaluate`: errors on held-out data, returns in the environment, and the gap report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from action_gap.data.episodes import has_holes
from action_gap.data.memory import Memory
from action_gap.envs.generation import generate
from action_gap.envs.returns import measure_returns
from action_gap.envs.tasks import Task
from action_gap.errors import DataError, UsageError, warn
from action_gap.evaluation import ope as off_policy
from action_gap.evaluation.figures import save_figures
from action_gap.evaluation.gap_report import GapReport, gap_report
from action_gap.evaluation.truth import NoTruth, Oracle, find_oracle
from action_gap.files import PathLike
from action_gap.metrics import l1_l2, mean_interval
from action_gap.options import COUNT, SEED
from action_gap.runs import sources
from action_gap.runs.alignment import aligned, held_windows, window_starts
from action_gap.runs.folder import Run, record_of, task_of
from action_gap.runs.results import check_table_path, repeat_warnings, write_table
from action_gap.runs.sources import DatasetSource

DEFAULT_EPISODES = 200
_OWN_EPISODES = 20
# Every result has all of these. What cannot be computed stays None.
KEYS = (
    *("run", "algo", "irresolution", "gamma", "device", "dataset", "environment"),
    *("target", "rows", "l1", "l2", "scale", "l1_scaled", "l2_scaled"),
    *("episodes", "return_mean", "return_interval", "behaviour_return", "behaviour_interval", "optimal_return"),
    *("operator", "gap_factor", "gap_states", "gap_median", "gap_quantiles", "kappa"),
    *("agreement", "regret", "gap_error", "gap_absolute_error", "true_gap_median", "oracle_error", "counterfactual"),
    *off_policy.KEYS,
    *("plots", "notes", "warnings"),
)


def evaluate(
    runs: PathLike | Sequence[PathLike] | None = None,
    *,
    dataset: PathLike | Memory | None = None,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = DEFAULT_EPISODES,
    oracle: PathLike | bool = True,
    ope: bool = False,
    ope_steps: int | None = None,
    residuals: PathLike | None = None,
    plots: bool = True,
    device: str = "auto",
    seed: int = 0,
    force: bool = False,
) -> list[dict[str, Any]]:
    """One result for each run; by default, for the newest under `runs/`.

    `dataset` and `env` replace those that the run recorded. `oracle` is a run to judge against, True to solve the
    matching one, or False for none. `ope` adds estimates of the policy's value from the logs alone. `residuals` names
    a .parquet or .csv file for each row's error.
    """
    if ope_steps is not None and not ope:
        raise UsageError("--ope-steps needs --ope.")
    if residuals is not None:
        check_table_path(residuals, force)
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    opened = [Run(path) for path in paths] if paths else [Run.newest()]
    request = _Request(
        None if dataset is None else DatasetSource.of(dataset),
        env,
        env_kwargs,
        COUNT.check("--episodes", episodes),
        oracle if isinstance(oracle, bool) else Run(oracle),
        device,
        SEED.check("--seed", seed),
    )
    results, tables = [], []
    for run in opened:
        judged = _Evaluation(run, request)
        if ope:
            judged.estimate_off_policy(ope_steps)
        if plots:
            judged.draw()
        results.append(judged.result)
        tables.append(judged.residuals)
    if residuals is not None:
        _write_residuals(opened, tables, residuals, force)
    return results


@dataclass(frozen=True)
class _Request:
    source: DatasetSource | None
    env: str | None
    env_kwargs: dict[str, Any] | None
    episodes: int
    oracle: Run | bool
    device: str
    seed: int


class _Evaluation:
    def __init__(self, run: Run, request: _Request) -> None:
        self.run, self.request, self.record = run, request, record_of(run)
        self.notes: list[str] = []
        self.result: dict[str, Any] = dict.fromkeys(KEYS)
        self.residuals: dict[str, np.ndarray] = {}
        repeat_warnings(run)
        self.task = self._task()
        self.source = request.source or sources.recorded_held_out(run.path, self.record.held_out)
        self.memory = self._aligned(self.source) if self.source else None
        self.oracle = self._oracle()
        self.policy = run.policy(request.device)
        self._describe()
        self._measure_errors()
        self._measure_returns()
        self.gaps = self._measure_gaps()
        self.result |= self.gaps.figures | {"notes": self.notes + self.gaps.notes}

    def estimate_off_policy(self, steps: int | None) -> None:
        if self.memory is None:
            raise DataError(f"--ope needs logs, and {self.run} records no held-out data. Name some with --dataset.")
        found = off_policy.estimate(self.run, self.policy, self.memory, self.request.device, self.request.seed, steps)
        self.result |= found | {name: self.result[name] + found[name] for name in ("notes", "warnings")}

    def draw(self) -> None:
        name = f"{self.source.name}-{self.source.hash[:6]}" if self.source else "rollouts"
        try:
            self.result["plots"] = save_figures(
                self.run, name, self.policy, self.residuals, self.gaps, self.task, self.oracle
            )
        except DataError as error:  # a read-only run can still be evaluated
            warn(f"The plots were not saved. {error}")

    def _task(self) -> Task | None:
        env, kwargs, recorded = self.request.env, self.request.env_kwargs, task_of(self.run)
        task = recorded if env is None else Task.named(env)
        if task is None:
            if kwargs is not None:
                raise UsageError(f"{self.run} records no environment, so --env-kwargs needs --env.")
            return None
        same_id = recorded is not None and recorded.id == task.id
        return Task(task.id, kwargs if kwargs is not None else self.record.env_kwargs if same_id else {})

    def _aligned(self, source: DatasetSource) -> Memory:
        record, metadata = self.record, source.memory.metadata
        memory = aligned(source.memory, self.run.spec, record.environment, bool(record.options.get("bins")))
        window_starts(memory, self.run.irresolution)
        metadata.bootstrap_gamma(record.gamma)
        if metadata.environment and record.environment and metadata.env_kwargs != record.env_kwargs:
            warn(
                f"The dataset was logged with settings {metadata.env_kwargs}, and {self.run} with {record.env_kwargs}."
            )
        if record.dataset and record.dataset["hash"] == source.hash:
            warn(f"This is the data that {self.run} was fitted to, so its errors are not held-out errors.")
        return memory

    def _oracle(self) -> Oracle | None:
        wanted = self.request.oracle
        if wanted is False:
            return None
        try:
            return find_oracle(self.run, self.task, None if wanted is True else wanted)
        except NoTruth as reason:
            if wanted is not True:
                raise
            self.notes.append(str(reason))
            return None

    def _describe(self) -> None:
        record, objective = self.record, self.record.objective
        self.result |= {
            "run": str(self.run),
            "algo": record.algo,
            "irresolution": self.run.irresolution,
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
        objective, irresolution = self.record.objective, self.run.irresolution
        if objective is None:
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
            optimal = measure_returns(self.oracle.policy, self.task, episodes, seed=seed)
            self.result["optimal_return"] = float(optimal.mean())

    def _measure_gaps(self) -> GapReport:
        objective, memory = self.record.objective, self.memory
        if not (objective or self.oracle):
            return GapReport()
        if memory is None and self.task:
            self.notes.append(f"With no dataset, gaps are measured on {_OWN_EPISODES} of the policy's own episodes.")
            memory = generate(
                self.task.id, _OWN_EPISODES, behaviour=self.policy, env_kwargs=self.task.kwargs, seed=self.request.seed
            ).conform(self.run.spec)
        if memory is None or not (decides := window_starts(memory, self.run.irresolution)).any():
            return GapReport()
        return gap_report(self.policy, objective, memory.observations[decides], self.memory, self.oracle)


def _write_residuals(runs: list[Run], tables: list[dict[str, np.ndarray]], path: PathLike, force: bool) -> None:
    import pandas as pd

    if lacking := [str(run) for run, table in zip(runs, tables, strict=True) if not table]:
        raise DataError(f"{lacking[0]} has no residuals: they need a value learner and a dataset (--dataset).")
    frame = pd.concat([pd.DataFrame({"run": number, **table}) for number, table in enumerate(tables)])
    frame.attrs = {"runs": [str(run) for run in runs]}
    write_table([frame], path, force)
