"""`generate_dataset`: episodes written as they are played, to one file or, by workers, to shards."""

import math
import re
import uuid
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from action_gap import common_options as common
from action_gap.data.dataset import Dataset, joined_info, summarised, write_parts
from action_gap.envs.collector import EVAL_STREAM, TRAIN_STREAM
from action_gap.envs.generation import BEHAVIOUR, EPISODES, RECIPE, Generator
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import DataError, UsageError
from action_gap.files import DATASET, Output, PathLike, refuse_overlapping
from action_gap.files.kinds import stored_attributes
from action_gap.keywords import with_options
from action_gap.options import anything, option, whole
from action_gap.policy import Policy
from action_gap.progress import progress_bar
from action_gap.workers import WORKERS, executor, with_threads

# Enough shards to share out, as long as each has a useful number of episodes.
_SHARDS, _FEWEST_EPISODES, _MOST_EPISODES = 32, 32, 16_384


@with_options(RECIPE)
def generate_dataset(
    env: Environment | Task,
    *,
    out: PathLike = option("datasets", anything("DIR"), "The folder to write in."),
    name: str | None = option(None, anything("NAME"), "The start of the files' names. [default: the environment's]"),
    episodes: int = EPISODES,
    eval_episodes: int = option(120, whole(0), "Held-out episodes. With 0, no such file is written."),
    behaviour: Any = BEHAVIOUR,
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    workers: int | None = option(
        None, WORKERS, "Processes to play in. With several, each dataset is a folder of shards with the same rows."
    ),
    scheduler: str | None = common.SCHEDULER,
    force: bool = common.FORCE,
    **options: Any,
) -> dict[Path, Dataset]:
    """Write `NAME_train.parquet` and `NAME_eval.parquet` from independent seeds, and return each by its path.

    Args:
        env: A short name such as "pendulum", which selects the reference recipe; any Gymnasium id; a function that
            makes an environment; or "module:function".
    """
    generator = Generator(env, env_kwargs, behaviour, options)
    if name is None:
        called = env if isinstance(env, str) else generator.task.name.rpartition(":")[2].rpartition(".")[2].strip("<>")
        name = re.sub(r"[^\w.-]+", "_", called)
    if not name or Path(name).name != name:
        raise UsageError(f"--name must be a plain file name, not {name!r}. Choose the folder with --out.")
    wanted = {Path(out, f"{name}_train.parquet"): (episodes, TRAIN_STREAM)}
    if eval_episodes:
        wanted[Path(out, f"{name}_eval.parquet")] = (eval_episodes, EVAL_STREAM)
    outputs = {path: Output(path, DATASET, force=force, inputs=[behaviour]) for path in wanted}
    refuse_overlapping(list(outputs.values()))
    for output in outputs.values():  # --force was given for a folder and a name, and not for this very file
        if output.path.is_file() and (found := stored_attributes(output.path)) is not None and "actiongap" not in found:
            raise DataError(f"{output} is not an actiongap dataset, so even --force will not replace it. Move it away.")
    sharded, infos = scheduler is not None or workers not in (None, 1), {}
    if sharded and isinstance(behaviour, Policy):
        raise UsageError("A policy cannot be sent to workers. Pass its Run as the behaviour.")
    if sharded:
        generator.task.refuse_unsendable()
    with ExitStack() as stack:  # neither dataset is replaced until both are written
        drafts = {path: stack.enter_context(output.draft()) for path, output in outputs.items()}
        has_network = generator.policy is not None and generator.policy.neural
        pool = stack.enter_context(executor(workers, scheduler, share_gpus=has_network)) if sharded else None
        for path, (count, stream) in wanted.items():
            if pool:
                infos[path] = _write_shards(pool, generator, count, stream, drafts[path])
            else:
                infos[path] = write_parts(generator.parts(generator.choose(count, stream), stream, 0), drafts[path])
    return {outputs[path].shown: summarised(outputs[path].shown, info) for path, info in infos.items()}


def _write_shards(pool: Executor, generator: Generator, episodes: int, stream: int, folder: Path) -> dict[str, Any]:
    def each(function: Any, jobs: Any) -> Any:
        return pool.map(partial(with_threads, 1, function), jobs)

    chosen = generator.choose(episodes, stream, each)
    size = min(max(math.ceil(episodes / _SHARDS), _FEWEST_EPISODES), _MOST_EPISODES)
    shards = [(first, chosen[first : first + size]) for first in range(0, episodes, size)]
    folder.mkdir()
    infos = []
    with progress_bar(f"Playing {generator.task.id}", episodes) as advance:
        for info in each(partial(_write_shard, generator, stream, folder), shards):
            infos.append(info)
            advance(info["episodes"])
    for leftover in folder.glob(".*"):  # of a worker that was killed
        leftover.unlink()
    return joined_info(infos)


def _write_shard(generator: Generator, stream: int, folder: Path, shard: tuple[int, Any]) -> dict[str, Any]:
    if not folder.is_dir():
        raise DataError(f"A worker cannot see {folder.parents[2]}. Put --out in a folder that all machines share.")
    first, chosen = shard
    draft = folder / f".{uuid.uuid4().hex}"
    info = write_parts(generator.parts(chosen, stream, first), draft)
    draft.replace(folder / f"part-{first:010}.parquet")
    return info
