"""`fit`: from a dataset to a run folder."""

import time
from typing import Any

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.ensemble.plan import refuse_members
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import UsageError
from action_gap.evaluation import evaluating
from action_gap.evaluation.measuring import Request
from action_gap.evaluation.references.choosing import Choice, Truth
from action_gap.files import PathLike
from action_gap.jobs.fit_job import FitJob
from action_gap.jobs.measured_fits import meter_for
from action_gap.keywords import with_options
from action_gap.options import COUNT, POSITIVE, anything, option
from action_gap.runs import sources
from action_gap.runs.folder import Run
from action_gap.runs.workspace import refuse_early, workspace
from action_gap.training.callbacks import Callbacks, listed
from action_gap.training.choices import ALGO, CONFIGS, PRESET, learner_and_config, with_preset
from action_gap.training.preparation import prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES
from action_gap.wording import flag_name

_EPISODES = 10


@with_options(CONFIGS)
def fit(
    dataset: PathLike | Memory | None = None,
    *,
    algo: str | None = ALGO,
    preset: str | None = PRESET,
    eval_dataset: PathLike | Memory | None = common.EVAL_DATASET,
    holdout: float | None = common.HOLDOUT,
    max_memory: float = option(DEFAULT_GIGABYTES, POSITIVE, "Gigabytes above which a file is streamed, not loaded."),
    eval_every: int | None = option(
        None, COUNT, "Updates between points of the learning curve: the return, and the gaps' accuracy by any truth."
    ),
    eval_episodes: int | None = option(None, COUNT, f"Episodes to play for each point. [default: {_EPISODES}]"),
    env: Environment | Task | None = option(
        None,
        anything("ENV"),
        "The environment to play for the curve: an id, MODULE:FUNCTION or, in Python, a function. "
        "[default: the dataset's, if an id]",
    ),
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    oracle: PathLike | bool = evaluating.ORACLE,
    truth: Truth | None = evaluating.TRUTH,
    rollouts: int | None = evaluating.ROLLOUT_COUNT,
    rollout_states: int | None = evaluating.STATE_COUNT,
    callbacks: Callbacks = None,
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    workers: int | None = common.MEMBER_WORKERS,
    out: PathLike | None = common.RUN_FOLDER,
    resume: bool = common.RESUME,
    checkpoint_seconds: float = common.CHECKPOINT_SECONDS,
    force: bool = common.FORCE,
    **options: Any,
) -> Run:
    """Fit a policy to a dataset, and write it to a run folder. An option that is None has the learner's default.

    With `eval_every`, the policy is measured along the way as `evaluate` would measure it, with the fit's seed.
    `Run.curve` has the figures. They never steer the fit, whose weights are the same without them.

    A `network` gives float32, with one output for each action. `dau` needs one more, and `pfqi` a set for each step
    that it holds an action. A copy is trained, from its weights if it has any, and `seed` decides whatever it leaves
    unseeded. It is fitted to values times `model.scale`. A regularizer is added to the loss in those units, and left
    out of the loss that is reported. Keras's `floatx` and mixed precision are set aside during the call.

    The run's summary has the `kept_step` and `last_step` of the weights, and the share of `unsupported_pairs` of a
    state and an action. `penalised_for` says why a guard stepped in: "runaway" values, a "drift" of all values alike,
    "guesses" at untried actions, or "ties" that the logs cannot break. `auto` adds its `comparison`, those that
    `refused`, and the winning `learner`. The planner adds its `kept_features`.

    Args:
        dataset: A path or a `Memory`. By default it is the only `datasets/*_train.parquet`.
        callbacks: Functions that are given a `Snapshot` after each `eval_every` updates, or else at each traced step.
            One that returns True stops the fit with that step's policy, and the run's summary has the step as
            `stopped_at`. If one raises, `resume` goes on from there.
        options: Those of a learner that is not built in.
    """
    started = time.perf_counter()
    choose_backend(backend, device)
    callbacks = listed(callbacks)
    measured = {"eval_episodes": eval_episodes, "env": env, "env_kwargs": env_kwargs, "truth": truth}
    measured |= {"oracle": None if oracle is True else oracle, "rollouts": rollouts, "rollout_states": rollout_states}
    if not eval_every and (given := [name for name, value in measured.items() if value is not None]):
        raise UsageError(f"{flag_name(given[0])} is for the learning curve, so it needs --eval-every.")
    refuse_early(out, resume, force, options, [*sources.with_sibling(dataset), eval_dataset, oracle, truth])
    algo, with_recipe = with_preset(algo, preset, options)
    data = opened(sources.only_training_set() if dataset is None else dataset)
    algo, config = learner_and_config(data, algo, with_recipe)
    prepared = prepare(data, algo, config, eval_dataset, holdout, max_memory)
    if config.members:
        refuse_members(prepared, config)
    elif workers is not None:
        raise UsageError("--workers fits members side by side, so it needs --members.")
    meter = None
    if eval_every:
        choice = Choice.of(truth, oracle, rollouts, rollout_states, config.seed, device)
        request = Request(choice, None, env, env_kwargs, eval_episodes or _EPISODES, None, None, config.seed, False)
        meter = meter_for(algo, config, prepared, request)
    hashes = {"dataset": prepared.source.hash, "held-out set": prepared.held_out and prepared.held_out.hash}
    identity = {"algo": algo, **config.to_json(), **hashes, "streaming": prepared.feed is not None}
    identity |= {"eval_every": eval_every, **(meter.settings if meter else {})}
    name = f"{prepared.source.name}-{algo}-k{config.irresolution}"
    read = [prepared.source.path, prepared.held_out and prepared.held_out.path, oracle, truth]
    with workspace(out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds, inputs=read) as space:
        if space.finished:
            return space.finished
        job = FitJob(algo, config, prepared, space, started)
        job.watch(callbacks, meter, eval_every)
        return job.run(device, workers)
