"""A table with a row for each unit, as a row for each of its decisions. None is shown what was measured after it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from action_gap.data import masks
from action_gap.data.columns import Columns
from action_gap.data.formats.log import LEAVE_OUT, Log
from action_gap.data.formats.tables import ordering
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.observations import Observed, as_known_at, read_observations
from action_gap.data.formats.tables.rewards import read_rewards
from action_gap.data.formats.tables.source import SheetColumn, TableSource, blank_cells
from action_gap.data.formats.tables.table_values import FINITE, LoggedActions, read_actions, too_large
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, Source, match_key
from action_gap.errors import DataError
from action_gap.options import plain_json
from action_gap.spec import DiscreteActions, listing

_MOST_GUESSED_ARMS = 64

RoleCells = Mapping[str, Sequence[Cells]]


def stacked(columns: Sequence[Cells]) -> Cells:
    """Each unit's cell of every stage's column in turn, [U * K]."""
    arrays, source = [cells.answered().column for cells in columns], columns[0].source
    if len({array.type for array in arrays}) > 1:
        arrays = [array.cast(pa.large_string()) for array in arrays]
    turns = np.arange(len(source) * len(columns)).reshape(len(columns), -1).T.ravel()
    name = " or ".join(cells.name for cells in columns)
    column = pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type).take(turns)
    sheet = {name: SheetColumn(has_fractions=any(cells.has_stored_fractions for cells in columns))}
    return Cells(replace(source, columns={name: column}, rows=np.repeat(source.rows, len(columns)), sheet=sheet), name)


def staged_actions(columns: Sequence[Cells], options: ImportOptions, known: Reading) -> LoggedActions:
    cells = stacked(columns)
    actions = read_actions([cells], {cells.name: cells.name}, True, known.action_labels)
    if actions.labels is None and not options.discrete and len(np.unique(actions.values)) > _MOST_GUESSED_ARMS:
        raise DataError(
            f"--stage is for discrete actions, and {cells.name} holds many different numbers. If they are labels, pass "
            "--discrete. If they are amounts, write a row for each decision, and import that with --episode and --step."
        )
    return actions


def decisions_due(actions: LoggedActions, stages: int, options: ImportOptions) -> np.ndarray:
    """Flags [U, K]. All are set, unless `ends` says that a unit's episode ends with its last logged action."""
    is_logged = ~actions.missing.reshape(-1, stages)
    is_due = np.logical_or.accumulate(is_logged[:, ::-1], axis=1)[:, ::-1] | (np.arange(stages) == 0)
    return is_due | (options.ends not in ("terminated", "all-terminated"))


def unit_rewards(cells: RoleCells, options: ImportOptions, notes: Notes) -> np.ndarray:
    rewards = read_rewards(cells, options, notes)
    for column in cells.get("outcome", ()):
        column.refuse_any(too_large(outcomes := column.scalars().astype(np.float64)), FINITE)
        rewards += outcomes
    return rewards


def unit_observations(
    cells: RoleCells,
    stages: Sequence[Mapping[str, str]],
    categorical: Sequence[str],
    known: Mapping[str, Source],
    notes: Notes,
) -> tuple[Observed, list[Cells]]:
    """All that is ever known of each unit, and the columns that it is from. A stage knows the actions before it."""
    source, taken = cells["action"][0].source, [each.answered() for each in cells["action"][:-1]]
    columns, names, places, known = [], {}, [], dict(known)
    for stage, own in enumerate(stages):
        for each in [*taken[max(stage - 1, 0) : stage], *(Cells(source, name) for name in own)]:
            columns.append(each)
            places.append(stage)
            names[each.name] = own.get(each.name, match_key(each.name))
    if not columns:
        return Observed.featureless(len(source)), []
    for each in taken:  # as words, so that before an action none of its features is set
        known.setdefault(match_key(each.name), Source(each.header, names[each.name], labels=()))
    found = read_observations(columns, [], names, [*categorical, *(each.name for each in taken)], known, True, notes)
    sources = (replace(each, stage=stage) for each, stage in zip(found.sources, places, strict=True))
    return replace(found, sources=tuple(sources)), columns


