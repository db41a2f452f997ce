"""`fit`: from a dataset to a run folder."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from action_gap.backends import choose_backend
from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.ensemble.plan import refuse_members
from action_gap.errors import UsageError
from action_gap.files import PathLike
from action_gap.jobs.fit_job import FitJob
from action_gap.jobs.learning import CONFIGS
from action_gap.keywords import documenting, given_options
from action_gap.options import POSITIVE
from action_gap.runs import sources
from action_gap.runs.folder import Run
from action_gap.runs.workspace import CHECKPOINT_SECONDS, refuse_early, workspace
from action_gap.training.choices import learner_and_config, with_preset
from action_gap.training.preparation import prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES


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
    backend: str | None = None,
    workers: int | None = None,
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
    members: int | None = None,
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
        backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
        workers: How many processes fit `members` side by side. By default, one for each core that memory allows.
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
    choose_backend(backend, device)
    refuse_early(out, resume, force, checkpoint_seconds, options, [*sources.with_sibling(dataset), eval_dataset])
    algo, with_recipe = with_preset(algo, preset, options)
    data = opened(sources.only_training_set() if dataset is None else dataset)
    algo, config = learner_and_config(data, algo, with_recipe)
    prepared = prepare(data, algo, config, eval_dataset, holdout, POSITIVE.check("--max-memory", max_memory))
    if config.members:
        refuse_members(prepared, config)
    elif workers is not None:
        raise UsageError("--workers fits members side by side, so it needs --members.")
    hashes = {"dataset": prepared.source.hash, "held-out set": prepared.held_out and prepared.held_out.hash}
    identity = {"algo": algo, **config.to_json(), **hashes, "streaming": prepared.feed is not None}
    name = f"{prepared.source.name}-{algo}-k{config.irresolution}"
    read = [prepared.source.path, prepared.held_out and prepared.held_out.path]
    with workspace(
        out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds, inputs=read, given=options
    ) as space:
        return space.finished or FitJob(algo, config, prepared, space, started).run(device, workers)
