"""`sweep`: every cell of a study that is not yet done, and one table of them all."""

import json
from collections.abc import Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.envs.tasks import Task
from action_gap.errors import DataError, UsageError
from action_gap.files import Output, PathLike, exclusive
from action_gap.files.kinds import stored_attributes
from action_gap.files.paths import resolved, usable
from action_gap.gpus import refuse_unusable
from action_gap.keywords import with_options
from action_gap.options import COUNT, SWITCH, anything, option, several, whole
from action_gap.progress import progress_bar
from action_gap.runs.folder import RUNS, Run
from action_gap.runs.writing import folder_name
from action_gap.studies.cells import MEASURES, TIMINGS, WATCHED, Job, command_line, failure, run_cell
from action_gap.studies.datasets import Datasets, digest
from action_gap.studies.environments import NamedEnvironments
from action_gap.studies.study import DATASET_KEYS, Cell, Study, read_study
from action_gap.training.own_learners import source_of
from action_gap.wording import as_settings, options_of
from action_gap.workers import WORKERS, executor, with_threads, workers_for

if TYPE_CHECKING:
    import pandas as pd

RESULTS = "results.parquet"
FIRST_COLUMNS = ("cell", "label", "learner", "dataset", "env", "irresolution", "seed")
LAST_COLUMNS = ("status", *MEASURES, *TIMINGS, "backend", "warnings", "error", "run", "command")
_LOCK = ".lock"
_SAID = ("warnings", "error")


@with_options()
def sweep(
    study: PathLike,
    *,
    out: PathLike | None = option(None, anything("DIR"), "The folder to work in. [default: runs/FILE]"),
    workers: int | None = option(None, WORKERS, "Local processes. [default: one a listed GPU, else cores / threads]"),
    threads: int = option(1, COUNT, "Threads for each cell."),
    gpus: Sequence[int] = option(
        (),
        several(whole(0, 1023), 1024).or_word("all", ()),
        "GPUs to deal out to the workers, counted from 0 among the visible ones. [default: all]",
    ),
    scheduler: str | None = common.SCHEDULER,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    dry_run: bool = option(False, SWITCH, "Run and write nothing, and give each cell's status as it is."),
) -> "pd.DataFrame":
    """Run a study's missing or failed cells, and return a row for each cell. The table is also `results.parquet`.

    A study may have 100,000 cells. A cell is known by its settings, its data, the modules that it names and the release
    of actiongap, so changing one of those runs it afresh. Changing `[eval]` only evaluates it again. With equal threads
    and like CPUs, results are the same wherever they run.

    Args:
        study: A TOML file.
    """
    choose_backend(backend, device)
    if gpus and device != "auto":
        raise UsageError("Give either --gpus or --device, not both.")
    plan = _Plan(read_study(study), default_folder(study) if out is None else Path(out))
    if dry_run:
        return plan.table()
    if not scheduler:
        refuse_unusable(gpus)
    results, workers = plan.results_output(), workers if scheduler else workers_for(device, workers)
    with (
        executor(workers, scheduler, threads, gpus, len(plan.jobs), device) as pool,
        exclusive(plan.out / _LOCK, plan.shown),
    ):
        device = "/GPU:0" if gpus else device
        (plan.out / "cells").mkdir(exist_ok=True)
        plan.datasets.generate(pool, threads, device)
        try:
            plan.run(pool, threads, device)
        finally:
            table = plan.table()
            with results.draft() as draft:
                table.to_parquet(draft, index=False)
    return table


def default_folder(study: PathLike) -> Path:
    return RUNS / folder_name(Path(study).stem)


