"""The last steps of every import: the kind of action, the names of extras, and what the user should know."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.building import held_states, infer_actions, unnamed_spec
from action_gap.data.columns import Columns, numeric, required_names
from action_gap.data.downsampling import PLAIN_REWARD
from action_gap.data.episodes import episode_starts
from action_gap.data.formats.log import Log, to_columns
from action_gap.data.formats.screening import Screening
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.notes import Notes
from action_gap.data.tables import extra_column
from action_gap.data.transitions import lacks_next_state, usable
from action_gap.errors import DataError
from action_gap.spec import ContinuousActions, DiscreteActions, Picture, Spec, listing

# Up to this many different whole numbers are taken for labels. More could as well be amounts.
_MOST_GUESSED_LABELS = 64
_MOST_COMPARED = 10_000


def action_space(
    actions: np.ndarray,
    options: ImportOptions,
    notes: Notes,
    stated: tuple[bool, str] | None = None,
    names: Sequence[str] | None = None,
) -> tuple[DiscreteActions | ContinuousActions, np.ndarray]:
    """The space and the stored actions. `stated` is whether the source shows them to be discrete, and how."""
    if options.discrete is not None or options.bounds:
        discrete, reason = bool(options.discrete), "as declared"
    else:
        discrete, reason = stated or _kind_from_values(actions)
        reason += f"; --{'continuous' if discrete else 'discrete'} overrides this" * (actions.dtype.kind in "iuf")
    space, stored = infer_actions(actions, discrete, names)
    if isinstance(space, ContinuousActions) and options.bounds:
        low, high = ((float(bound),) * len(space.names) for bound in options.bounds)
        space = replace(space, low=low, high=high)
    notes.append(f"Actions are {'discrete' if discrete else 'continuous'}, {reason}.")
    return space, stored


def _kind_from_values(actions: np.ndarray) -> tuple[bool, str]:
    """Spreadsheets write 20.0 as 20, and pandas 20 as 20.0, so only the values can decide."""
    if actions.dtype.kind not in "iuf":
        return True, "as they are labels"
    if (actions != np.round(actions)).any():
        return False, "as they have fractions"
    flat = actions.reshape(len(actions), -1)
    count = len(pc.unique(flat[:, 0].astype(np.float64) + 0.0) if flat.shape[1] == 1 else np.unique(flat, axis=0))
    if count > _MOST_GUESSED_LABELS:
        raise DataError(
            f"The actions take {count:,} different whole values, which could be labels or amounts. "
            "Pass --discrete or --continuous."
        )
    return True, "as they are a few whole numbers"


def kind_from_type(actions: np.ndarray) -> tuple[bool, str]:
    return actions.dtype.kind != "f", f"as they are stored as {actions.dtype.name}"


def array_extras(arrays: Mapping[str, np.ndarray], rows: int, notes: Notes) -> dict[str, pa.ChunkedArray]:
    """The arrays that have a number, a text or a vector for each row."""
    extras = {}
    for name, array in arrays.items():
        is_plain = array.dtype.kind in "biufU" or all(isinstance(value, str) for value in array.flat)
        if array.shape[:1] == (rows,) and array.size and is_plain and not name.startswith("metadata/"):
            short = name.removeprefix("infos/")
            extras[name] = name if short in arrays else short, _extra(name, array)
    if left_out := [name for name in arrays if name not in extras]:
        notes.append(f"Left out, as they do not have a plain value for each row: {listing(left_out)}.")
    return dict(extras.values())


def _extra(name: str, array: np.ndarray) -> pa.ChunkedArray:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)  # Arrow takes native byte order only
    values = extra_column(name, array.ravel())
    if array.size == len(array):
        return values
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(values.chunk(0), array.size // len(array))])


def memory_from_arrays(log: Log, options: ImportOptions, notes: Notes, stated: tuple[bool, str] | None) -> Memory:
    """For the formats whose features have no names."""
    logged, reward = log.observation, numeric(log.reward, ["rewards"])[:, 0]
    left, reached = held_states(logged, log.next_observation, Picture.of(logged.shape[1:], logged.dtype))
    rows = to_columns(replace(log, observation=left, next_observation=reached, reward=reward), options, notes)
    space, stored = action_space(rows.columns.action, options, notes, stated)
    memory = finish(replace(rows.columns, action=stored), unnamed_spec(logged, space), notes)
    notes.survey(Screening).add(rows._replace(columns=memory._columns), memory.spec, options, {})
    return memory


def finish(columns: Columns, spec: Spec, notes: Notes, metadata: Metadata | None = None) -> Memory:
    """Validate, and record what was decided. `metadata` is a table's, or that of one of our exports."""
    reserved = {*required_names(spec, columns.masked), *([] if metadata and not metadata.reading else [PLAIN_REWARD])}
    extras: dict[str, pa.ChunkedArray] = {}
    cluster = metadata and metadata.cluster
    for logged, column in columns.extras.items():
        name = logged
        while name in reserved:
            name = f"source_{name}"
            reserved |= {name} & {*columns.extras, *extras}
        extras[name] = column
        if metadata and logged == cluster:
            metadata = replace(metadata, cluster=name)
    if extras:
        notes.append(f"Kept as extras: {listing(list(extras), 24)}.")
    memory = Memory(replace(columns, extras=extras), spec, metadata)
    if spec.picture:
        notes.append(f"The observations are pictures of {spec.picture.describe()}.")
    else:
        note_rounding([columns.observation], spec.feature_names, notes)
    inside = (columns.terminated | columns.truncated) & ~np.roll(episode_starts(columns), -1)
    template = "Kept as logged: flags on {count} before an episode's last. `actiongap check` lists them."
    notes.tally(template, inside.sum(), "row", caution=True)
    template = "The next state is unknown for {count}: such rows count in returns, but are left out of Bellman targets."
    notes.tally(template, lacks_next_state(columns).sum(), "row")
    template = (
        "The actions that the next state allows are unknown for {count}: such rows are left out of Bellman targets. "
        "If the table has those flags, pass --next-allowed."
    )
    notes.tally(template, (~usable(columns) & ~lacks_next_state(columns)).sum(), "row", caution=True)
    return memory


