"""Columns to and from the flat Arrow table that Parquet and pandas both see."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap.data import picture_cells
from action_gap.data.columns import STACK, Columns, action_names, mask_names, observation_names, required_names
from action_gap.data.episodes import episode_starts
from action_gap.errors import DataError, brief, warn
from action_gap.pictures import unknown
from action_gap.spec import Spec, listing


def to_table(columns: Columns, spec: Spec) -> pa.Table:
    left, reached, stack = (
        ([cells] for cells in picture_cells.to_cells(columns))
        if spec.picture
        else (columns.observation.T, columns.next_observation.T, [])
    )
    arrays = [
        *(columns.episode, columns.step, *left, *columns.action.reshape(len(columns), -1).T, columns.reward),
        *(*reached, columns.terminated, columns.truncated, columns.duration, *stack),
        *(flags for mask in (columns.allowed, columns.next_allowed) if mask is not None for flags in mask.T),
    ]
    standard = [_with_nulls(np.ascontiguousarray(each)) if isinstance(each, np.ndarray) else each for each in arrays]
    names = [*required_names(spec, columns.masked), *columns.extras]
    return pa.table([*standard, *columns.extras.values()], names=names)


def to_tables(columns: Columns, spec: Spec) -> Iterator[pa.Table]:
    """The table in pieces. With pictures, which a table copies, each is a row group's worth of whole episodes."""
    if not spec.picture:
        yield to_table(columns, spec)
        return
    starts = np.flatnonzero(episode_starts(columns))
    groups = starts * columns.observation.frames[0].nbytes // picture_cells.GROUP_BYTES
    for rows in np.split(np.arange(len(columns)), starts[1:][np.diff(groups) > 0]):
        yield to_table(columns.take(rows), spec)


def _with_nulls(values: np.ndarray) -> pa.Array:
    """NaN becomes null. NumPy finds it sooner than Arrow does."""
    is_missing = np.isnan(values)
    return pa.array(values, mask=is_missing if is_missing.any() else None)


def from_table(table: pa.Table, spec: Spec, masked: bool = False) -> Columns:
    """Unvalidated columns. Anything that the spec does not call for is an extra, as are the masks unless `masked`."""
    present = set(table.column_names)
    # Dropping every mask column from a frame drops the masks.
    masked = masked and not present.isdisjoint(set(required_names(spec, True)) - set(required_names(spec)))
    required = required_names(spec, masked)
    count = spec.discrete_actions("A mask").count if masked else 0
    if len(present) < table.num_columns:
        raise DataError("Two columns have the same name. Rename or drop one.")
    if missing := [name for name in required if name not in present]:
        raise DataError(f"The table lacks the column(s) {listing(missing)}, which this dataset needs.")
    not_extras = {*required, "__index_level_0__"}  # pandas saves the row labels of a filtered frame
    left, reached = _states(table, spec)
    return Columns(
        observation=left,
        action=_matrix(table, action_names(spec)),
        next_observation=reached,
        **{
            name: _numbers(table, name) for name in ("episode", "step", "reward", "terminated", "truncated", "duration")
        },
        extras={name: table[name] for name in table.column_names if name not in not_extras},
        allowed=_matrix(table, mask_names(count)) if masked else None,
        next_allowed=_matrix(table, mask_names(count, "next_allowed_")) if masked else None,
    )


def _states(table: pa.Table, spec: Spec) -> tuple[Any, Any]:
    if not spec.picture:
        return _matrix(table, observation_names(spec)), _matrix(table, observation_names(spec, "next_obs_"))
    episode, step, stack = (_numbers(table, name) for name in ("episode", "step", STACK))
    cells, next_cells = table["obs_picture"], table["next_obs_picture"]
    left, reached = picture_cells.from_cells(cells, next_cells, episode, step, stack, spec)
    is_end = (_numbers(table, "terminated") != 0) | (_numbers(table, "truncated") != 0)
    if (unknown(reached) & ~is_end & next_cells.is_null().to_numpy()).any():
        warn(
            "Rows are missing from some episodes, and held the next pictures of the rows before them, which now have "
            "no Bellman target. Filter a table of pictures by whole episodes, or pick rows with Memory.select."
        )
    return left, reached


def flag_count(names: Sequence[str]) -> int:
    """How many actions have both of a dataset's mask columns, for a table that has lost its metadata."""
    present, count = set(names), 0
    while {f"allowed_{count}", f"next_allowed_{count}"} <= present:
        count += 1
    return count


def extra_column(name: str, values: Any) -> pa.ChunkedArray:
    """Any sequence as an extra: NaN and None become null, and rows with several values become lists."""
    if isinstance(values, np.ndarray):
        values = values.copy() if values.ndim == 1 else values.tolist()
    try:
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"The extra column {name} cannot be stored: {brief(error)}.") from error


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    column = table[name]
    if pa.types.is_null(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float32())
    values = column.to_numpy()
    if values.dtype.kind not in "biuf":
        raise DataError(f"Column {name} must hold numbers, not {column.type}.")
    return values


def _matrix(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    # Stacked by column and transposed, so that reading and writing both copy contiguous memory.
    return np.stack([_numbers(table, name) for name in names]).T
