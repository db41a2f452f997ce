"""A table with a row for each step, whichever file it came from, as a dataset."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap.data import masks
from action_gap.data.columns import Columns, whole_numbers
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.log import (
    Converted,
    Log,
    jumps_are_gaps,
    stretch_starts,
    to_columns,
    whole_episodes,
)
from action_gap.data.formats.log_to_memory import action_space, finish
from action_gap.data.formats.screening import Screening
from action_gap.data.formats.tables import clock, grouping, mask_columns, ordering, stages
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.cluster_column import evident_cluster, with_cluster_labels
from action_gap.data.formats.tables.counts import Repeats, refuse_unused_count
from action_gap.data.formats.tables.layouts import TIME_UNIT, own_layout, rllib_layout
from action_gap.data.formats.tables.left_out import decisions_of, without_left_out
from action_gap.data.formats.tables.mapping import (
    NO_COLUMNS,
    PLACEHOLDER,
    Roles,
    assign_roles,
    given_roles,
    lacks_features,
    likely,
)
from action_gap.data.formats.tables.parsing import Parsed, parsed
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.suggestion import suggest
from action_gap.data.formats.tables.surveying import surveyed
from action_gap.data.formats.tables.table_values import (
    LoggedActions,
)
from action_gap.data.import_options import ChoiceNeeded, ImportOptions, MappingNeeded
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading
from action_gap.data.regular_steps import in_regular_steps
from action_gap.errors import DataError, UsageError, with_flags
from action_gap.options import plain_json
from action_gap.spec import ContinuousActions, DiscreteActions, Spec

_NOTHING_KNOWN = Reading((), {})
_FOR_ONE_FILE = {"like", "sheet", "decimal", "separator", "totals"}

Actions = DiscreteActions | ContinuousActions


def read_table(
    blocks: Iterator[TableSource], options: ImportOptions, notes: Notes, like: Reading | None = None
) -> Iterator[Memory]:
    """`blocks` are the table's rows in order. Each Memory holds whole episodes, and is read `like` those before it."""
    blocks = (replace(each, decimal=each.decimal or options.decimal, case=options.case, notes=notes) for each in blocks)
    read = list(itertools.islice(blocks, 2))
    roles, known = _roles_or_advice(read[0], options), like or _NOTHING_KNOWN
    is_small = len(read) == 1
    with surveyed(resumed(read, blocks), roles, options, known, notes) as (blocks, known):
        if is_small or options.stage:
            pieces = blocks
        elif "episode" in roles:
            pieces = grouping.by_episode(blocks, *roles["episode"])
        elif "step" in roles:  # it may order the whole table
            pieces = iter([TableSource.joined(list(within_limit(blocks)))])
        else:
            pieces = grouping.in_order(blocks, lambda rows: _whole_episodes(rows, roles, options, known))
        yield from _memories(pieces, roles, options, known, notes)


def _roles_or_advice(source: TableSource, options: ImportOptions) -> Roles:
    """A suggestion is tried, so that the advice can say what it still lacks."""
    layout, given = own_layout(source) or rllib_layout(source), options.given()
    if options.stage:
        return assign_roles(source, options, {}, Notes())
    filled = {name: value for name, value in given.items() if value != PLACEHOLDER}
    options = ImportOptions(**filled)
    if len(filled) == len(given) and (layout or (given and not lacks_features(source, options))):
        return assign_roles(source, options, layout, Notes())
    roles = {role: list(columns) for role, columns in given_roles(source, options).items()}
    suggestion, lack = suggest(source, roles, options)
    tried: dict[str, Any] = suggestion | filled
    tried |= {"obs": NO_COLUMNS} if tried.get("obs") == PLACEHOLDER else {}
    if PLACEHOLDER not in tried.values() and "stage" not in tried:
        try:
            options = ImportOptions(**tried)
            list(
                _memories(
                    [source], assign_roles(source, options, layout, Notes()), options, _NOTHING_KNOWN, notes := Notes()
                )
            )
            notes.judge()
        except (DataError, UsageError) as error:
            lack = f"{lack}\n\nIt needs more than that. {with_flags(error)}".lstrip()
    raise MappingNeeded(list(source.columns), suggestion | filled, lack)


def _whole_episodes(rows: TableSource, roles: Roles, options: ImportOptions, known: Reading) -> int:
    if options.drop_incomplete or options.count:  # these rows may have blanks, which only leaving them out mends
        return int(np.flatnonzero(decisions_of(rows, roles, options, known).starts)[-1])
    return whole_episodes(parsed(rows, options, known, Notes()).log, options)


def _memories(
    pieces: Iterable[TableSource], roles: Roles, options: ImportOptions, known: Reading, notes: Notes
) -> Iterator[Memory]:
    is_first = True
    for piece in pieces:
        if len(piece := without_left_out(piece, roles, options, known, notes)):
            memory = _memory(piece, options, known, notes, is_first)
            known, is_first = memory.metadata.reading or known, False
            yield memory
    if is_first:
        reasons = ["lacks an action or a reward"] * options.drop_incomplete + ["has a count of 0"] * ("count" in roles)
        raise DataError(f"Nothing is left to import, as every episode {' or '.join(reasons)}.")


