"""A table with a row for each step, whichever file it came from, as a dataset."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns, whole_numbers
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.log import Log, to_columns, whole_episodes
from action_gap.data.formats.log_to_memory import action_space, finish
from action_gap.data.formats.tables import grouping, mask_columns, ordering
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.dates import read_times
from action_gap.data.formats.tables.layouts import ACTION_LABEL, own_layout, rllib_layout
from action_gap.data.formats.tables.mapping import assign_roles, select_categorical
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.spreadsheet import without_text_marks
from action_gap.data.formats.tables.table_values import (
    FINITE,
    LoggedActions,
    read_actions,
    read_observations,
    read_probabilities,
    too_large,
)
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.notes import Notes
from action_gap.data.tables import extra_column
from action_gap.errors import UsageError
from action_gap.spec import ContinuousActions, DiscreteActions, Feature, Spec

# Options that leave a dataset's own rows, steps and durations meaning what they did.
_READING_OPTIONS = {"discrete", "bounds", "encoding", "decimal", "separator", "categorical"}

# An extra that follows each row through sorting and filtering, so that errors can name it. No column has this name.
_PLACE = "\0place"

Extras = dict[str, pa.ChunkedArray]


def read_table(blocks: Iterator[TableSource], options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    """`blocks` are the table's rows in order. Each Memory holds whole episodes."""
    read = list(itertools.islice(blocks, 2))
    if len(read) == 1:
        yield _memory(read.pop(), options, notes)
        return
    roles = assign_roles(read[0], options, own_layout(read[0]) or rllib_layout(read[0]), Notes())
    blocks = resumed(read, blocks)
    if "episode" in roles:
        pieces = grouping.by_episode(blocks, *roles["episode"])
    elif "step" in roles:  # it may order the whole table
        pieces = iter([TableSource.joined(list(within_limit(blocks)))])
    else:
        pieces = grouping.in_order(blocks, lambda rows: whole_episodes(_parsed(rows, options, Notes()).log, options))
    for piece in pieces:
        yield _memory(piece, options, notes)


class _Parsed(NamedTuple):
    log: Log
    features: tuple[Feature, ...]
    actions: LoggedActions
    options: ImportOptions
    is_own: bool
    probabilities: tuple[Cells, np.ndarray] | None
    flag_names: list[str]


def _memory(source: TableSource, options: ImportOptions, notes: Notes) -> Memory:
    log, features, actions, options, is_own, probabilities, flag_names = _parsed(source, options, notes)
    if flag_names:
        log = replace(log, extras={**log.extras, _PLACE: extra_column(_PLACE, np.arange(len(log.reward)))})
    columns = to_columns(log, options, notes)
    columns, metadata = _with_own_timing(columns) if is_own else (columns, None)
    space, stored = _stored_actions(columns.action, actions, options, notes)
    if probabilities:
        _check_probabilities(*probabilities, actions, isinstance(space, DiscreteActions))
    columns = replace(columns, action=stored)
    if flag_names:
        places = columns.extras.pop(_PLACE).to_numpy()
        columns, space = mask_columns.matched(columns, space, flag_names, lambda row: log.where(places[row]), notes)
    return finish(_without_copies(columns), Spec(features, space), notes, metadata)


def _parsed(source: TableSource, options: ImportOptions, notes: Notes) -> _Parsed:
    layout = own_layout(source)
    is_own = bool(layout) and set(options.given()) <= _READING_OPTIONS
    if layout and source.untyped:
        source = without_text_marks(source)
    if is_own:
        options = replace(options, ignore_gaps=True, discrete=ACTION_LABEL in layout["action"] or options.discrete)
    roles = assign_roles(source, options, layout or rllib_layout(source), notes)
    if "allowed" in roles and options.discrete is None and not options.bounds:
        options = replace(options, discrete=True)
    cells = {role: [Cells(source, name, options.decimal) for name in names] for role, names in roles.items()}
    features, observation, following = read_observations(
        cells["obs"], cells.get("next_obs", []), roles["obs"], select_categorical(roles, options), notes
    )
    actions = read_actions(cells["action"], roles["action"], False if options.bounds else options.discrete)
    used = {name for names in roles.values() for name in names} | ({"action"} if is_own else set())
    spare = [Cells(source, name, options.decimal) for name in source.columns if name not in used]
    probabilities = _probabilities(cells.get("action_prob", []), spare, actions, notes)
    extras = {column.name: column.as_extra() for column in spare}
    if probabilities is not None:
        extras = {f"source_{name}" if name == "action_prob" else name: column for name, column in extras.items()}
        extras["action_prob"] = extra_column("action_prob", probabilities)
    log = _log(cells, observation, following, actions, extras, options, notes)
    mapped = (cells["action_prob"][0], probabilities) if probabilities is not None and "action_prob" in cells else None
    return _Parsed(log, features, actions, options, is_own, mapped, list(roles.get("allowed", ())))


