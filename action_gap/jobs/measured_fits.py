"""From `fit`'s options for a learning curve to what measures it."""

from dataclasses import replace

import numpy as np

from action_gap.errors import UsageError
from action_gap.evaluation.curve import CurveMeter
from action_gap.evaluation.measuring import Request
from action_gap.inference.folds import some_rows
from action_gap.jobs.learning import record_of_logs
from action_gap.offline.configs import FitConfig, RegressionConfig
from action_gap.offline.objective import Objective
from action_gap.runs.sources import DatasetSource
from action_gap.training.preparation import Prepared

_MOST_TRAINING_STATES = 20_000


def meter_for(algo: str, config: FitConfig, data: Prepared, request: Request) -> CurveMeter:
    """The `request` gets the fit's held-out rows and its seed."""
    rows, truth = data.traced["train"], request.truth
    if config.irresolution == "auto" and truth.is_named and truth.wanted not in ("oracle", "rollouts"):
        raise UsageError("That truth holds for one irresolution, and --irresolution auto fits several. Name one.")
    horizon = config.horizon if isinstance(config, RegressionConfig) else None
    objective = Objective(operator=algo, gamma=config.gamma, horizon=horizon) if rows.spec.discrete else None
    request = replace(request, source=data.held_out or _training_states(data))
    record = replace(record_of_logs(algo, config, data), objective=objective)
    irresolution = rows.irresolution if config.irresolution == "auto" else config.irresolution
    return CurveMeter(request, record, rows.spec, irresolution)


def _training_states(data: Prepared) -> DatasetSource:
    rows = data.traced["train"] if data.feed else data.source.memory
    if len(rows) <= _MOST_TRAINING_STATES:
        return DatasetSource(rows)
    if not rows.spec.picture:
        return DatasetSource(rows.select(some_rows(len(rows), _MOST_TRAINING_STATES, seed=0)))
    # Episodes from their starts, as a stack needs the rows before it.
    episodes = np.unique(rows.episode_ids, return_inverse=True)[1]
    turns = np.random.default_rng(0).permutation(rows.episode_count)[episodes]
    return DatasetSource(rows.select(np.sort(np.argsort(turns, kind="stable")[:_MOST_TRAINING_STATES])))
