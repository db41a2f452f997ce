"""A table's cells as a log in time order: each role's values, checked where errors can name the table's rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.formats.log import (
    Log,
    stretch_starts,
    with_actions_moved_up,
)
from action_gap.data.formats.tables import clock, mask_columns, ordering, stages
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.dates import read_times
from action_gap.data.formats.tables.layouts import ACTION_LABEL, own_layout, rllib_layout
from action_gap.data.formats.tables.mapping import (
    Roles,
    assign_roles,
    select_categorical,
    spelt_out,
    stage_columns,
)
from action_gap.data.formats.tables.observations import Observed, read_observations, without_blanks
from action_gap.data.formats.tables.rewards import read_rewards, with_outcomes
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.spreadsheet import without_text_marks
from action_gap.data.formats.tables.stata import check_labelled_amounts
from action_gap.data.formats.tables.table_values import (
    FINITE,
    LoggedActions,
    from_treatment,
    read_actions,
    read_probabilities,
    too_large,
)
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, match_key
from action_gap.data.tables import extra_column

_READING_OPTIONS = {
    "discrete",
    "bounds",
    "encoding",
    "decimal",
    "separator",
    "categorical",
    "sheet",
    "totals",
    "case",
    "history",
    "cluster",
}

Extras = dict[str, pa.ChunkedArray]


class Parsed(NamedTuple):
    """`options` name each role's columns in full."""

    log: Log
    observed: Observed
    actions: LoggedActions
    options: ImportOptions
    is_own: bool
    probabilities: tuple[Cells, np.ndarray] | None
    order: ordering.Order
    flags_a_choice: bool


def parsed(source: TableSource, options: ImportOptions, known: Reading, notes: Notes) -> Parsed:
    layout = own_layout(source)
    is_own = bool(layout) and set(options.given()) <= _READING_OPTIONS
    if layout and source.untyped:
        source = without_text_marks(source)
    if is_own:
        options = replace(options, ignore_gaps=True, discrete=ACTION_LABEL in layout["action"] or options.discrete)
    roles = assign_roles(source, options, layout or rllib_layout(source), notes)
    if "allowed" in roles and options.discrete is None and not options.bounds:
        options = replace(options, discrete=True)
    cells = {role: [Cells(source, name) for name in names] for role, names in roles.items()}
    categorical = select_categorical(source, roles, options)
    amounts = [name for role in ("obs", "reward", "cost", "outcome") for name in roles.get(role, ())]
    check_labelled_amounts(source, [name for name in amounts if name not in categorical], options, notes)
    options = spelt_out(options, roles, categorical)
    earlier = {match_key(each.column): each for each in known.sources}
    used = {name for role, names in roles.items() if role not in ("cluster", "count") for name in names}
    used = (used | ({"action"} if is_own else set())) - set(roles.get("cluster", ()))
    spare = [Cells(source, name) for name in source.columns if name not in used]
    if options.stage:
        whole = stages.unit_observations(cells, stage_columns(source, roles, options), categorical, earlier, notes)
        actions = stages.staged_actions(cells["action"], options, known)
        cells |= {"action_prob": [stages.stacked(cells["action_prob"])]} if "action_prob" in cells else {}
    else:
        given = cells["obs"], cells.get("next_obs", []), roles["obs"], categorical, earlier, options.allows_blanks
        observed = read_observations(*given, notes) if cells["obs"] else Observed.featureless(len(source))
        actions = logged_actions(source, roles, options, known)
    probabilities = _probabilities(cells, [] if options.stage else spare, actions, options, notes)
    extras = {column.name: column.as_extra() for column in spare}
    if probabilities is not None or options.stage:
        extras = {f"source_{name}" if name == "action_prob" else name: column for name, column in extras.items()}
    if probabilities is not None:
        extras["action_prob"] = extra_column("action_prob", probabilities)
    if options.stage:
        (log, observed), order = stages.staged_log(cells, whole, actions, extras, options, notes), ordering.Order()
    else:
        log, order = _log(cells, observed, actions, extras, options, notes)
    if options.allows_blanks and observed.sources:
        starts = stretch_starts(log, options)[0] if options.missing == "carry" else None
        observed = without_blanks(
            replace(observed, states=log.observation, reached=log.next_observation), starts, notes
        )
        log = replace(log, observation=observed.states, next_observation=observed.reached)
    mapped = (cells["action_prob"][0], probabilities) if probabilities is not None and "action_prob" in cells else None
    return Parsed(
        log, observed, actions, options, is_own, mapped, order, mask_columns.flags_a_choice(cells.get("allowed", []))
    )


