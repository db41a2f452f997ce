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
from action_gap.data.binning import even_levels
from action_gap.envs.matching import check_fit
from action_gap.envs.oracles import DEFAULT_GRID, OracleProblem, grid_error, refuse_without_oracle
from action_gap.envs.tasks import Task, usual_gamma
from action_gap.errors import DataError, UsageError
from action_gap.files import RUN, Output, PathLike
from action_gap.files.paths import cache_folder
from action_gap.offline.objective import Objective
from action_gap.options import BELOW_ONE, FRACTION, NUMBERS, whole
from action_gap.progress import progress_bar
from action_gap.runs.folder import Record, Run
from action_gap.runs.storage import read_arrays
from action_gap.runs.writing import claim_folder, write_run
from action_gap.spec import DiscreteActions, Spec

_GRID = whole(8, 2048)
_IRRESOLUTION = whole(1, 1000)


def oracle(
    env: str,
    *,
    irresolution: int = 1,
    gamma: float | None = None,
    bins: int | None = None,
    torques: Sequence[float] | None = None,
    grid: int = DEFAULT_GRID,
    env_kwargs: dict[str, Any] | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Run:
    """Solve an environment for its optimal action values, and write them to a run folder.

    Args:
        env: The short name or Gymnasium id of an environment that has an oracle.
        irresolution: The number of steps for which each action is held.
        gamma: The discount per environment step. By default it is 0.99, or a noisy task's own.
        bins: For Pendulum, the number of even levels of torque. By default there are two.
        torques: For Pendulum, the levels themselves, in place of `bins`.
        grid: For a continuous state, the number of cells along each side of the grid.
        env_kwargs: Arguments of the environment.
        out: The run folder. By default it is a new one under `runs/`.
        force: Replace a run that is at `out`.
    """
    started = time.perf_counter()
    output = None if out is None else Output(out, RUN, force=force)
    task = Task.named(env, env_kwargs)
    refuse_without_oracle(task)
    discounts = FRACTION if task.known and task.known.always_ends else BELOW_ONE
    problem = OracleProblem(
        task,
        _spec(task, bins, torques),
        usual_gamma(task.id, task.kwargs) if gamma is None else float(discounts.check("--gamma", gamma)),
        _IRRESOLUTION.check("--irresolution", irresolution),
        _GRID.check("--grid", grid),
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
    output = output or Output(claim_folder(f"{env}-oracle-k{irresolution}"), RUN)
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
    levels = np.array(NUMBERS.check("--torques", torques), np.float32)[:, None]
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