class _Plan:
    """A cell is named by a hash of its settings, its data and the release, so it never gets a stale result."""

    def __init__(self, study: Study, out: Path) -> None:
        self.study, self.out = study, resolved(out)
        self.shown = usable(out, self.out)
        self._envs = envs = NamedEnvironments(study.path.parent)
        self.datasets = Datasets(study, self.out, envs)
        # A run that serves as the truth is known by its config, which changes whenever it is fitted again.
        judging = {key: value.config if isinstance(value, Run) else value for key, value in study.evaluation.items()}
        self._judging = digest(judging | envs.version(judging, tried=False))[:6]
        self.jobs = [self._job(cell) for cell in study.cells]

    def results_output(self) -> Output:
        """A sweep adds to its folder, and replaces this table without --force. So both must be a study's."""
        is_study = (self.out / "cells").is_dir() or not any(self.out.glob("[!.]*"))
        if not is_study or ((lock := self.out / _LOCK).is_file() and lock.stat().st_size):
            raise DataError(f"{self.shown} holds other files than a study's. Choose another --out.")
        output = Output(self.shown / RESULTS, force=True, inputs=[self.study.path, *self.datasets.hashes])
        if output.path.exists() and "study" not in (stored_attributes(output.path) or {}):
            raise DataError(f"{output} is damaged, or is not a study's results. Move it away, or choose another --out.")
        return output

    def run(self, pool: Executor, threads: int, device: str) -> None:
        missing = {job.result: job for job in self.jobs if (job.outcome() or {}).get("status") != "done"}
        with progress_bar(f"Running {len(missing):,} cells", len(missing)) as advance:
            futures = {}
            for job in missing.values():
                future = pool.submit(with_threads, threads, run_cell, job, device)
                future.add_done_callback(lambda _: advance(1))
                futures[future] = job
            for future in as_completed(futures):
                job = futures[future]
                if (error := future.exception()) and (job.outcome() or {}).get("status") != "done":  # its worker died
                    job.record(failure(error))

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [self._row(cell, job) for cell, job in zip(self.study.cells, self.jobs, strict=True)]
        options = [key for key in dict.fromkeys(key for row in rows for key in row) if key not in FIRST_COLUMNS]
        options = [key for key in options if key not in LAST_COLUMNS]
        table = pd.DataFrame(rows, columns=[*FIRST_COLUMNS, *options, *LAST_COLUMNS])
        table = table.astype(dict.fromkeys([*MEASURES, *TIMINGS], float) | {"irresolution": "Int64"})
        for key in options:  # Parquet holds one type a column
            if table[key].dtype == object and len({type(value) for value in table[key].dropna()}) > 1:
                table[key] = table[key].map(str, na_action="ignore")
        study = self.study
        described = {"title": study.title, "file": study.path.name, "text": study.text, "options": options}
        table.attrs = {"study": described | {"versus": study.versus, "datasets": self.datasets.commands()}}
        return table

    def _row(self, cell: Cell, job: Job) -> dict[str, Any]:
        given = cell.settings | cell.written
        settings = {key: _plain(value) for key, value in given.items() if key not in ("algo", "agent")}
        if not isinstance(settings.get("irresolution", 0), int):  # auto: the outcome has the one chosen
            settings["chooses_irresolution"] = bool(settings.pop("irresolution"))
        names = {"cell": job.result.stem, "label": cell.label or cell.learner, "learner": cell.learner}
        outcome = job.outcome() or {"status": "missing"}
        outcome |= {key: as_settings(outcome[key], options_of(sweep)) for key in _SAID if outcome.get(key)}
        places = {"run": job.run.relative_to(self.out).as_posix(), "command": self._command(cell, job, outcome)}
        return {**names, "seed": 0, **settings, **places, **outcome}

    def _command(self, cell: Cell, job: Job, outcome: dict[str, Any]) -> str:
        settings = cell.settings | ({"backend": "jax"} if outcome.get("backend") == "jax" else {})
        if "agent" in settings:
            return command_line("train", settings.pop("agent"), settings.pop("env"), **settings)
        settings |= {key: self.datasets.in_commands(settings[key]) for key in DATASET_KEYS if key in settings}
        if "eval_every" in settings:
            settings |= {key: _named(job.evaluation[key]) for key in WATCHED if key in job.evaluation}
        return command_line("fit", settings.pop("dataset"), **settings)

    def _job(self, cell: Cell) -> Job:
        names = {key: cell.settings[key] for key in DATASET_KEYS if key in cell.settings}
        identity = cell.settings | {key: self.datasets.identity(name) for key, name in names.items()}
        identity |= self._envs.version(cell.settings) | source_of(cell.learner)
        if "dataset" in cell.settings and "eval_every" in cell.settings:
            identity["judging"] = self._judging
        name, folder = f"{folder_name(cell.learner)}-{digest(identity)}", self.out
        # Other settings of [eval] judge the same run again, and do not fit it again.
        result = folder / "cells" / f"{name}-{self._judging}.json"
        paths = {key: self.datasets.path(name) for key, name in names.items()}
        # A run never imports the name that it records, so its evaluation is given it again.
        origin = self.study.datasets.get(cell.settings.get("dataset", ""), cell.settings)
        evaluation = self.study.evaluation
        evaluation = evaluation | self._envs.found(evaluation if "env" in evaluation else origin)
        return Job(cell.settings | paths | self._envs.found(cell.settings), evaluation, folder / "runs" / name, result)


def _named(value: Any) -> Any:
    return value.path if isinstance(value, Run) else value.name if isinstance(value, Task) else value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True, default=str)
    return ",".join(map(str, value)) if isinstance(value, tuple) else value
