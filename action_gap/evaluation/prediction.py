"""`predict`: for every row, each discrete action's value, or the logged continuous action's shortfall."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.data.conforming import matching_features
from action_gap.data.dataset import opened, parts_of
from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError, warn
from action_gap.evaluation.near_best import NO_CRITIC, near_best
from action_gap.evaluation.subject import Subject, allowed_for
from action_gap.files import PathLike
from action_gap.members.policy import MembersPolicy
from action_gap.metrics import action_gaps
from action_gap.options import LEVEL, POSITIVE, USUAL_LEVEL
from action_gap.policy import ContinuousValuePolicy, Policy
from action_gap.runs.alignment import refuse_other_environment
from action_gap.runs.results import table_output, write_table
from action_gap.spec import ContinuousActions

if TYPE_CHECKING:
    import pandas as pd

# The columns of one part of a dataset, after `episode` and `step`, and what the table's `attrs` say of them.
_Part = tuple[Memory, dict[str, Any], dict[str, Any]]


def predict(
    run: PathLike | Policy,
    dataset: PathLike | Memory,
    *,
    tolerance: float | None = None,
    level: float | None = None,
    device: str = "auto",
) -> "pd.DataFrame":
    """A policy's values at every row of a dataset, in reward units.

    Args:
        run: A run folder or a `Policy`.
        dataset: A dataset's path, or a `Memory`.
        tolerance: For continuous actions, the loss of value within which an action is nearly best. By default a tenth
            of the logged actions' median shortfall.
        level: For a policy with members, the confidence of its intervals and verdicts. By default 0.95.
        device: Where networks compute: "auto", "/CPU:0", "/GPU:0" or "/TPU:0".

    Returns:
        A table that starts with `episode` and `step`. For discrete actions it has `q_0`, `q_1`, ..., `best_action`
        and `gap`, and an action that is forbidden or has no value is null. Members add `gap_low`, `gap_high`,
        `support` and `verdict`, as in `GapIntervals`. For continuous actions it has `q_logged`,
        `q_best` and `shortfall`, and then `best_action_NAME`, `low_action_NAME` and `high_action_NAME` for each
        dimension. Between low and high, with the other dimensions at their best, the loss is within the tolerance.
    """
    import pandas as pd

    return pd.concat(_tables(run, dataset, tolerance, level, device), ignore_index=True)


def write_predictions(
    run: PathLike | Policy,
    dataset: PathLike | Memory,
    out: PathLike,
    *,
    tolerance: float | None = None,
    level: float | None = None,
    device: str = "auto",
    force: bool = False,
) -> dict[str, Any]:
    """Write the table of `predict`, a part at a time, so that the dataset need not fit in memory.

    Args:
        run: A run folder or a `Policy`.
        dataset: A dataset's path, or a `Memory`.
        out: A .parquet or .csv file.
        tolerance: As for `predict`.
        level: As for `predict`.
        device: As for `predict`.
        force: Whether `out` may replace a file.

    Returns:
        What `predict --json` prints.
    """
    output = table_output(out, force, [run, dataset])
    return {"path": str(out), **write_table(_tables(run, dataset, tolerance, level, device), output)}


def _tables(
    run: PathLike | Policy, dataset: PathLike | Memory, tolerance: float | None, level: float | None, device: str
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    subject, data = Subject.of(run, device), opened(dataset)
    if subject.spec.discrete and subject.objective is None:
        raise DataError(f"{subject} does not learn action values, so it has no gaps. Fit a value learner.")
    if tolerance is not None and subject.spec.discrete:
        raise UsageError(f"--tolerance is for continuous actions, and those of {subject} are discrete.")
    tolerance = None if tolerance is None else POSITIVE.check("--tolerance", tolerance)
    level = None if level is None else LEVEL.check("--level", level)
    refuse_other_environment(data.metadata, subject.record.environment)
    order = matching_features(subject.spec, data.spec)
    if level is not None and not isinstance(subject.policy, MembersPolicy):
        raise UsageError(f"--level needs members, and {subject} has none. Fit it with --members 8.")
    subject.repeat_warnings()
    if subject.caveat:
        warn(subject.caveat)
    parts = parts_of(data)
    found = (
        _values(subject, parts, order, level or USUAL_LEVEL)
        if subject.spec.discrete
        else _shortfalls(subject, parts, tolerance)
    )
    for part, columns, facts in found:
        table = pd.DataFrame({"episode": part.episode_ids, "step": part.steps, **columns})
        table.attrs = {
            "operator": subject.record.objective.operator if subject.record.objective else subject.record.algo,
            "gamma": subject.record.gamma if subject.states_gamma else None,
            "irresolution": subject.irresolution,
            **facts,
        }
        yield table


def _values(subject: Subject, parts: Iterator[Memory], order: np.ndarray, level: float) -> Iterator[_Part]:
    for part in parts:
        features, allowed = part.observations[:, order], allowed_for(part, subject.spec)
        policy, sureness, facts = subject.policy, {}, {}
        if isinstance(policy, MembersPolicy):
            found = policy.gap_intervals(features, allowed, level=level)
            sureness = {
                "gap_low": found.low,
                "gap_high": found.high,
                "support": found.support,
                "verdict": found.verdict,
            }
            facts = {"level": level, "members": len(policy.members)}
        values = found.values if sureness else subject.values(features, allowed)
        if values is None:
            raise DataError(f"{subject} does not give action values, so it has no gaps. Fit a value learner.")
        known = np.isfinite(values)
        columns = {f"q_{action}": column for action, column in enumerate(np.where(known, values, np.nan).T)}
        columns |= {"best_action": _nullable(values.argmax(axis=1), known.any(axis=1)), "gap": action_gaps(values)}
        labels = subject.spec.actions.decode(np.arange(values.shape[1])).tolist()
        yield part, columns | sureness, {"actions": labels, **facts}


def _shortfalls(subject: Subject, parts: Iterator[Memory], tolerance: float | None) -> Iterator[_Part]:
    policy, space = subject.policy, subject.spec.actions
    assert isinstance(space, ContinuousActions)
    if not isinstance(policy, ContinuousValuePolicy):
        raise DataError(f"{subject} has no gaps: {NO_CRITIC}")
    for part in map(subject.reads, parts):
        found = near_best(policy, part.observations, part.actions, tolerance)
        tolerance = found.tolerance  # the first part's default holds for all
        columns = {"q_logged": found.logged_values, "q_best": found.best_values, "shortfall": found.shortfalls}
        for dimension, name in enumerate(space.names):
            ends = {"best": found.best, "low": found.low, "high": found.high}
            columns |= {f"{end}_action_{name}": actions[:, dimension] for end, actions in ends.items()}
        yield part, columns, {"actions": list(space.names), "tolerance": tolerance}


def _nullable(indices: np.ndarray, known: np.ndarray) -> np.ndarray:
    return indices if known.all() else np.where(known, indices, np.nan)
