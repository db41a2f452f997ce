"""Optimal policies as runs, and the cache that spares solving them twice."""

import hashlib
import json
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from action_gap import __version__
from action_gap import common_options as common
from action_gap.data.binning import BINS, even_levels
from action_gap.envs.matching import check_fit
from action_gap.envs.oracles import DEFAULT_GRID, OracleProblem, grid_error, require_oracle
from action_gap.envs.tasks import Environment, Task, usual_gamma
from action_gap.errors import DataError, UsageError
from action_gap.files import RUN, Output, PathLike
from action_gap.files.paths import cache_folder
from action_gap.keywords import with_options
from action_gap.offline.objective import Objective
from action_gap.options import BELOW_ONE, FRACTION, NUMBERS, option, whole
from action_gap.progress import progress_bar
from action_gap.runs.folder import Record, Run
from action_gap.runs.storage import read_arrays
from action_gap.runs.writing import claim_folder, write_run
from action_gap.spec import DiscreteActions, Spec


@with_options()
def oracle(
    env: Environment,
    *,
    irresolution: int = option(1, whole(1, 1000), "Steps to hold each action."),
    gamma: float | None = option(None, FRACTION, "Discount per environment step. [default: the task's own, or 0.99]"),
    bins: int | None = option(None, BINS, "Pendulum's even levels of torque. [default: 2]"),
    torques: Sequence[float] | None = option(None, NUMBERS, "Pendulum's torques, in place of --bins."),
    grid: int = option(DEFAULT_GRID, whole(8, 2048), "For a continuous state, the cells along each side of the grid."),
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    out: PathLike | None = common.RUN_FOLDER,
    force: bool = common.FORCE,
) -> Run:
    """Solve an environment for its optimal action values, and write them to a run folder.

    FrozenLake, CliffWalking, Taxi, `inventory` and `icu-sepsis` are solved exactly, and `converse` and `lqr` in closed
    form. The pendulums and MountainCar get value iteration on a grid with bilinear interpolation, which is judged by a
    grid twice as fine. That may have 20 million pairs of a state and an action.

    `converse` takes only the gamma that it was built for, and only `icu-sepsis` among the noisy tasks takes gamma 1.
    `lqr` takes no `bins`. `inventory` and `icu-sepsis` take only irresolution 1, since a held action can become
    forbidden.

    Args:
        env: The short name or Gymnasium id of an environment that has an oracle, or a function that makes one of those
            and does not wrap or change it.
    """
    started = time.perf_counter()
    output = None if out is None else Output(out, RUN, force=force)
    task = require_oracle(Task.named(env, env_kwargs))
    discounts = FRACTION if task.known and task.known.always_ends else BELOW_ONE
    problem = OracleProblem(
        task,
        _spec(task, bins, torques),
        usual_gamma(task.id, task.kwargs) if gamma is None else float(discounts.check("--gamma", gamma)),
        irresolution,
        grid,
    )
    policy, was_cached = solved(problem)
    details = {"oracle_error": grid_error(policy)}
    record = Record(
        algo="oracle",
        gamma=problem.gamma,
        options={"grid": problem.grid},
        objective=Objective(operator="bellman", gamma=problem.gamma),
        environment=task.id,
        env_kwargs=task.kwargs,
        details=details,
    )
    summary = {
        "environment": task.id,
        "actions": problem.spec.actions.describe(),
        "irresolution": problem.irresolution,
        "gamma": problem.gamma,
        "device": "/CPU:0",
        "cached": was_cached,
        "seconds": time.perf_counter() - started,
        **details,
    }
    output = output or Output(claim_folder(f"{env if isinstance(env, str) else task.id}-oracle-k{irresolution}"), RUN)
    return write_run(output, policy, record, summary)


def solved(problem: OracleProblem) -> tuple[Any, bool]:
    """The optimal policy, and whether it came from the cache. A cache that cannot be used only costs time."""
    if reason := problem.refusal():
        raise DataError(reason)
    path = cache_folder() / f"oracle-{_key(problem)}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return problem.policy(read_arrays(path)), True
    with progress_bar(f"Solving {problem.task.id}", None):
        arrays: dict[str, Any] = problem.solve()
    with suppress(DataError), Output(path, force=True).draft() as draft:
        np.savez(draft, **arrays)
    return problem.policy(arrays), False


def _spec(task: Task, bins: int | None, torques: Sequence[float] | None) -> Spec:
    space = task.spec.actions
    if task.known and not task.spec.discrete:
        if bins is not None or torques is not None:
            raise UsageError(f"The oracle of {task.id} has continuous actions, so --bins and --torques do not apply.")
        return task.spec
    if isinstance(space, DiscreteActions):
        if bins is not None or torques is not None:
            raise UsageError(f"{task.id} has discrete actions, so --bins and --torques do not apply.")
        return task.spec
    if torques is None:
        return replace(task.spec, actions=even_levels(space, 2 if bins is None else bins))
    if bins is not None:
        raise UsageError("Give either --bins or --torques, not both.")
    levels = np.array(torques, np.float32)[:, None]
    if len(levels) < 2:
        raise UsageError("A gap needs at least two --torques.")
    spec = replace(task.spec, actions=DiscreteActions(tuple(levels)))
    check_fit(spec, task)
    return spec


def _key(problem: OracleProblem) -> str:
    actions = problem.spec.to_json()["actions"]
    identity = [problem.task.id, problem.task.kwargs, actions, problem.gamma, problem.irresolution, problem.grid]
    text = json.dumps([__version__, gymnasium.__version__, *identity], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