def staged_log(
    cells: RoleCells,
    observed: tuple[Observed, list[Cells]],
    actions: LoggedActions,
    extras: dict[str, pa.ChunkedArray],
    options: ImportOptions,
    notes: Notes,
) -> tuple[Log, Observed]:
    """An episode for each unit, whose last action earns the reward. `actions` and any `action_prob` are `stacked`."""
    source, count = cells["action"][0].source, len(cells["action"])
    decisions = np.flatnonzero(decisions_due(actions, count, options))
    units, stage = np.divmod(decisions, count)
    if len(lacking := np.flatnonzero(actions.missing[decisions])):
        column, unit = cells["action"][stage[lacking[0]]], units[lacking[0]]
        ended = {"a unit with no later action had no later decision": {"ends": "terminated"}}
        may_end = stage[lacking[0]] and actions.missing.reshape(-1, count)[unit, stage[lacking[0]] :].all()
        cause = f"Column {column.name} has no action at {source.where(unit)}."
        raise ChoiceNeeded(cause, LEAVE_OUT | (ended if may_end else {}))
    found = as_known_at(*observed, units, stage, options.allows_blanks)
    ids, keys = _unit_ids(cells, notes)
    ends = np.diff(units, append=-1) != 0
    notes.append(
        f"Each row is an episode of {count} decisions, the last of which earns the reward. "
        "No decision sees the columns of a later stage."
    )
    log = Log(
        observation=found.states,
        action=actions.values[decisions],
        reward=np.where(ends, unit_rewards(cells, options, notes)[units], 0.0),
        terminated=ends,
        ends=ends,
        episode=ids[units],
        extras={
            name: each.take(decisions if name == "action_prob" else units) for name, each in (keys | extras).items()
        },
        where=lambda row: source.where(units[row]),
        is_table=True,
    )
    return log, found


def _unit_ids(cells: RoleCells, notes: Notes) -> tuple[np.ndarray, dict[str, pa.ChunkedArray]]:
    for column in cells.get("episode", ()):
        ids, logged = ordering.episode_ids(column, (), notes)
        is_repeat = ~np.isin(np.arange(len(ids)), np.unique(ids, return_index=True)[1])
        column.refuse_any(is_repeat, "So has an earlier row. If rows that share it belong together, it is a --cluster.")
        return ids, {column.name: logged}
    return np.arange(len(cells["action"][0].source)), {}


def with_arms(
    columns: Columns, space: DiscreteActions, known: Reading, notes: Notes
) -> tuple[Columns, tuple[tuple[object, ...], ...]]:
    """Each stage allows the actions that it ever took, here or in the `known` rows. Also those, by stage."""
    offered = np.zeros((max(columns.step.max() + 1, len(known.arms)), space.count), bool)
    offered[columns.step, columns.action] = True
    values = plain_json(list(space.values))
    for flags, arms in zip(offered, known.arms, strict=False):
        flags |= [value in arms for value in values]
    arms = tuple(tuple(values[index] for index in np.flatnonzero(flags)) for flags in offered)
    if offered.all():
        return columns, arms
    notes.append(f"The stages allow only the actions that they took: {'; then '.join(map(listing, arms))}.")
    return masks.with_masks(columns, offered[columns.step], None), arms


def next_stages(source: TableSource, options: ImportOptions) -> np.ndarray:
    """For new rows [N], the first decision whose action is blank or absent, or else the last."""
    by_key = {match_key(name): name for name in source.columns}
    stage, goes_on = np.zeros(len(source), np.int64), np.ones(len(source), bool)
    for _, action in options.stages[:-1]:
        name = by_key.get(match_key(action))
        goes_on &= name is not None and ~blank_cells(Cells(source, name).answered().column)
        stage += goes_on
    return stage
