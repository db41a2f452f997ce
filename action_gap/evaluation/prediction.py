"""`predict`: every action's value for every row."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.data.conforming import matching_features
from action_gap.data.dataset import opened, parts_of
from action_gap.data.memory import Memory
from action_gap.errors import DataError, warn
from action_gap.files import PathLike
from action_gap.metrics import action_gaps
from action_gap.runs.alignment import refuse_other_environment
from action_gap.runs.folder import Run, record_of
from action_gap.runs.results import repeat_warnings, table_output, write_table

if TYPE_CHECKING:
    import pandas as pd


def predict(run: PathLike, dataset: PathLike | Memory, *, device: str = "auto") -> "pd.DataFrame":
    """A table of `episode`, `step`, `q_0`, `q_1`, ..., `best_action` and `gap`, in reward units.

    An action that has no value is null.
    """
    import pandas as pd

    return pd.concat(_tables(run, dataset, device), ignore_index=True)


def write_predictions(
    run: PathLike, dataset: PathLike | Memory, out: PathLike, *, device: str = "auto", force: bool = False
) -> dict[str, Any]:
    """Write that table to a .parquet or .csv file, a part at a time. Returns what `predict --json` prints."""
    output = table_output(out, force, [run, dataset])
    return {"path": str(out), **write_table(_tables(run, dataset, device), output)}


def _tables(path: PathLike, dataset: PathLike | Memory, device: str) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    run, data = Run(path), opened(dataset)
    record = record_of(run)
    if record.objective is None:
        why = "does not learn action values" if run.spec.discrete else "has continuous actions"
        raise DataError(f"{run} {why}, so it has no gaps. Fit a value learner, with --bins N for continuous actions.")
    refuse_other_environment(data.metadata, record.environment)
    order = matching_features(run.spec, data.spec)
    repeat_warnings(run)
    if record.objective.caveat:
        warn(record.objective.caveat)
    policy = run.policy(device)
    for part in parts_of(data):
        values = policy.q_values(part.observations[:, order])
        known = np.isfinite(values)
        table = pd.DataFrame(
            {
                "episode": part.episode_ids,
                "step": part.steps,
                **{f"q_{action}": column for action, column in enumerate(np.where(known, values, np.nan).T)},
                "best_action": pd.Series(values.argmax(axis=1)).where(known.any(axis=1)),
                "gap": action_gaps(values),
            }
        )
        table.attrs = {
            "operator": record.objective.operator,
            "gamma": record.gamma,
            "irresolution": run.irresolution,
            "actions": run.spec.actions.decode(np.arange(values.shape[1])).tolist(),
        }
        yield table
