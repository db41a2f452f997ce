"""A table with a row for each step, whichever file it came from, as a dataset."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data import masks
from action_gap.data.columns import Columns, whole_numbers
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.log import (
    Log,
    jumps_are_gaps,
    stretch_starts,
    to_columns,
    whole_episodes,
    with_actions_moved_up,
)
from action_gap.data.formats.log_to_memory import action_space, finish
from action_gap.data.formats.screening import Screening
from action_gap.data.formats.tables import clock, grouping, mask_columns, ordering
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.dates import read_times
from action_gap.data.formats.tables.layouts import ACTION_LABEL, TIME_UNIT, own_layout, rllib_layout
from action_gap.data.formats.tables.mapping import (
    NO_COLUMNS,
    PLACEHOLDER,
    Roles,
    assign_roles,
    given_roles,
    lacks_features,
    likely,
    select_categorical,
    spelt_out,
)
from action_gap.data.formats.tables.observations import Observed, read_observations, without_blanks
from action_gap.data.formats.tables.rewards import read_rewards, with_outcomes
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.spreadsheet import without_text_marks
from action_gap.data.formats.tables.suggestion import suggest
from action_gap.data.formats.tables.surveying import surveyed
from action_gap.data.formats.tables.table_values import (
    FINITE,
    LoggedActions,
    from_treatment,
    read_actions,
    read_probabilities,
    too_large,
)
from action_gap.data.import_options import ChoiceNeeded, ImportOptions, MappingNeeded
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading, match_key
from action_gap.data.regular_steps import in_regular_steps
from action_gap.data.tables import extra_column
from action_gap.errors import DataError, UsageError, with_flags
from action_gap.options import plain_json
from action_gap.spec import ContinuousActions, DiscreteActions, Spec

_READING_OPTIONS = {"discrete", "bounds", "encoding", "decimal", "separator", "categorical", "sheet", "history"}

_NOTHING_KNOWN = Reading((), {})
_FOR_ONE_FILE = {"like", "sheet", "decimal", "separator"}

Extras = dict[str, pa.ChunkedArray]


def read_table(
    blocks: Iterator[TableSource], options: ImportOptions, notes: Notes, like: Reading | None = None
) -> Iterator[Memory]:
    """`blocks` are the table's rows in order. Each Memory holds whole episodes, and is read `like` those before it."""
    read = list(itertools.islice(blocks, 2))
    roles, known = _roles_or_advice(read[0], options), like or _NOTHING_KNOWN
    is_small = len(read) == 1
    with surveyed(resumed(read, blocks), roles, options, known, notes) as (blocks, known):
        if is_small:
            pieces = blocks
        elif "episode" in roles:
            pieces = grouping.by_episode(blocks, *roles["episode"])
        elif "step" in roles:  # it may order the whole table
            pieces = iter([TableSource.joined(list(within_limit(blocks)))])
        else:
            pieces = grouping.in_order(
                blocks, lambda rows: whole_episodes(_parsed(rows, options, known, Notes()).log, options)
            )
        for piece in pieces:
            memory = _memory(piece, options, known, notes)
            known = memory.metadata.reading or known
            yield memory


def _roles_or_advice(source: TableSource, options: ImportOptions) -> Roles:
    """A suggestion is tried, so that the advice can say what it still lacks."""
    layout, given = own_layout(source) or rllib_layout(source), options.given()
    filled = {name: value for name, value in given.items() if value != PLACEHOLDER}
    options = ImportOptions(**filled)
    if len(filled) == len(given) and (layout or (given and not lacks_features(source, options))):
        return assign_roles(source, options, layout, Notes())
    roles = {role: list(columns) for role, columns in given_roles(source, options).items()}
    suggestion, lack = suggest(source, roles, options)
    tried: dict[str, Any] = suggestion | filled
    tried["obs"] = NO_COLUMNS if tried["obs"] == PLACEHOLDER else tried["obs"]
    if PLACEHOLDER not in tried.values():
        try:
            _memory(source, ImportOptions(**tried), _NOTHING_KNOWN, notes := Notes())
            notes.judge()
        except (DataError, UsageError) as error:
            lack = f"{lack}\n\nIt needs more than that. {with_flags(error)}".lstrip()
    raise MappingNeeded(list(source.columns), suggestion | filled, lack)


class _Parsed(NamedTuple):
    """`options` name each role's columns in full."""

    log: Log
    observed: Observed
    actions: LoggedActions
    options: ImportOptions
    is_own: bool
    probabilities: tuple[Cells, np.ndarray] | None
    order: ordering.Order


def _memory(source: TableSource, options: ImportOptions, known: Reading, notes: Notes) -> Memory:
    log, observed, actions, options, is_own, probabilities, order = _parsed(source, options, known, notes)
    if not (is_own or options.episode):
        for name in likely("episode", [name for name in source.columns if name in log.extras and name != options.step]):
            _refuse_mixed_ids(Cells(source, name), log, order, options)
    rows = to_columns(log, options, notes)
    columns, metadata = _with_own_timing(rows.columns) if is_own else (rows.columns, Metadata())
    space, stored = _stored_actions(columns.action, actions, options, notes)
    if probabilities:
        _check_probabilities(*probabilities, actions, isinstance(space, DiscreteActions))
    columns = replace(columns, action=stored)
    if options.allowed:
        columns, space = _with_earlier_actions(columns, space, known)
        columns, space = mask_columns.matched(
            columns, space, options.allowed, lambda row: rows.where(row, False), notes
        )
    spec = Spec(observed.features, space)
    if not is_own:
        sources = {f"obs_{name}": each.column for each in observed.sources for name in each.names}
        notes.survey(Screening).add(rows._replace(columns=columns), spec, options, sources, observed.blurred)
    if options.resample:
        columns = in_regular_steps(columns, notes)
    elif log.duration is not None:
        metadata = replace(metadata, time_unit=clock.time_unit(options))
    if not is_own:
        kept = {name: value for name, value in options.given().items() if name not in _FOR_ONE_FILE}
        kept = plain_json(kept | {"discrete": isinstance(space, DiscreteActions)})
        values = tuple(plain_json(list(space.values))) if isinstance(space, DiscreteActions) else ()
        tick = order.tick if jumps_are_gaps(log, options) else None
        reading = Reading(observed.sources, kept, values, source.decimal or options.decimal, order.first_step(), tick)
        if known.action_labels:
            reading = replace(reading, actions=tuple(sorted({*known.action_labels, *reading.action_labels})))
        metadata = replace(metadata, reading=reading)
    return finish(_without_copies(columns), spec, notes, metadata)


