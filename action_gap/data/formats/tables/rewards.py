"""Rewards as people log them: gains, costs, several of each with weights, and one outcome for each episode."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from action_gap.data.formats.log import Log
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.table_values import FINITE, too_large
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.errors import DataError, UsageError
from action_gap.spec import listing


def read_rewards(cells: Mapping[str, Sequence[Cells]], options: ImportOptions, notes: Notes) -> np.ndarray:
    """The weighted gains less the weighted costs [N]. NaN where any is blank."""
    gains, costs = cells.get("reward", ()), cells.get("cost", ())
    columns, signs = [*gains, *costs], [1.0] * len(gains) + [-1.0] * len(costs)
    if (options.weights or max(len(gains), len(costs)) > 1) and len(options.weights or ()) != len(columns):
        names = listing([each.name for each in columns], 40)
        raise UsageError(f"--weights needs a number for each column of --reward and --cost, in this order: {names}.")
    weights = np.multiply(signs, options.weights or 1.0).tolist()
    total = np.zeros(len(cells["action"][0].source))
    for weight, column in zip(weights, columns, strict=True):
        values = column.scalars().astype(np.float64, copy=False)
        column.refuse_any(too_large(values), FINITE)
        total += weight * values
    if columns and weights != [1.0]:
        terms = " ".join(f"{weight:+g} x {column.name}" for weight, column in zip(weights, columns, strict=True))
        notes.append(f"The reward is {terms}.")
    return total


def with_outcomes(log: Log, outcomes: np.ndarray, name: str, starts: np.ndarray, options: ImportOptions) -> Log:
    """Add each episode's outcome to what its last action earned. It may stand on any of its rows [N], or on all."""
    first = np.flatnonzero(starts)
    low, high = np.fmin.reduceat(outcomes, first), np.fmax.reduceat(outcomes, first)
    if (is_blank := np.isnan(low)).any():
        place = log.where(first[is_blank.argmax()])
        log.refuse_blank(f"Column {name} is blank throughout the episode that starts at {place}.")
    if (differs := low != high).any():
        place = log.where(first[differs.argmax()])
        raise DataError(
            f"Column {name} has more than one value in the episode that starts at {place}. "
            "Each episode needs one outcome. For an amount that each row earns, use --reward."
        )
    last = np.append(first[1:], len(starts)) - 1
    paid = last if options.shift_rewards else np.maximum(last - log.mask("actionless")[last], first)
    reward = log.reward.copy()
    reward[paid] += low
    return replace(log, reward=reward)
