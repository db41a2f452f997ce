"""`train`: from an environment to a run folder."""

import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from action_gap import common_options as common
from action_gap.agents import AGENT, AGENTS, refuse_unsuitable
from action_gap.agents.configs import AgentConfig
from action_gap.backends import choose_backend, current_backend
from action_gap.data.saving import save_together
from action_gap.envs.returns import measure_returns
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import ActionGapError, UsageError, warn, with_flags
from action_gap.files import DATASET, Output, PathLike, refuse_overlapping
from action_gap.keywords import with_options
from action_gap.metrics import mean_interval
from action_gap.options import SWITCH, anything, option
from action_gap.plots.canvas import save_figure
from action_gap.plots.learning import learning_curves
from action_gap.progress import progress_bar
from action_gap.runs.checkpoints import TrainingFolder
from action_gap.runs.folder import Record, Run
from action_gap.runs.storage import on_device
from action_gap.runs.workspace import Workspace, refuse_early, workspace
from action_gap.training.callbacks import Callback, Callbacks, Snapshot, asks_to_stop, latest_metrics, listed
from action_gap.training.online_log import TrainingLog, require_tensorboard

_CONFIGS = {name: kind.config for name, kind in AGENTS.items()}
_ROWS, _CHECKPOINTS = 50, 10
_EVALUATION = ("eval_return", "eval_low", "eval_high")
_RESCUED_FILE = "recorded.parquet"


@with_options(_CONFIGS)
def train(
    agent: str,
    env: Environment | Task,
    *,
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    record: PathLike | None = option(None, anything("DATASET"), "A dataset to write every step that it takes to."),
    tensorboard: bool = option(False, SWITCH, "Also write the metrics to the run's `tensorboard` folder."),
    callbacks: Callbacks = None,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    out: PathLike | None = common.RUN_FOLDER,
    resume: bool = common.RESUME,
    checkpoint_seconds: float = common.CHECKPOINT_SECONDS,
    force: bool = common.FORCE,
    **options: Any,
) -> Run:
    """Train an agent in a Gymnasium environment, and write it to a run folder.

    If training stops early, the folder keeps the last good checkpoint. An option that is None has the agent's default.

    Your own networks and optimizers are trained themselves, and no copy is made. They must live on the run's device,
    and to resume you pass new ones that are made in the same way. A network is in training mode only in its own loss,
    so dropout or batch normalisation in the actor of `ppo` or `trpo` adds noise to the probability ratios.

    Evaluations have their own environments and seeds, so they leave the training unchanged. Each episode's seed is
    below 2**31, or has 64 bits for the built-in tasks and Gymnasium's own.

    Args:
        agent: "ddpg", "td3", "sac", "ppo", "trpo", "dpg", "svg" or "dqn".
        env: A short name such as "pendulum", any Gymnasium id, a function that makes one, or "module:function".
        callbacks: Functions that are given a `Snapshot` after each `eval_every` steps. One that returns True stops the
            training, and the run's summary has that step as `stopped_at`. If one raises, `resume` goes on from there.
    """
    started = time.perf_counter()
    choose_backend(backend, device)
    agent = AGENT.check("AGENT", agent)
    kind = AGENTS[agent]
    kind.config.refuse_unknown(list(options), agent)
    config = kind.config(**options)
    callbacks = listed(callbacks)
    refuse_early(out, resume, force, options)
    if tensorboard:
        require_tensorboard()
    task = Task.named(env, env_kwargs)
    refuse_unsuitable(agent, task.spec, task.id)
    config = kind.config(**kind.config.defaults_for(task.spec) | options)
    task.spec.stacked(frames := getattr(config, "frames", 1))  # which refuses to stack features
    identity = {"algo": agent, "env": task.id, "env_kwargs": task.kwargs, **config.to_json(), "record": bool(record)}
    identity["environment"] = task.fingerprint
    name = f"{task.name}-{agent}-k{config.irresolution}"
    with workspace(out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds) as space:
        if space.finished:
            return space.finished
        recording = None if record is None else _recording(record, space.output, force)
        stream = Stream(task, config.envs, config.irresolution, config.gamma, config.seed, record is not None, frames)
        with closing(stream), on_device(device) as device:
            return _Job(agent, config, stream, space, recording, tensorboard, started, device).run(callbacks)


def _recording(record: PathLike, run: Output, force: bool) -> Output:
    if Path(record).suffix.lower() != ".parquet" or Path(record).is_dir():
        raise UsageError(f"--record must name a .parquet file, not {record}.")
    output = Output(record, DATASET, force=force)
    refuse_overlapping([run, output])
    return output