def _memory(source: TableSource, options: ImportOptions, known: Reading, notes: Notes, is_first: bool) -> Memory:
    """The piece that `is_first` decides whether an unused column is a count or the cluster."""
    found = parsed(source, options, known, notes)
    log, observed, options = found.log, found.observed, found.options
    unused = [name for name in source.columns if name in log.extras and name not in (options.step, options.time)]
    if not (found.is_own or options.episode or options.stage):
        for name in likely("episode", [name for name in unused if name != options.cluster]):
            _refuse_mixed_ids(Cells(source, name), log, found.order, options)
    rows = to_columns(log, options, notes)
    if options.count:
        rows = notes.survey(Repeats).of(rows, options)
    columns, metadata = _with_own_timing(rows.columns) if found.is_own else (rows.columns, Metadata())
    space, stored = _stored_actions(columns.action, found.actions, options, notes)
    if found.probabilities:
        _check_probabilities(*found.probabilities, found.actions, isinstance(space, DiscreteActions))
    columns, space, reading = _with_masks(
        rows._replace(columns=replace(columns, action=stored)), space, found, known, notes
    )
    spec, cluster = Spec(observed.features, space), options.cluster
    if not found.is_own:
        options = replace(options, discrete=spec.discrete)
        if is_first and not options.count:
            refuse_unused_count(
                columns, [name for name in unused if name not in (options.episode, cluster)], options, notes
            )
            cluster = cluster or evident_cluster(columns, unused, options, notes)
        cluster = cluster or known.options.get("cluster")
        sources = {f"obs_{name}": each.column for each in observed.sources for name in each.names}
        notes.survey(Screening).add(rows._replace(columns=columns), spec, options, sources, observed.blurred)
        reading = _with_findings(reading, source, found, replace(options, cluster=cluster), space, known)
        metadata = replace(metadata, reading=reading)
    if cluster and cluster != NO_COLUMNS:
        columns, metadata = with_cluster_labels(columns, cluster, options, notes), replace(metadata, cluster=cluster)
    if options.resample:
        columns = in_regular_steps(columns, notes)
    elif log.duration is not None:
        metadata = replace(metadata, time_unit=clock.time_unit(options))
    return finish(_without_copies(columns, cluster), spec, notes, metadata)


def _with_findings(
    reading: Reading, source: TableSource, found: Parsed, options: ImportOptions, space: Actions, known: Reading
) -> Reading:
    """All that later rows need in order to be read as these were."""
    values = tuple(plain_json(list(space.values))) if isinstance(space, DiscreteActions) else ()
    reading = replace(
        reading,
        options=plain_json({name: value for name, value in options.given().items() if name not in _FOR_ONE_FILE}),
        actions=values,
        decimal=source.decimal,
        first_step=found.order.first_step(),
        tick=found.order.tick if jumps_are_gaps(found.log, options) else None,
    )
    if known.action_labels:
        return replace(reading, actions=tuple(sorted({*known.action_labels, *reading.action_labels})))
    return reading


def _with_masks(
    rows: Converted, space: Actions, found: Parsed, known: Reading, notes: Notes
) -> tuple[Columns, Actions, Reading]:
    """The rows with a flag for each action, if any is ever forbidden. The reading has what new rows' flags need."""
    columns, options, reading = rows.columns, found.options, Reading(found.observed.sources, {})
    if not (options.allowed or options.stage):
        return columns, space, reading
    if not isinstance(space, DiscreteActions):
        raise DataError(
            "--allowed is for discrete actions, and these are continuous. If they are not, pass --discrete."
        )
    # Flags that go by position are for all the actions that earlier rows had, and these rows may take only some.
    if known.actions and set(space.values) <= set((earlier := DiscreteActions(known.actions)).values):
        columns, space = replace(columns, action=masks.renumbered(columns.action, space, earlier)), earlier
    if not options.allowed:
        columns, arms = stages.with_arms(columns, space, known, notes)
        return columns, space, replace(reading, arms=arms)

    def where(row: int) -> str:
        return rows.where(row, False)

    if found.flags_a_choice:
        columns, forced = mask_columns.by_choice(columns, space, options.allowed[0], known.forced_action, where, notes)
        return columns, space, replace(reading, forced_action=forced)
    return *mask_columns.matched(columns, space, options.allowed, where, notes), reading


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
) -> tuple[Actions, np.ndarray]:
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


def _without_copies(columns: Columns, cluster: str | None) -> Columns:
    """Drop the source's own episode and step columns if they say just what the dataset's do."""
    copies = [
        name
        for name in ("episode", "step")
        if name in columns.extras
        and name != cluster
        and pa.types.is_primitive(columns.extras[name].type)
        and not pa.types.is_temporal(columns.extras[name].type)
        and np.array_equal(columns.extras[name].to_numpy(), getattr(columns, name))
    ]
    return replace(columns, extras={name: column for name, column in columns.extras.items() if name not in copies})
