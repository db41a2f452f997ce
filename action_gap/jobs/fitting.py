"""`fit`: from a dataset to a run folder."""

import time
from typing import Any

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.data.dataset import opened
from action_gap.data.memory import Memory
from action_gap.ensemble.plan import refuse_members
from action_gap.errors import UsageError
from action_gap.files import PathLike
from action_gap.jobs.fit_job import FitJob
from action_gap.keywords import with_options
from action_gap.options import POSITIVE, option
from action_gap.runs import sources
from action_gap.runs.folder import Run
from action_gap.runs.workspace import refuse_early, workspace
from action_gap.training.choices import ALGO, CONFIGS, PRESET, learner_and_config, with_preset
from action_gap.training.preparation import prepare
from action_gap.training.streaming import DEFAULT_GIGABYTES


@with_options(CONFIGS)
def fit(
    dataset: PathLike | Memory | None = None,
    *,
    algo: str | None = ALGO,
    preset: str | None = PRESET,
    eval_dataset: PathLike | Memory | None = common.EVAL_DATASET,
    holdout: float | None = common.HOLDOUT,
    max_memory: float = option(DEFAULT_GIGABYTES, POSITIVE, "Gigabytes above which a file is streamed, not loaded."),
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

    Args:
        dataset: A path or a `Memory`. By default it is the only `datasets/*_train.parquet`.
        options: Those of a learner that is not built in.
    """
    started = time.perf_counter()
    choose_backend(backend, device)
    refuse_early(out, resume, force, options, [*sources.with_sibling(dataset), eval_dataset])
    algo, with_recipe = with_preset(algo, preset, options)
    data = opened(sources.only_training_set() if dataset is None else dataset)
    algo, config = learner_and_config(data, algo, with_recipe)
    prepared = prepare(data, algo, config, eval_dataset, holdout, max_memory)
    if config.members:
        refuse_members(prepared, config)
    elif workers is not None:
        raise UsageError("--workers fits members side by side, so it needs --members.")
    hashes = {"dataset": prepared.source.hash, "held-out set": prepared.held_out and prepared.held_out.hash}
    identity = {"algo": algo, **config.to_json(), **hashes, "streaming": prepared.feed is not None}
    name = f"{prepared.source.name}-{algo}-k{config.irresolution}"
    read = [prepared.source.path, prepared.held_out and prepared.held_out.path]
    with workspace(out, name, identity, resume=resume, force=force, seconds=checkpoint_seconds, inputs=read) as space:
        return space.finished or FitJob(algo, config, prepared, space, started).run(device, workers)