def logged_actions(source: TableSource, roles: Roles, options: ImportOptions, known: Reading) -> LoggedActions:
    discrete = False if options.bounds else options.discrete
    columns = [Cells(source, name) for name in roles["action"]]
    columns = [cells.answered() for cells in columns] if options.drop_incomplete else columns
    return read_actions(columns, roles["action"], discrete, known.action_labels)


def _log(
    cells: dict[str, list[Cells]],
    observed: Observed,
    actions: LoggedActions,
    extras: Extras,
    options: ImportOptions,
    notes: Notes,
) -> tuple[Log, ordering.Order]:
    """Values are checked in the table's order, so that errors name its rows, and only then sorted."""
    reward, source = read_rewards(cells, options, notes), cells["action"][0].source
    flags = {r: _flags(cells[r][0], actions.missing, notes) for r in ("terminated", "truncated", "done") if r in cells}
    reached = observed.reached if "next_obs" in cells else None
    states = None if reached is None else (observed.states, reached)
    order, keys = ordering.order_of(cells, actions.missing, states, options, notes)
    times = read_times(cells["time"][0], options.date_format, notes) if "time" in cells else None
    keys |= {} if times is None else {cells["time"][0].name: extra_column("time", times)}
    rows = order.rows

    def ordered(values: np.ndarray | None) -> Any:
        return values if values is None or rows is None else values[rows]

    log = Log(
        observation=ordered(observed.states),
        action=ordered(actions.values),
        reward=ordered(reward),
        next_observation=ordered(reached),
        terminated=ordered(flags.get("terminated", flags.get("done"))),
        truncated=ordered(flags.get("truncated")),
        done="done" in flags,
        ends=order.ends,
        episode=order.episode,
        counter=order.counter,
        duration=ordered(
            clock.read_durations(cells["duration"][0], actions.missing, options) if options.duration else None
        ),
        actionless=ordered(actions.missing),
        allowed=ordered(mask_columns.read_mask(cells.get("allowed", []))),
        next_allowed=ordered(mask_columns.read_mask(cells.get("next_allowed", []))),
        extras={name: column if rows is None else column.take(rows) for name, column in (keys | extras).items()},
        where=lambda row: source.where(row if rows is None else rows[row]),
        is_table=True,
    )
    log = with_actions_moved_up(log, notes) if options.shift_actions else log
    if times is not None:
        # The clock runs on across a cut that only the horizon makes.
        starts = stretch_starts(log, options)[0] if log.ends is None else np.roll(log.ends, 1)
        log = replace(
            log, duration=clock.durations_between(ordered(times), str(options.time), starts, log.where, options, notes)
        )
    for column in cells.get("outcome", []):
        column.refuse_any(too_large(outcomes := column.scalars().astype(np.float64)), FINITE)
        log = with_outcomes(log, ordered(outcomes), column.name, stretch_starts(log, options)[0], options)
    return log, order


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


def _probabilities(
    cells: dict[str, list[Cells]], spare: list[Cells], actions: LoggedActions, options: ImportOptions, notes: Notes
) -> np.ndarray | None:
    for column in cells.get("action_prob", []):
        if options.prob_of is None:
            return read_probabilities(column, actions)
        notes.append(f"action_prob is {column.name} where the action is {options.prob_of}, and 1 minus it elsewhere.")
        chances, allowed = from_treatment(column, actions, options.prob_of), cells.get("allowed", [])
        flags = mask_columns.read_mask(allowed)
        return chances if flags is None else np.where(flags.sum(axis=1) == 1, 1.0, chances)
    for column in spare:
        if column.name == "action_logp":  # RLlib's
            notes.append("action_prob is the exponential of action_logp.")
            return np.exp(column.scalars().astype(np.float64))
    return None
