"""True values that a dataset carries in its own columns."""

import fnmatch
import re
from collections.abc import Sequence

import numpy as np

from action_gap.data.formats.tables.mask_columns import named_actions
from action_gap.data.formats.tables.source import natural_order
from action_gap.data.memory import Memory
from action_gap.envs.counterfactual import column_name
from action_gap.errors import DataError, warn
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.offline.objective import Objective
from action_gap.spec import DiscreteActions, listing


class ColumnReference(Reference):
    """A column for each discrete action, or one that holds the logged continuous action's shortfall."""

    _logged_only = True

    def __init__(self, patterns: Sequence[str], memory: Memory, irresolution: int) -> None:
        self._patterns = patterns
        self._names = list(dict.fromkeys(name for pattern in patterns for name in _matches(pattern, memory)))
        if isinstance(memory.spec.actions, DiscreteActions):
            self._names = _in_order_of(memory.spec.actions, self._names, len(patterns) >= len(self._names))
        if irresolution != 1:
            warn(
                f"The policy holds each action for {irresolution} steps. The scores are right only if the columns "
                f"{self} are the values of actions held as long: downsampling does not make them so."
            )

    def __str__(self) -> str:
        return ",".join(self._patterns)

    def values(self, rows: Memory) -> np.ndarray:
        return _numbers(rows, self._names)

    def shortfalls(self, rows: Memory, actions: np.ndarray) -> np.ndarray:
        if len(self._names) != 1:
            raise DataError(
                "For continuous actions, --truth takes one column: the true shortfall of the logged action. "
                f"{self} matches {listing(self._names)}."
            )
        return _numbers(rows, self._names)[:, 0]


class CounterfactualReference(Reference):
    """The returns that `gen-dataset --counterfactual` logged, where they measure exactly what a regression fitted."""

    def __init__(self, memory: Memory, objective: Objective | None, irresolution: int) -> None:
        extras, hold = memory.extras, memory.metadata.hold
        horizons = [name[8:-3] for name in extras if name.startswith("return_h") and name.endswith("_a0")]
        if not horizons:
            raise NoTruth("The dataset has no counterfactual columns. `gen-dataset --counterfactual` adds them.")
        count = memory.spec.discrete_actions("A comparison of gaps").count
        horizon = (objective and objective.horizon) or 0
        self._names = [column_name(int(min(horizon, 2**31)), action) for action in range(count)]
        undiscounted = objective and (objective.gamma == 1 or horizon * irresolution == 1)
        if not objective or irresolution != hold or not undiscounted or not set(self._names) <= set(extras):
            raise NoTruth(
                f"The counterfactual columns match only some regressions. Fit one with --irresolution {hold} "
                f"--gamma 1 and --horizon {' or '.join(horizons)}."
            )
        self.gamma, self.irresolution, self._horizon = objective.gamma, hold, horizon

    def __str__(self) -> str:
        return "counterfactual"

    def values(self, rows: Memory) -> np.ndarray:
        return _numbers(rows, self._names)


def _matches(pattern: str, memory: Memory) -> list[str]:
    extras = list(memory._columns.extras)
    found = [pattern] if pattern in extras else [name for name in extras if fnmatch.fnmatchcase(name, pattern)]
    if not found:
        raise DataError(
            f"--truth {pattern!r} names no run folder, no registered reference and no column of the dataset, whose "
            f"extra columns are: {listing(extras, 20) or 'none'}. A run stores few of them, so name held-out "
            "episodes that have the column with --dataset."
        )
    return sorted(found, key=natural_order)


def _in_order_of(actions: DiscreteActions, names: list[str], are_listed: bool) -> list[str]:
    """A column for each action: by name where the names are the actions' indices or labels, and else as they come."""
    if len(names) != actions.count:
        raise DataError(
            f"--truth needs a column for each of {actions.count} actions ({listing(actions.values, 24)}), and names "
            f"{len(names)}: {listing(names, 24)}."
        )
    indices = DiscreteActions(tuple(range(actions.count)))
    for space in [indices] if set(actions.values) == set(indices.values) else [actions, indices]:
        if named := named_actions(names, space):
            columns = dict(zip(named.values, names, strict=True))
            return [columns[action] for action in space.values]
    if not are_listed and len({re.sub(r"\d+", "", name) for name in names}) > 1:
        raise DataError(
            f"The columns {listing(names, 24)} are not named after the actions, or numbered. List them in --truth, "
            f"with commas, in the order of the actions: {listing(actions.values, 24)}."
        )
    warn(
        f"The columns {listing(names, 24)} are not named after the actions, so they are taken to be for "
        f"{listing(actions.values, 24)}, in that order. If they are not, list them in that order."
    )
    return names


def _numbers(rows: Memory, names: list[str]) -> np.ndarray:
    extras = rows.extras
    if wrong := [name for name in names if extras[name].dtype.kind not in "iuf"]:
        raise DataError(f"The column {wrong[0]} does not hold numbers, so it cannot be a true value.")
    return np.stack([extras[name] for name in names], axis=1).astype(np.float64)
