"""`fit`: from a dataset to a run folder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.errors import DivergenceError
from action_gap.files import RUN, NameClash, Output, PathLike
from action_gap.keywords import documenting, given_options
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.options import POSITIVE
from action_gap.plots.losses import loss_curves
from action_gap.runs import sources
from action_gap.runs.folder import Run
from action_gap.runs.storage import on_device
from action_gap.runs.workspace import CHECKPOINT_SECONDS, Workspace, refuse_early, workspace
from action_gap.runs.writing import claim_folder, write_run
from action_gap.training.choices import learner_and_config, with_preset
from action_gap.training.learning import CONFIGS, record_of_fit, run_learner
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.training.supporting import apply_support, with_support

# How a run goes on if it was begun by a release that lacked one of these options.
_BEFORE_THE_OPTION: dict[str, Any] = {"min_support": 0.0, "guards": False, "noise": False, "reduce": False}


@documenting(CONFIGS)
def fit(
    dataset: PathLike | Memory | None = None,
    *,
    algo: str | None = None,
    preset: str | None = None,
    eval_dataset: PathLike | Memory | None = None,
    holdout: float | None = None,
    max_memory: float = DEFAULT_GIGABYTES,
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    force: bool = False,
    irresolution: int | Literal["auto"] | None = None,
    gamma: float | None = None,
    mixed: str | None = None,
    bins: int | None = None,
    min_support: float | None = None,
    guards: bool | None = None,
    seed: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    hidden: Sequence[int] | None = None,
    embedding: str | None = None,
    loss: str | None = None,
    schedule: str | None = None,
    beta2: float | None = None,
    init: str | None = None,
    trace_every: int | None = None,
    network: Callable[..., Any] | None = None,
    polyak: float | None = None,
    double: bool | None = None,
    operator: Callable[..., Any] | None = None,
    horizon: float | None = None,
    alpha: float | None = None,
    tau: float | None = None,
    l0: float | None = None,
    dt: float | None = None,
    candidates: Sequence[int] | None = None,
    support: int | None = None,
    distill: bool | None = None,
    noise: bool | None = None,
    reduce: bool | None = None,
    draws: int | None = None,
    learners: Sequence[str] | None = None,
    rounds: int | None = None,
    trees: int | None = None,
    leaves: int | None = None,
    leaf_rows: int | None = None,
    threshold: float | None = None,
    expectile: float | None = None,
    beta: float | None = None,
    max_weight: float | None = None,
    **own_options: object,
) -> Run:
    """Fit a policy to a dataset, and write it to a run folder. An option that is None has the learner's default.

    Args:
        dataset: A path or a `Memory`. By default it is the only `datasets/*_train.parquet`.
        algo: The learner's name. By default it is "fqi" for discrete actions, and "iql" for continuous ones.
        preset: "reference" for the published recipe. Options that are given override it.
        eval_dataset: Held-out episodes. By default they are `NAME_eval.parquet` beside `NAME_train.parquet`.
        holdout: The share of episodes to hold out instead. Without either, it is 0.1, or 0 with under five episodes.
        max_memory: Gigabytes above which a file is streamed instead of loaded.
        device: Where a neural learner runs: "auto", or a name that `list_devices` gives.
        out: The run folder. By default it is a new one under `runs/`.
        resume: Go on exactly where the same call stopped.
        checkpoint_seconds: The least time between the saves that `resume` goes on from.
        force: Replace a run that is at `out`.
        operator: For fqi: your own function from values, next values and transitions to targets.
        network: For the learners that take `embedding`: a Keras model to train a copy of in place of the `hidden`
            layers, or a function of the numbers of inputs and outputs that builds one.
        own_options: The options of a learner that is not built in.
    """
    options = given_options(locals(), CONFIGS) | own_options
    started = time.perf_counter()
    refuse_early(out, resume, force, checkpoint_seconds, options, [*sources.with_sibling(dataset), eval_dataset])
    algo, with_recipe = with_preset(algo, preset, options)
    data = opened(sources.only_training_set() if dataset is None else dataset)
    algo, config = learner_and_config(data, algo, with_recipe)
    prepared = prepare(data, algo, config, eval_dataset, holdout, POSITIVE.check("--max-memory", max_memory))
    hashes = {"dataset": prepared.source.hash, "held-out set": prepared.held_out and prepared.held_out.hash}
    identity = {"algo": algo, **config.to_json(), **hashes, "streaming": prepared.feed is not None}
    name = f"{prepared.source.name}-{algo}-k{config.irresolution}"
    read = [prepared.source.path, prepared.held_out and prepared.held_out.path]
    with workspace(
        out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds, inputs=read, given=options
    ) as space:
        return space.finished or _Job(algo, config, prepared, space, started).run(device)


class _Job:
    def __init__(self, algo: str, config: FitConfig, data: Prepared, space: Workspace, started: float) -> None:
        lacked = config.to_json().keys() - space.identity.keys()
        config = replace(config, **{name: value for name, value in _BEFORE_THE_OPTION.items() if name in lacked})
        data = with_support(data, config)
        self.algo, self.config, self.data, self.out, self.started = algo, config, data, space.output, started
        self.monitor = Monitor(data, space)
        # Options that the run began without stay out of its record, so that the same command still matches it.
        self.options = {name: value for name, value in config.to_json().items() if name in space.identity}

    def run(self, device: str) -> Run:
        with on_device(device, LEARNERS[self.algo].neural):
            try:
                fitted = run_learner(self.algo, self.config, self.data, self.monitor)
            except DivergenceError as error:
                raise DivergenceError(f"{error}{self._keep_last_good()}") from error
            try:
                return self._write(fitted, self.out)
            except NameClash as error:  # a policy's files are known only now, and the fit may have taken hours
                run = self._write(fitted, self._beside("new"))
                raise NameClash(f"{error} The fit is not lost: it is in {run}.") from error

    def _beside(self, suffix: str) -> Output:
        return Output(sources.shortest(claim_folder(f"{self.out.path.name}-{suffix}", self.out.path.parent)), RUN)

    def _keep_last_good(self) -> str:
        """Write the weights from before a divergence beside the run's folder, never over it, and say where."""
        if not (good := self.monitor.last_good()):
            return ""
        fitted, step = apply_support(good[0], self.data), good[1]
        fitted = replace(fitted, warnings=[f"This fit diverged. These are its last good weights, from step {step:,}."])
        run = self._write(fitted, self._beside("last-good"), finished=False)
        return f" The last good weights, from step {step:,}, are in {run}."

    def _write(self, fitted: Fitted, folder: Output, finished: bool = True) -> Run:
        progress, source, held_out = self.monitor.progress, self.data.source, self.data.held_out
        title = f"{source.name}-{self.algo}-k{fitted.policy.irresolution}"
        record = replace(
            record_of_fit(self.algo, self.config, self.data, fitted, folder),
            options=self.options,
            held_out=held_out.reference(folder) if held_out else None,
            finished=finished,
        )
        summary = {
            "algo": self.algo,
            "learner": record.learner,
            "irresolution": fitted.policy.irresolution,
            "gamma": self.config.gamma,
            "device": self.monitor.device or "/CPU:0",
            "steps": progress.steps,
            "seconds": time.perf_counter() - self.started,
            "steps_per_second": progress.steps / progress.update_seconds if progress.steps else None,
            "streamed": self.data.feed is not None,
            "warnings": fitted.warnings,
        }
        summary |= {name: value for name, value in fitted.details.items() if name not in (*summary, "run")}
        return write_run(
            folder,
            fitted.policy,
            record,
            summary,
            metrics=progress.rows,
            figures={"loss": loss_curves(progress.rows, title)} if progress.rows else {},
            datasets={sources.HELD_OUT_FILE: held_out.memory} if held_out and not held_out.path else {},
        )