def note_rounding(parts: Sequence[np.ndarray], features: Sequence[str], notes: Notes) -> list[str]:
    """The features that float32 blurs. `parts` are the observations as logged, [N, ...] each."""
    blurred = np.concatenate([_blurred(part.reshape(len(part), -1)) for part in parts])
    if names := [name for name, is_blurred in zip(features, blurred, strict=True) if is_blurred]:
        notes.caution(
            f"Observations are stored as float32, which blurs {listing(names)}: the values are large and "
            "differ little. Subtract an offset first."
        )
    return names


def _blurred(values: np.ndarray) -> np.ndarray:
    if values.dtype.itemsize <= 2 or values.dtype == np.float32:
        return np.zeros(values.shape[1], bool)
    low, high = (extreme.reduce(values).astype(np.float64) for extreme in (np.fmin, np.fmax))
    resolution = np.spacing(np.maximum(np.abs(low), np.abs(high)).astype(np.float32))
    # The second test passes over columns that are constant but for rounding error.
    is_blurred = (resolution > (high - low) / 1000) & (high - low > resolution / 1000)
    # A wide range can hide it too, as with clock times that are days apart between episodes and seconds within.
    for index in np.flatnonzero(~is_blurred & (resolution > 1e-3)):
        moves = np.abs(np.diff(values[:_MOST_COMPARED, index].astype(np.float64)))
        moves = moves[moves > resolution[index] / 1000]
        stored = np.spacing(np.float32(np.nanmedian(np.abs(values[:_MOST_COMPARED, index]))))
        is_blurred[index] = len(moves) > 0 and np.median(moves) < 4 * stored
    return is_blurred
