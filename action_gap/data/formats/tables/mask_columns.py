"""The columns of --allowed: their flags, and the action that each is for."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from action_gap.data import masks
from action_gap.data.columns import Columns, forbidden_rows, refuse_bad_masks
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import is_text
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.errors import DataError, with_flags
from action_gap.spec import MAX_ACTIONS, ContinuousActions, DiscreteActions, listing, refuse_above

_TICKS = {"x", "X", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}"}


def read_mask(columns: Sequence[Cells]) -> np.ndarray | None:
    """Flags [N, A], from a column for each action or a column of lists. A blank row allows nothing."""
    if not columns:
        return None
    parts = [_flags(cells).reshape(len(cells.source), -1) for cells in columns]
    values = np.hstack(parts)
    refuse_above(values.shape[1], MAX_ACTIONS, "flags of allowed actions")
    if (values == 0).any():
        has_flags = ~np.isnan(values).all(axis=1, keepdims=True)
        for cells, part in zip(columns, parts, strict=True):
            cells.refuse_any(np.isnan(part) & has_flags, "Other flags say true or false, so this one must too.")
    return values == 1


def _flags(cells: Cells) -> np.ndarray:
    """1, 0, or NaN where blank."""
    if cells.holds_lists():
        column = cells.column
        for word, digit in (("true", "1"), ("false", "0")) if is_text(column) else ():
            column = pc.replace_substring_regex(column, f"(?i){word}", digit)
        values = replace(cells, source=replace(cells.source, columns={cells.name: column})).numbers()
        cells.refuse_any((values != 0) & (values != 1) & ~np.isnan(values), "A flag is true or false (1 or 0).")
        return values
    if is_text(cells.column) and set((found := cells.labels())[0]) <= _TICKS:
        return np.where(found[1] >= 0, np.float32(1), np.float32(np.nan))
    return cells.flags()


def matched(
    columns: Columns,
    logged: DiscreteActions | ContinuousActions,
    names: Sequence[str],
    where: Callable[[int], str],
    notes: Notes,
) -> tuple[Columns, DiscreteActions]:
    """Every action that has a flag, in rising order, and the rows in those terms. `names` are the flags' columns."""
    assert columns.allowed is not None
    if not isinstance(logged, DiscreteActions):
        raise DataError(
            "--allowed is for discrete actions, and these are continuous. If they are not, pass --discrete."
        )
    count = columns.allowed.shape[1]
    flagged = named_actions(names, logged) if len(names) == count else None
    advice = "" if flagged else " If they are not, name each flag's column after its action."
    if flagged is None:
        flagged = masks.actions_in_order(logged, count)
    elif logged.count < count and set(logged.values) <= set(range(count)):
        # Columns counted from 1 may flag actions counted from 0, if the log never took action 0.
        numbered = masks.actions_in_order(logged, count)
        if _contradicts(columns, logged, flagged) and not _contradicts(columns, logged, numbered):
            flagged = numbered
    reading = f"The flags of --allowed are for the actions {listing(flagged.values, 24)}, in that order."
    space = DiscreteActions(tuple(sorted(flagged.values)))
    columns = replace(
        columns,
        action=masks.renumbered(columns.action, logged, space),
        allowed=masks.reordered(columns.allowed, flagged, space),
        next_allowed=masks.reordered(columns.next_allowed, flagged, space),
    )
    try:
        refuse_bad_masks(columns, where)
    except DataError as error:
        raise DataError(f"{with_flags(error)} {reading}{advice}") from None
    notes.append(reading)
    return columns, space


def _contradicts(columns: Columns, logged: DiscreteActions, flagged: DiscreteActions) -> bool:
    return bool(forbidden_rows(replace(columns, action=masks.renumbered(columns.action, logged, flagged))).any())


def named_actions(names: Sequence[str], logged: DiscreteActions) -> DiscreteActions | None:
    """The action that each column is named after, if every logged action has such a column."""
    example = logged.values[0]
    by_key = {match_key(value): value for value in logged.values} if isinstance(example, str) else {}
    for stems in _stems(names):
        if isinstance(example, str):
            values = [stem if stem in logged.values else by_key.get(match_key(stem), stem) for stem in stems]
        else:
            values = [_number(stem, example) for stem in stems]
        if None not in values and len(set(values)) == len(values) and set(logged.values) <= set(values):
            return DiscreteActions(tuple(values))
    return None


def _stems(names: Sequence[str]) -> Iterator[list[str]]:
    """The names without more and more of the start and the end that they share."""
    start, end = (len(os.path.commonprefix([name[::way] for name in names])) for way in (1, -1))  # noqa: RUF071
    for left in range(start + 1):
        for right in range(end + 1):
            yield [name[left : len(name) - right] for name in names]


def _number(stem: str, like: Any) -> Any:
    """The number, or tuple of them, that is written, if it has the shape of `like`."""
    try:
        values = np.ravel(int(stem) if stem.isdecimal() else json.loads(stem))
    except (ValueError, RecursionError):
        return None
    if values.dtype.kind not in "biuf" or values.size != np.size(like) or not np.isfinite(values).all():
        return None
    return tuple(values.tolist()) if isinstance(like, tuple) else values.item()


def flag_order(names: Sequence[str], space: DiscreteActions, count: int) -> list[int]:
    """Which of `count` flags is for each action."""
    if flagged := named_actions(names, space) if len(names) == count else None:
        return [flagged.values.index(value) for value in space.values]
    if count != space.count:
        raise DataError(f"There are {count} flags of allowed actions, and the run has {space.count} actions.")
    return list(range(count))
