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
from action_gap.options import plain_json
from action_gap.spec import MAX_ACTIONS, DiscreteActions, listing, refuse_above

_TICKS = {"x", "X", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}"}


def read_mask(columns: Sequence[Cells]) -> np.ndarray | None:
    """Flags [N, A], from a column for each action or a column of lists. A blank row allows nothing.

    One column of single flags says where there was a choice. It gives [N, 2]: the action that needs none, and the rest.
    """
    if not columns:
        return None
    parts = [_flags(cells).reshape(len(cells.source), -1) for cells in columns]
    values = np.hstack(parts)
    refuse_above(values.shape[1], MAX_ACTIONS, "flags of allowed actions")
    if (values == 0).any():
        has_flags = ~np.isnan(values).all(axis=1, keepdims=True)
        for cells, part in zip(columns, parts, strict=True):
            cells.refuse_any(np.isnan(part) & has_flags, "Other flags say true or false, so this one must too.")
    if flags_a_choice(columns):
        return np.hstack([~np.isnan(values) | (values != 0).all(), values == 1])
    return values == 1


def flags_a_choice(columns: Sequence[Cells]) -> bool:
    return len(columns) == 1 and not columns[0].holds_lists()


def by_choice(
    columns: Columns, space: DiscreteActions, name: str, known: Any, where: Callable[[int], str], notes: Notes
) -> tuple[Columns, Any]:
    """The rows with a flag for each action, and the one action of rows without a choice, which may be `known`."""
    assert columns.allowed is not None and columns.next_allowed is not None
    is_forced = columns.allowed[:, 0] & ~columns.allowed[:, 1]
    taken = plain_json([space.values[index] for index in np.unique(columns.action[is_forced])])
    if len(taken := [*taken, *([] if known is None or known in taken else [known])]) > 1:
        raise DataError(
            f"As the only column of --allowed, {name} says where there was a choice. But the rows without one take "
            f"several actions ({listing(taken)}). Correct it, or give a flag for each action."
        )
    if (forced := taken[0] if taken else None) is not None:
        notes.append(f"Where {name} is false, the only allowed action is {forced}.")
    allowed, following = (for_each_action(flags, space, forced) for flags in (columns.allowed, columns.next_allowed))
    refuse_bad_masks(columns := replace(columns, allowed=allowed, next_allowed=following), where)
    return columns, forced


def for_each_action(flags: np.ndarray, space: DiscreteActions, forced: Any) -> np.ndarray:
    """Flags [N, A] from the [N, 2] of a column that says where there was a choice."""
    return flags[:, [int(value != forced) for value in plain_json(list(space.values))]]


def _flags(cells: Cells) -> np.ndarray:
    """1, 0, or NaN where blank."""
    if cells.holds_lists():
        column = cells.column
        for word, digit in (("true", "1"), ("false", "0")) if is_text(column) else ():
            column = pc.replace_substring_regex(column, f"(?i){word}", digit)
        values = cells.holding(column).numbers()
        cells.refuse_any((values != 0) & (values != 1) & ~np.isnan(values), "A flag is true or false (1 or 0).")
        return values
    if is_text(cells.column) and set((found := cells.labels())[0]) <= _TICKS:
        return np.where(found[1] >= 0, np.float32(1), np.float32(np.nan))
    return cells.flags()


def matched(
    columns: Columns,
    logged: DiscreteActions,
    names: Sequence[str],
    where: Callable[[int], str],
    notes: Notes,
) -> tuple[Columns, DiscreteActions]:
    """Every action that has a flag, in rising order, and the rows in those terms. `names` are the flags' columns."""
    assert columns.allowed is not None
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