def _log(
    cells: dict[str, list[Cells]],
    observation: np.ndarray,
    following: np.ndarray | None,
    actions: LoggedActions,
    extras: Extras,
    options: ImportOptions,
    notes: Notes,
) -> Log:
    """Values are checked in the table's order, so that errors name its rows, and only then sorted."""
    (rewards,) = cells["reward"]
    reward = rewards.scalars().astype(np.float64, copy=False)
    rewards.refuse_any(too_large(reward), FINITE)
    flags = {r: _flags(cells[r][0], actions.missing, notes) for r in ("terminated", "truncated", "done") if r in cells}
    states = None if following is None else (observation, following)
    order, keys = _order(cells, actions.missing, states, options, notes)
    rows = order.rows

    def ordered(values: np.ndarray | None) -> Any:
        return values if values is None or rows is None else values[rows]

    return Log(
        observation=ordered(observation),
        action=ordered(actions.values),
        reward=ordered(reward),
        next_observation=ordered(following),
        terminated=ordered(flags.get("terminated", flags.get("done"))),
        truncated=ordered(flags.get("truncated")),
        done="done" in flags,
        ends=order.ends,
        episode=order.episode,
        counter=order.counter,
        actionless=ordered(actions.missing),
        allowed=ordered(mask_columns.read_mask(cells.get("allowed", []))),
        next_allowed=ordered(mask_columns.read_mask(cells.get("next_allowed", []))),
        extras={name: column if rows is None else column.take(rows) for name, column in (keys | extras).items()},
        where=lambda row: rewards.source.where(row if rows is None else rows[row]),
    )


def _flags(cells: Cells, actionless: np.ndarray, notes: Notes) -> np.ndarray:
    values = cells.flags()
    blank = np.isnan(values) & ~actionless
    if (values == 0).any():
        cells.refuse_any(blank, "Other rows say true or false, so this one must too.")
    elif np.isnan(values).all():
        notes.caution(f"{cells.name} is blank on every row, so it flags nothing.")
    elif blank.any():
        notes.append(f"Blank cells of {cells.name} are taken as false.")
    return values == 1


def _order(
    cells: dict[str, list[Cells]],
    actionless: np.ndarray,
    states: tuple[np.ndarray, np.ndarray] | None,
    options: ImportOptions,
    notes: Notes,
) -> tuple[ordering.Order, Extras]:
    """The order, and the columns that gave it, which stay as extras so that rows can be traced back."""
    order, ids, keys = ordering.Order(), None, {}
    if options.date_format and "step" not in cells:
        raise UsageError("--date-format describes the column of --step. Name that too.")
    for episodes in cells.get("episode", []):
        ids, keys[episodes.name] = ordering.episode_ids(episodes, notes)
        if "step" not in cells:
            notes.append("Rows of an episode are taken in the order written.")
            order = ordering.order_as_written(ids, episodes, states)
    for steps in cells.get("step", []):
        times = read_times(steps, options.date_format, notes)
        order = ordering.order_by_time(ids, times, steps, actionless, notes)
        keys[steps.name] = extra_column(steps.name, times)
    return order, keys


def _probabilities(mapped: list[Cells], spare: list[Cells], actions: LoggedActions, notes: Notes) -> np.ndarray | None:
    if mapped:
        return read_probabilities(mapped[0], actions)
    for cells in spare:
        if cells.name == "action_logp":  # RLlib's
            notes.append("action_prob is the exponential of action_logp.")
            return np.exp(cells.scalars().astype(np.float64))
    return None


def _check_probabilities(cells: Cells, values: np.ndarray, actions: LoggedActions, discrete: bool) -> None:
    # A little over 1 is float32's rounding. A density may be any size.
    impossible = (values <= 0) | (values > 1 + 1e-6 if discrete else np.isinf(values))
    wanted = "a probability above 0 and at most 1" if discrete else "a finite density above 0"
    cells.refuse_any(impossible & ~actions.missing, f"The logged action needs {wanted}: no logarithm or percentage.")


def _stored_actions(
    values: np.ndarray, actions: LoggedActions, options: ImportOptions, notes: Notes
) -> tuple[DiscreteActions | ContinuousActions, np.ndarray]:
    if actions.labels is None:
        return action_space(values, options, notes, names=actions.names)
    taken, indices = np.unique(values, return_inverse=True)
    space = DiscreteActions(tuple(actions.labels[taken]))
    notes.append("Actions are discrete, as they are labels.")
    return space, indices


def _with_own_timing(columns: Columns) -> tuple[Columns, Metadata]:
    extras = dict(columns.extras)
    step = whole_numbers(extras.pop("step").to_numpy(), "step", low=0)
    duration = columns.duration
    if "duration" in extras:
        duration = whole_numbers(extras.pop("duration").to_numpy(), "duration", low=1, high=2**31 - 1)
    return replace(columns, step=step, duration=duration, extras=extras), Metadata(irresolution=int(duration.max()))


def _without_copies(columns: Columns) -> Columns:
    """Drop the source's own episode and step columns if they say just what the dataset's do."""
    copies = [
        name
        for name in ("episode", "step")
        if name in columns.extras
        and pa.types.is_primitive(columns.extras[name].type)
        and not pa.types.is_temporal(columns.extras[name].type)
        and np.array_equal(columns.extras[name].to_numpy(), getattr(columns, name))
    ]
    return replace(columns, extras={name: column for name, column in columns.extras.items() if name not in copies})
