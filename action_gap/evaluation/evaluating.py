"""`evaluate`: errors on held-out data, returns in the environment, and the gap report."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from action_gap import common_options as common
from action_gap.backends import choose_backend
from action_gap.data.memory import Memory
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import DataError, UsageError
from action_gap.evaluation.measuring import Measurements, Request
from action_gap.evaluation.near_best import TOLERANCE
from action_gap.evaluation.references.choosing import ROLLOUT_STATES, ROLLOUTS, Choice, Truth
from action_gap.evaluation.references.rollouts import DEFAULT_ROLLOUTS, DEFAULT_STATES
from action_gap.evaluation.result import Evaluations
from action_gap.evaluation.subject import Subject
from action_gap.files import Output, PathLike
from action_gap.keywords import with_options
from action_gap.options import COUNT, FLAG, FRACTION, SWITCH, anything, option
from action_gap.policy import Policy
from action_gap.runs import sources
from action_gap.runs.folder import Run
from action_gap.runs.results import table_output, write_table
from action_gap.runs.sources import DatasetSource
from action_gap.wording import options_of, suited

ORACLE = option(
    True,
    anything("RUN").or_word("none", False),
    "An oracle's run to judge gaps by, or --oracle none. [default: the matching one, solved here]",
)
TRUTH = option(
    None,
    anything("COLS|RUN|rollouts|NAME"),
    "True action values to judge gaps by instead: the dataset's columns, such as 'true_q_*'; another run; the "
    "policy's own rollouts; or an installed reference.",
)
ROLLOUT_COUNT = option(
    None, ROLLOUTS, f"Rollouts of each action at each state. [default: {DEFAULT_ROLLOUTS}, and more if cheap]"
)
STATE_COUNT = option(None, ROLLOUT_STATES, f"States to roll out from. [default: {DEFAULT_STATES}]")


@with_options()
def evaluate(
    runs: PathLike | Policy | Iterable[PathLike | Policy] | None = None,
    *,
    dataset: PathLike | Memory | None = option(
        None, anything("DATASET"), "Held-out data. [default: the set recorded with the run]"
    ),
    env: Environment | Task | None = option(
        None,
        anything("ENV"),
        "The environment to play: an id, MODULE:FUNCTION or, in Python, a function. [default: the run's, if an id]",
    ),
    env_kwargs: dict[str, Any] | None = common.ENV_KWARGS,
    episodes: int = option(200, COUNT, "How many episodes to play."),
    oracle: PathLike | bool = ORACLE,
    truth: Truth | None = TRUTH,
    rollouts: int | None = ROLLOUT_COUNT,
    rollout_states: int | None = STATE_COUNT,
    tolerance: float | None = TOLERANCE,
    gamma: float | None = None,
    validate: bool = option(False, SWITCH, "Also check the gaps against the outcomes of held-out episodes."),
    cautious: bool = option(
        False, SWITCH, "Judge the cautious policy, which departs from the logs only by a decided verdict or a finding."
    ),
    ope: bool = option(False, SWITCH, "Also estimate each policy's value from the logs alone, and rank them."),
    ope_steps: int | None = option(None, COUNT, "Updates of fitted Q evaluation. [default: set by gamma]"),
    residuals: PathLike | None = option(None, anything("FILE"), "Write each row's error to a .parquet or .csv file."),
    plots: bool = option(True, FLAG, "Draw into each run's plots/."),
    device: str = common.DEVICE,
    backend: str | None = common.BACKEND,
    seed: int = common.SEED,
    force: bool = common.FORCE,
) -> Evaluations:
    """Measure the errors, returns and action gaps of runs or policies.

    `truth` may also be a `Reference`, a `Policy`, a list of columns, or a function from observations [B, D] to values
    [B, A]. For continuous actions, the function takes observations and actions and returns values [B].

    Text for `truth` is a registered name, else a folder, and else columns. Columns that are named after the actions,
    such as `true_q_0` or `true_q_repair`, may come in any order, and others must be in the actions' order. Null or -inf
    marks a forbidden action. For continuous actions, one column holds the logged action's true shortfall.

    A rollout ignores the time limit, and stops when the discount has fallen to 0.001, which may take at most 10,000
    steps. By default, states with unclear gaps get up to 1,024, within about 500,000 steps in all. Where gamma is near
    1 and gaps are small, that takes minutes and still resolves few. With hidden state, a state's rollouts start in
    different episodes that met its observation, and it is left out if fewer than 16 did.

    Args:
        runs: A run folder or a `Policy`, or several. By default, the newest run under `runs/`. A `Policy` has no
            folder, so nothing is drawn for it.
        gamma: The discount, for a `Policy` of your own class, which records none. By default it is that of `truth`, or
            else the one that `fit` would use.

    Returns:
        A list with an `Evaluation` for each run or policy, which is a dict of what `eval --json` prints.
    """
    from action_gap.evaluation.figures import keep_for_plots  # Matplotlib would slow down --help and Tab

    choose_backend(backend, device)
    if ope_steps is not None and not ope:
        raise UsageError("--ope-steps needs --ope.")
    given = [runs] if isinstance(runs, str | os.PathLike | Policy) else runs
    if not isinstance(given, Iterable | None):
        raise UsageError(f"evaluate takes run folders or subclasses of action_gap.Policy, not {type(runs).__name__}.")
    subjects = [Subject.of(source, device) for source in given or [Run.newest()]]
    subjects = [subject.cautious(seed) for subject in subjects] if cautious else subjects
    if ope and (subject := next((each for each in subjects if each.spec.picture), None)):
        raise DataError(f"--ope needs features, and {subject} reads pictures. Leave it out, and play with --env.")
    inputs = [dataset, oracle, truth, *(place for subject in subjects for place in _files_of(subject))]
    output = None if residuals is None else table_output(residuals, force, inputs)
    choice = Choice.of(truth, oracle, rollouts, rollout_states, seed, device)
    request = Request(
        truth=choice,
        source=None if dataset is None else DatasetSource.of(dataset),
        env=env,
        env_kwargs=env_kwargs,
        episodes=episodes,
        tolerance=tolerance,
        gamma=None if gamma is None else FRACTION.check("gamma", gamma),
        seed=seed,
        needs_original=output is not None or choice.reads_extras,
    )
    results, tables = Evaluations(), []
    for subject in subjects:
        measured = Measurements(subject, request)
        if validate:
            measured.validate()
        if ope:
            measured.estimate_off_policy(ope_steps)
        keep_for_plots(measured.result, measured.subject, measured.residuals, measured.gaps)
        if plots:
            measured.draw()
        for name in ("notes", "warnings"):
            measured.result[name] = [suited(each, options_of(evaluate)) for each in measured.result[name]]
        results.append(measured.result)
        tables.append(measured.residuals)
    if output:
        _write_residuals(subjects, tables, output)
    return results


def _files_of(subject: Subject) -> list[Path]:
    """Its run, and wherever its held-out data may be."""
    if subject.run is None:
        return []
    return [subject.run.path, *sources.held_out_places(subject.run.path, subject.record.held_out)]


def _write_residuals(subjects: list[Subject], tables: list[dict[str, np.ndarray]], output: Output) -> None:
    import pandas as pd

    if lacking := [subject for subject, table in zip(subjects, tables, strict=True) if not table]:
        raise DataError(f"{lacking[0]} has no residuals: they need a value learner and a dataset (--dataset).")
    frame = pd.concat([pd.DataFrame({"run": number, **table}) for number, table in enumerate(tables)])
    frame.attrs = {"runs": [str(subject) for subject in subjects]}
    write_table([frame], output)
