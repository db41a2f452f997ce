"""`learn`: from episodes to a policy, with no file. `fit` adds the files to it."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.data.memory import Memory
from action_gap.data.ranges import Ranges
from action_gap.ensemble.assembling import FittedEnsemble
from action_gap.ensemble.fitting import fit_members
from action_gap.ensemble.plan import Plan, refuse_members
from action_gap.ensemble.running import MemberRunner
from action_gap.errors import UsageError, warn
from action_gap.files import PathLike
from action_gap.keywords import with_options
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.runs.record import Record, attach
from action_gap.runs.storage import on_device
from action_gap.training.audience import Audience, Interrupted
from action_gap.training.callbacks import Callbacks, listed
from action_gap.training.choices import ALGO, CONFIGS, PRESET, learner_and_config, with_preset
from action_gap.training.monitor import Monitor
from action_gap.training.preparation import Prepared, prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.training.supporting import with_support
from action_gap.training.trainer import Trainer


@with_options(CONFIGS)
def learn(
    memory: Memory,
    *,
    algo: str | None = ALGO,
    preset: str | None = PRESET,
    eval_dataset: Memory | None = None,
    holdout: float | None = common.HOLDOUT,
    callbacks: Callbacks = None,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    **options: Any,
) -> Any:
    """Fit the `Policy` that `fit` would store, and return it. No file is read or written, but JAX's cache.

    It is a `ValuePolicy`, with `q_values`, if the learner fits action values, and a `MembersPolicy` if there are
    `members`, which are fitted in this process. `evaluate` takes it as it takes a run.
    An option that is None has the learner's default.

    Args:
        memory: The logged episodes.
        eval_dataset: Held-out episodes, on which the fit is checked. They never steer it.
        callbacks: Functions that are given a `Snapshot` at each traced step. One that returns True stops the fit, and
            gets that step's policy. If one raises, the error has that `snapshot`.
        options: Those of a learner that is not built in.
    """
    choose_backend(backend, device)
    if not isinstance(memory, Memory) or not isinstance(eval_dataset, Memory | None):
        raise UsageError("learn takes a Memory, as it touches no file. Use Memory.load(path), or fit.")
    callbacks = listed(callbacks)
    algo, config = learner_and_config(memory, *with_preset(algo, preset, options))
    data = with_support(prepare(memory, algo, config, eval_dataset, holdout, DEFAULT_GIGABYTES), config)
    audience = Audience(partial(record_of_fit, algo, config, data), callbacks) if callbacks else None
    monitor = Monitor(data, None, audience)
    if config.members:
        refuse_members(data, config)
        fitted = run_members(Plan(algo, config, data, device), MemberRunner(), monitor)
    else:
        with on_device(device, LEARNERS[algo].neural):
            fitted = run_learner(algo, config, data, monitor)
    if audience:
        monitor.show_result(fitted, fitted.learner != algo)
    attach(record_of_fit(algo, config, data, fitted), fitted.policy)
    return fitted.policy


def run_learner(algo: str, config: FitConfig, data: Prepared, monitor: Monitor) -> Fitted:
    """Call it with the device's scope open."""
    failure = None
    with ExitStack() as stack:
        if LEARNERS[algo].neural:
            from action_gap.nn.runtime.variables import collecting

            stack.enter_context(collecting(monitor.variables))
        if data.feed:
            stack.enter_context(closing(data.feed))
        try:
            fitted = Trainer.of(algo, config, data, monitor).run()
        except Interrupted as interruption:
            failure = interruption.error
    if failure:  # raised out here, so that its traceback is the onlooker's alone
        raise failure
    if not monitor.attempts:
        _warn_of_no_steps(monitor, f"--algo {algo}")
    for message in fitted.warnings:
        warn(message)
    return fitted


def run_members(plan: Plan, runner: MemberRunner, monitor: Monitor) -> Fitted:
    _warn_of_no_steps(monitor, "A fit with --members")
    member_fits = fit_members(plan, runner)
    member_fits.report_to(monitor)
    fitted = FittedEnsemble(plan, member_fits).fitted()
    for message in fitted.warnings:
        warn(message)
    return fitted


def _warn_of_no_steps(monitor: Monitor, fit: str) -> None:
    if monitor.audience:
        warn(f"{fit} has a policy only when it ends, so that alone is watched. One network, as of fqi, has a curve.")


def record_of_fit(algo: str, config: FitConfig, data: Prepared, fitted: Fitted, folder: PathLike = ".") -> Record:
    """Paths of datasets are relative to the run's `folder`."""
    found: dict[str, Any] = {"objective": fitted.objective, "details": fitted.details, "warnings": fitted.warnings}
    return replace(record_of_logs(algo, config, data, folder), learner=fitted.learner or algo, **found)


def record_of_logs(algo: str, config: FitConfig, data: Prepared, folder: PathLike = ".") -> Record:
    """What is known before the fit."""
    return Record(
        algo=algo,
        gamma=config.gamma,
        options=config.to_json(),
        environment=data.source.memory.metadata.environment,
        env_kwargs=data.source.memory.metadata.env_kwargs,
        foreign_env=data.source.memory.metadata.foreign_env,
        reference_returns=data.source.memory.metadata.reference_returns,
        dataset=data.source.reference(folder),
        reading=data.source.memory.metadata.reading,
        time_unit=data.source.memory.metadata.time_unit,
        ranges=Ranges.of(data.traced["train"], data.feed is not None, data.source.memory.allowed is not None),
    )
