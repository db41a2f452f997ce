"""`fit`: from a dataset to a run folder."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.errors import DivergenceError, warn
from action_gap.files import RUN, Output, PathLike
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.options import POSITIVE
from action_gap.plots.losses import loss_curves
from action_gap.runs import sources
from action_gap.runs.folder import Record, Run
from action_gap.runs.storage import on_device
from action_gap.runs.workspace import CHECKPOINT_SECONDS, Workspace, refuse_early, workspace
from action_gap.runs.writing import claim_folder, write_run
from action_gap.training.choices import chosen, with_preset
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.training.supporting import apply_support, with_support
from action_gap.training.trainer import Trainer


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
    **options: Any,
) -> Run:
    """Fit a policy, and write it to `out` or to a new folder under `runs/`.

    `dataset` defaults to the only `datasets/*_train.parquet`, and is streamed if it needs over `max_memory` GB.
    `options` are the learner's, as `actiongap fit --help` lists them, and they override a `preset`. With `resume`,
    the same call goes on from where it stopped.
    """
    started = time.perf_counter()
    refuse_early(out, resume, force, checkpoint_seconds, options, [*sources.with_sibling(dataset), eval_dataset])
    algo, options = with_preset(algo, preset, options)
    data = opened(sources.only_training_set() if dataset is None else dataset)
    algo, config = chosen(data, algo, options)
    prepared = prepare(data, algo, config, eval_dataset, holdout, POSITIVE.check("--max-memory", max_memory))
    hashes = {"dataset": prepared.source.hash, "held-out set": prepared.held_out and prepared.held_out.hash}
    identity = {"algo": algo, **config.to_json(), **hashes, "streaming": prepared.feed is not None}
    name = f"{prepared.source.name}-{algo}-k{config.irresolution}"
    read = [prepared.source.path, prepared.held_out and prepared.held_out.path]
    with workspace(out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds, inputs=read) as space:
        return space.finished or _Job(algo, config, prepared, space, started).run(device)


class _Job:
    def __init__(self, algo: str, config: FitConfig, data: Prepared, space: Workspace, started: float) -> None:
        if "min_support" not in space.identity:  # begun by a release that had no support
            config = replace(config, min_support=0.0)
        data = with_support(data, config)
        self.algo, self.config, self.data, self.out, self.started = algo, config, data, space.output, started
        self.monitor = Monitor(data, config, space)

    def run(self, device: str) -> Run:
        is_neural = LEARNERS[self.algo].neural
        with on_device(device, needs_tensorflow=is_neural):
            try:
                fitted = self._learn(is_neural)
            except DivergenceError as error:
                raise DivergenceError(f"{error}{self._keep_last_good()}") from error
            for message in fitted.warnings:
                warn(message)
            return self._write(fitted, self.out)

    def _learn(self, is_neural: bool) -> Fitted:
        with ExitStack() as stack:
            if is_neural:
                from action_gap.nn.runtime.variables import collecting

                stack.enter_context(collecting(self.monitor.variables))
            if self.data.feed:
                stack.enter_context(closing(self.data.feed))
            return Trainer(self.algo, self.config, self.data.traced["train"], self.data, self.monitor).run()

    def _keep_last_good(self) -> str:
        """Write the weights from before a divergence beside the run's folder, never over it, and say where."""
        if not (good := self.monitor.last_good()):
            return ""
        fitted, step = apply_support(good[0], self.data), good[1]
        fitted = replace(fitted, warnings=[f"This fit diverged. These are its last good weights, from step {step:,}."])
        folder = claim_folder(f"{self.out.path.name}-last-good", self.out.path.parent)
        run = self._write(fitted, Output(sources.shortest(folder), RUN), finished=False)
        return f" The last good weights, from step {step:,}, are in {run}."

    def _write(self, fitted: Fitted, folder: Output, finished: bool = True) -> Run:
        progress, source, held_out = self.monitor.progress, self.data.source, self.data.held_out
        title = f"{source.name}-{self.algo}-k{fitted.policy.irresolution}"
        record = Record(
            algo=self.algo,
            learner=fitted.learner or self.algo,
            gamma=self.config.gamma,
            options=self.config.to_json(),
            objective=fitted.objective,
            environment=source.memory.metadata.environment,
            env_kwargs=source.memory.metadata.env_kwargs,
            dataset=source.reference(folder),
            held_out=held_out.reference(folder) if held_out else None,
            details=fitted.details,
            warnings=fitted.warnings,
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
            **fitted.details,
            "warnings": fitted.warnings,
        }
        return write_run(
            folder,
            fitted.policy,
            record,
            summary,
            metrics=progress.rows,
            figures={"loss": loss_curves(progress.rows, title)} if progress.rows else {},
            datasets={sources.HELD_OUT_FILE: held_out.memory} if held_out and not held_out.path else {},
        )