def _with_earlier_actions(
    columns: Columns, space: DiscreteActions | ContinuousActions, known: Reading
) -> tuple[Columns, DiscreteActions | ContinuousActions]:
    """Flags that go by position are for all the actions that earlier rows had, and these rows may take only some."""
    if not known.actions or not isinstance(space, DiscreteActions):
        return columns, space
    if not set(space.values) <= set((earlier := DiscreteActions(known.actions)).values):
        return columns, space
    return replace(columns, action=masks.renumbered(columns.action, space, earlier)), earlier


def _parsed(source: TableSource, options: ImportOptions, known: Reading, notes: Notes) -> _Parsed:
    layout, source = own_layout(source), replace(source, decimal=source.decimal or options.decimal)
    is_own = bool(layout) and set(options.given()) <= _READING_OPTIONS
    if layout and source.untyped:
        source = without_text_marks(source)
    if is_own:
        options = replace(options, ignore_gaps=True, discrete=ACTION_LABEL in layout["action"] or options.discrete)
    roles = assign_roles(source, options, layout or rllib_layout(source), notes)
    if "allowed" in roles and options.discrete is None and not options.bounds:
        options = replace(options, discrete=True)
    cells = {role: [Cells(source, name) for name in names] for role, names in roles.items()}
    categorical = select_categorical(roles, options)
    options = spelt_out(options, roles, categorical)
    earlier, observed = {match_key(each.column): each for each in known.sources}, Observed.featureless(len(source))
    if cells["obs"]:
        given = cells["obs"], cells.get("next_obs", []), roles["obs"], categorical, earlier, options.allows_blanks
        observed = read_observations(*given, notes)
    actions = read_actions(
        cells["action"], roles["action"], False if options.bounds else options.discrete, known.action_labels
    )
    used = {name for names in roles.values() for name in names} | ({"action"} if is_own else set())
    spare = [Cells(source, name) for name in source.columns if name not in used]
    probabilities = _probabilities(cells, spare, actions, options, notes)
    extras = {column.name: column.as_extra() for column in spare}
    if probabilities is not None:
        extras = {f"source_{name}" if name == "action_prob" else name: column for name, column in extras.items()}
        extras["action_prob"] = extra_column("action_prob", probabilities)
    log, order = _log(cells, observed, actions, extras, options, notes)
    if options.allows_blanks and observed.sources:
        starts = stretch_starts(log, options)[0] if options.missing == "carry" else None
        observed = without_blanks(
            replace(observed, states=log.observation, reached=log.next_observation), starts, notes
        )
        log = replace(log, observation=observed.states, next_observation=observed.reached)
    mapped = (cells["action_prob"][0], probabilities) if probabilities is not None and "action_prob" in cells else None
    return _Parsed(log, observed, actions, options, is_own, mapped, order)


def _refuse_mixed_ids(ids: Cells, log: Log, order: ordering.Order, options: ImportOptions) -> None:
    """For a column that has no role and is named as episodes' ids are. Ids that seldom recur number the rows."""
    if options.trusts([ids.name]) or ids.holds_lists():
        return
    labels, codes = ids.labels()
    codes = codes if order.rows is None else codes[order.rows]
    changes = (np.diff(codes) != 0) & (codes[1:] >= 0) & (codes[:-1] >= 0) & ~stretch_starts(log, options)[0][1:]
    if changes.any() and 2 * len(labels) <= len(codes):
        raise ChoiceNeeded(
            f"Column {ids.name} has no role, but seems to hold ids, and changes inside an episode at "
            f"{log.where(int(changes.argmax()) + 1)}.",
            {"each id is an episode": {"episode": ids.name}, "episodes span several": options.trusting([ids.name])},
        )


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


def _check_probabilities(cells: Cells, values: np.ndarray, actions: LoggedActions, discrete: bool) -> None:
    # A little over 1 is float32's rounding. A density may be any size.
    impossible = (values <= 0) | (values > 1 + 1e-6 if discrete else np.isinf(values))
    wanted = "a probability above 0 and at most 1" if discrete else "a finite density above 0"
    advice = " If it is one action's chance on every row, name that with --prob-of." * bool((values == 0).any())
    cells.refuse_any(
        impossible & ~actions.missing, f"The logged action needs {wanted}: no logarithm or percentage.{advice}"
    )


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
        duration, unit = extras.pop("duration").to_numpy(), extras.pop(TIME_UNIT, None)
        if unit is not None or (duration.dtype.kind == "f" and (duration != duration.round()).any()):
            metadata = Metadata(time_unit="1" if unit is None else str(unit[0].as_py()))
            return replace(columns, step=step, duration=duration, extras=extras), metadata
        duration = whole_numbers(duration, "duration", low=1, high=2**31 - 1)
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