class _Job:
    def __init__(
        self,
        agent: str,
        config: AgentConfig,
        stream: Stream,
        space: Workspace,
        record: Output | None,
        tensorboard: bool,
        started: float,
        device: str,
    ) -> None:
        from action_gap.agents.variables import AgentVariables

        self.agent, self.config, self.stream, self.space, self.record = agent, config, stream, space, record
        self.variables = AgentVariables(config, device)
        with self.variables.collecting():
            self.loop = AGENTS[agent].start(config, stream, space.saved and space.saved["loop"])
        self.folder = TrainingFolder(space.output, space.saved["folder"] if space.saved else None)
        self.log = TrainingLog(stream, started, self.folder.path / "tensorboard" if tensorboard else None)
        self.saved: dict[str, Any] | None = None  # the latest checkpoint's row

    def run(self, callbacks: list[Callback]) -> Run:
        try:
            if self.space.saved:
                self._restore(self.space.saved)
            else:
                self._save()
            with closing(self.log):
                self.learn(callbacks)
            run = self.finish()
        except BaseException as error:
            kept = self.keep_last_good()
            if kept and isinstance(error, ActionGapError):
                raise type(error)(f"{with_flags(error)} {kept}") from error
            if kept:
                warn(kept)
            raise
        if not self._was_stopped:  # the last call comes when the run is whole, so that an error in it costs nothing
            self.space.discard()
            asks_to_stop(callbacks, self._snapshot())
        return run

    @property
    def _was_stopped(self) -> bool:
        return self.stream.steps < self.config.steps

    def _snapshot(self) -> Snapshot:
        metrics = latest_metrics(self.log.rows)
        return Snapshot(self.stream.steps, self.config.steps, "training", metrics, self.loop.policy)

    def _asks_to_stop(self, callbacks: list[Callback]) -> bool:
        try:
            return asks_to_stop(callbacks, self._snapshot())
        except BaseException:
            self._save()
            raise

    def _save(self) -> None:
        parts: dict[str, Any] = {"loop": self.loop.state(), "stream": self.stream.state(), "log": self.log.state()}
        parts["backend"] = current_backend()
        self.space.save({"folder": self.folder.path.resolve().name, **self.variables.state(), **parts})

    def _restore(self, state: dict[str, Any]) -> None:
        self.variables.restore(state)
        self.loop.restore(state["loop"])
        self.log.restore(state["log"])
        if not self.stream.restore(state["stream"]):
            warn(
                "The environment did not repeat itself from the same seed and actions, so its open episodes start "
                "afresh. Training goes on, but will not equal an uninterrupted run."
            )

    def learn(self, callbacks: list[Callback]) -> None:
        stream, total = self.stream, self.config.steps
        row_every, save_every = max(total // _ROWS, 1), self.config.eval_every or max(total // _CHECKPOINTS, 1)
        with progress_bar(f"Training {self.agent}", total) as advance:
            if not self.log.rows:
                self._checkpoint()
            advance(stream.steps)
            while True:  # at least one round, even where the warm-up's last rollout reached the total
                before = stream.steps
                self.log.advance(self.loop)
                advance(stream.steps - before)
                if stream.steps >= total:
                    break
                if stream.steps // save_every > before // save_every:
                    self._checkpoint()
                    if callbacks and self._asks_to_stop(callbacks):
                        return
                elif stream.steps // row_every > before // row_every:
                    self.log.add_row(dict.fromkeys(_EVALUATION))
                    self.log.write_events()
                if self.space.is_due():
                    self._save()
            self._checkpoint()

    def finish(self) -> Run:
        if self.record is not None:
            save_together({self.record: self.stream.memory(self.agent)})
        self.folder.remove(_RESCUED_FILE)
        summary = self._summary() | {"record": None if self.record is None else str(self.record)}
        summary["stopped_at"] = self.stream.steps if self._was_stopped else None
        figures = {"learning": self._curves()}
        return self.folder.finish(self.loop.policy, self._record(True), summary, metrics=self.log.rows, figures=figures)

    def keep_last_good(self) -> str:
        """Add the curve and any recorded steps to the latest checkpoint, and say where it is."""
        if self.saved is None:
            self.folder.remove_if_empty()
            if not self.space.saved:
                self.space.discard()
            return ""
        kept = f"The last good checkpoint, from step {self.saved['step']:,}, is in {self.folder.path}."
        with suppress(ActionGapError):  # a second failure must not hide the first
            save_figure(self._curves(), Output.in_run(self.folder.path, "plots/learning.png"))
        if self.record is not None and self.stream.steps:
            with suppress(ActionGapError):
                save_together({Output.in_run(self.folder.path, _RESCUED_FILE): self.stream.memory(self.agent)})
                kept += f" The steps taken so far are in its {_RESCUED_FILE}."
        return kept

    def _checkpoint(self) -> None:
        config, evaluation = self.config, dict.fromkeys(_EVALUATION)
        if config.eval_episodes:  # in environments of its own, and with none of the agent's random numbers
            returns = measure_returns(self.loop.policy, self.stream.task, config.eval_episodes, seed=config.seed)
            evaluation = dict(zip(_EVALUATION, mean_interval(returns), strict=True))
        self.log.add_row(evaluation)
        name = f"step-{self.stream.steps:0{len(str(config.steps))}}"
        self.folder.checkpoint(name, self.loop.policy, self._record(False), self._summary(), metrics=self.log.rows)
        self.saved = self.log.rows[-1]
        self.log.write_events()  # only now, as the first checkpoint needs an empty folder

    def _curves(self) -> Any:
        return learning_curves([(self.agent, self.log.rows)], f"{self.agent} on {self.stream.task.id}")

    def _record(self, finished: bool) -> Record:
        steps, total = self.stream.steps, self.config.steps
        return Record(
            algo=self.agent,
            gamma=float(self.config.gamma),
            options=self.config.to_json(),
            objective=self.loop.objective,
            environment=self.stream.task.id,
            env_kwargs=self.stream.task.kwargs,
            env_fingerprint=self.stream.task.fingerprint,
            masked=self.stream.masked,
            details={"steps": steps} | ({"stopped_at": steps} if finished and steps < total else {}),
            warnings=[f"This is a checkpoint, from step {steps:,} of {total:,}."] * (steps < total and not finished),
            finished=finished,
        )

    def _summary(self) -> dict[str, Any]:
        row = self.log.rows[-1]
        return {
            "algo": self.agent,
            "environment": self.stream.task.id,
            "irresolution": self.config.irresolution,
            "gamma": float(self.config.gamma),
            "device": self.loop.device,
            "backend": current_backend(),
            "steps": row["step"],
            "episodes": row["episodes"],
            "seconds": row["seconds"],
            "steps_per_second": self.log.steps_per_second,
            "eval_episodes": self.config.eval_episodes,
            "eval_return": row["eval_return"],
        }
