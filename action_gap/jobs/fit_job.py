"""One fit in its workspace: running the learner or its members, and writing the run."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from action_gap.backends import current_backend
from action_gap.ensemble.plan import Plan
from action_gap.ensemble.running import runner_for
from action_gap.errors import DivergenceError, with_flags
from action_gap.evaluation.curve import CurveMeter
from action_gap.files import RUN, NameClash, Output
from action_gap.files.paths import shortest
from action_gap.jobs.learning import record_of_fit, run_learner, run_members
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.runs import sources
from action_gap.runs.folder import CURVE_COLUMNS, FINAL, Run
from action_gap.runs.storage import on_device
from action_gap.runs.workspace import Workspace
from action_gap.runs.writing import claim_folder, write_run
from action_gap.training.audience import Audience
from action_gap.training.callbacks import Callback
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared
from action_gap.training.supporting import apply_support, with_support


class FitJob:
    def __init__(self, algo: str, config: FitConfig, data: Prepared, space: Workspace, started: float) -> None:
        data = with_support(data, config)
        self.algo, self.config, self.data, self.out, self.started = algo, config, data, space.output, started
        self._space = space
        self.monitor = Monitor(data, None if config.members else space)
        self.options = config.to_json()

    def watch(self, callbacks: list[Callback], meter: CurveMeter | None, every: int | None) -> None:
        if callbacks or meter:
            record = partial(record_of_fit, self.algo, self.config, self.data)
            self.monitor.audience = Audience(record, callbacks, meter, every)
        if meter:
            self.options |= {"eval_every": every, **meter.settings}

    def run(self, device: str, workers: int | None) -> Run:
        if self.config.members:
            plan = Plan(self.algo, self.config, self.data, device)
            with runner_for(plan, workers, self._space) as runner:
                return self._show_and_finish(run_members(plan, runner, self.monitor))
        with on_device(device, LEARNERS[self.algo].neural):
            try:
                fitted = run_learner(self.algo, self.config, self.data, self.monitor)
            except DivergenceError as error:
                raise DivergenceError(f"{with_flags(error)}{self._keep_last_good()}") from error
            except Exception as error:
                if self.monitor.audience and self._space.has_state:
                    error.add_note(f"The fit of {self.out} is not lost. Go on with it by passing resume=True.")
                raise
            return self._show_and_finish(fitted)

    def _show_and_finish(self, fitted: Fitted) -> Run:
        try:
            if self.monitor.audience:
                self.monitor.show_result(fitted, fitted.learner != self.algo)
        except BaseException as error:
            error.add_note(f"The fit is not lost: it is in {self.finish(fitted)}.")
            self._space.discard()
            raise
        return self.finish(fitted)

    def finish(self, fitted: Fitted, pages: Mapping[str, str] | None = None) -> Run:
        try:
            return self._write(fitted, self.out, pages=pages)
        except NameClash as error:  # a policy's files are known only now, and the fit may have taken hours
            run = self._write(fitted, self._beside("new"), pages=pages)
            raise NameClash(f"{with_flags(error)} The fit is not lost: it is in {run}.") from error

    def _beside(self, suffix: str) -> Output:
        return Output(shortest(claim_folder(f"{self.out.path.name}-{suffix}", self.out.path.parent)), RUN)

    def _keep_last_good(self) -> str:
        """Write the weights from before a divergence beside the run's folder, never over it, and say where."""
        if not (good := self.monitor.last_good()):
            return ""
        fitted, step = apply_support(good[0], self.data), good[1]
        fitted = replace(fitted, warnings=[f"This fit diverged. These are its last good weights, from step {step:,}."])
        run = self._write(fitted, self._beside("last-good"), finished=False)
        return f" The last good weights, from step {step:,}, are in {run}."

    def _write(
        self, fitted: Fitted, folder: Output, finished: bool = True, pages: Mapping[str, str] | None = None
    ) -> Run:
        from action_gap.plots.learning import learning_curves
        from action_gap.plots.losses import loss_curves

        progress, source, held_out = self.monitor.progress, self.data.source, self.data.held_out
        title = folder.path.resolve().name
        reference, datasets = held_out.reference(folder) if held_out else None, {}
        if held_out and reference and not held_out.path:
            datasets[sources.HELD_OUT_FILE] = stored = held_out.for_scoring()
            origin = source.reference(folder) if source.path and held_out.ranks is not None else None
            reference |= {"stored_hash": stored.fingerprint(), "origin": origin}
        record = replace(
            record_of_fit(self.algo, self.config, self.data, fitted, folder),
            options=self.options,
            held_out=reference,
            finished=finished,
        )
        summary = {
            "algo": self.algo,
            "learner": record.learner,
            "irresolution": fitted.policy.irresolution,
            "gamma": self.config.gamma,
            "device": self.monitor.device or "/CPU:0",
            "backend": current_backend() if fitted.policy.neural else None,
            "steps": progress.steps,
            "seconds": time.perf_counter() - self.started,
            "steps_per_second": progress.steps / progress.update_seconds if progress.steps else None,
            "streamed": self.data.feed is not None,
            "warnings": fitted.warnings,
        }
        if self.monitor.audience:
            summary["stopped_at"] = fitted.details.get("stopped_at")
        if progress.rows and progress.rows[-1]["phase"] == FINAL:
            summary |= {name: progress.rows[-1].get(name) for name in CURVE_COLUMNS}
        summary |= {name: value for name, value in fitted.details.items() if name not in (*summary, "run")}
        figures: dict[str, Any] = {}
        if any("loss" in row for row in progress.rows):
            figures["loss"] = loss_curves(progress.rows, title)
        if any("attempt" in row for row in progress.rows):
            figures["learning"] = learning_curves([(title, progress.rows)], title)
        return write_run(
            folder,
            fitted.policy,
            record,
            summary,
            metrics=progress.rows,
            figures=figures,
            datasets=datasets,
            pages=pages,
        )
