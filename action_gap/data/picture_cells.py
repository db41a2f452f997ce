"""Pictures to and from a table's binary columns, in which a cell holds only the frames that are new.

`picture_stack` says how many frames make a picture, and is negative if they lie along its last axis and not its first.
`obs_picture` has the newest of them. The rest are the newest of the step before or, at step 0, repeat the oldest given.
`next_obs_picture` is null where the next step's row has that picture, or there is none, and empty where it is unknown
all the same. Otherwise it has the frames that the row's own picture lacks. So whole episodes can be read by themselves.
"""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap import pictures
from action_gap.data.columns import STACK, Columns
from action_gap.data.episodes import continued
from action_gap.errors import DataError
from action_gap.pictures import Pictures, Stacking
from action_gap.spec import Spec

GROUP_BYTES = 2**22


def to_cells(columns: Columns) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """The columns `obs_picture`, `next_obs_picture` and `picture_stack` of validated rows."""
    left, reached = columns.observation, columns.next_observation
    count, goes_on = left.stacking.count, continued(columns)
    new = np.where(np.roll(goes_on, 1), _new_frames(np.roll(left.numbers, 1, axis=0), left.numbers), count)
    repeats = np.cumprod(left.numbers[:, 1:] == left.numbers[:, :1], axis=1).sum(axis=1)
    new = np.where(columns.step == 0, count - repeats, new)
    lacking = pictures.unknown(reached)
    is_null = np.where(goes_on, (reached.numbers == pictures.following(left).numbers).all(axis=1), lacking)
    next_new = np.where(is_null | lacking, 0, _new_frames(left.numbers, reached.numbers))
    stack = np.full(len(left), -count if left.stacking.axis else count, np.int16)
    return _cells(left, new), pc.if_else(is_null, None, _cells(reached, next_new)), stack


def _new_frames(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The fewest frames [N], and at least one, that turn each stack [N, count] into the one after."""
    count = before.shape[1]
    new = np.full(len(before), count)
    for shift in range(count - 1, 0, -1):
        new[(before[:, shift:] == after[:, :-shift]).all(axis=1)] = shift
    return new


def _cells(held: Pictures, new: np.ndarray) -> pa.Array:
    count = held.stacking.count
    frames = held.frames[held.numbers[np.arange(count) >= count - new[:, None]]]
    offsets = np.append(0, np.cumsum(new, dtype=np.int64)) * held.frames[0].nbytes
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(frames.view(np.uint8).ravel())]
    return pa.Array.from_buffers(pa.large_binary(), len(new), buffers)


def from_cells(
    cells: pa.ChunkedArray,
    next_cells: pa.ChunkedArray,
    episode: np.ndarray,
    step: np.ndarray,
    stack: np.ndarray,
    spec: Spec,
) -> tuple[Pictures, Pictures]:
    """Each row's picture and next picture. The rows may be in any order."""
    kinds, kind_of = np.unique(stack, return_inverse=True)
    if len(kinds) > 1:  # as when a part of a file saw no movement, and so no stacking
        groups = [np.flatnonzero(kind_of == kind) for kind in range(len(kinds))]
        parts = [
            from_cells(cells.take(at), next_cells.take(at), episode[at], step[at], stack[at], spec) for at in groups
        ]
        places = np.argsort(np.concatenate(groups))
        left, reached = pictures.concatenate_columns(parts)
        return left[places], reached[places]
    stacking = _stacking(kinds[0] if len(kinds) else 1, spec.shape)
    count, size = stacking.count, math.prod(spec.shape) // stacking.count
    new, next_new = (_counts(*each, size * spec.dtype.itemsize, count) for each in (("", cells), ("next_", next_cells)))
    frames = _frames([cells, next_cells], spec).reshape(-1, size)
    ends = np.cumsum(np.concatenate([new, next_new])).reshape(2, -1)
    order = np.lexsort((step, episode))
    follows = np.append(False, (np.diff(episode[order]) == 0) & (np.diff(step[order]) == 1))[: len(order)]
    new, next_new, ends = new[order], next_new[order], ends[:, order]
    if (cut_off := ~follows & (step[order] != 0) & (new > 0) & (new < count)).any():
        row = order[cut_off.argmax()]
        raise DataError(
            f"Step {step[row]} of episode {episode[row]} shares frames with the step before it, which is missing. "
            "Filter a table of stacked pictures by whole episodes, or pick rows with Memory.select."
        )
    left = _stacks(new, ends[0], follows, count)
    slots = np.arange(count)
    kept = np.take_along_axis(left, np.minimum(slots + next_new[:, None], count - 1), axis=1)
    reached = np.where(slots < count - next_new[:, None], kept, ends[1][:, None] - count + slots)
    reached[(next_new == 0) | (reached < 0).any(axis=1)] = -1
    is_next_row = np.flatnonzero(next_cells.is_null().to_numpy()[order] & np.roll(follows, -1))
    reached[is_next_row] = left[is_next_row + 1]
    found, places = Pictures(frames, left, stacking, spec.shape), np.argsort(order)
    return replace(found, numbers=left[places].astype(np.int32)), replace(
        found, numbers=reached[places].astype(np.int32)
    )


def _stacks(new: np.ndarray, ends: np.ndarray, follows: np.ndarray, count: int) -> np.ndarray:
    """The frames' numbers [N, count] for rows in time order, whose `new` frames are those just before `ends`."""
    total = np.cumsum(new)
    in_time = np.append(np.repeat(ends - total, new) + np.arange(new.sum()), -1)
    oldest = np.maximum.accumulate(np.where(follows, 0, total - new))
    places = np.maximum(total[:, None] - count + np.arange(count), oldest[:, None])
    return in_time[np.where(new[:, None] > 0, places, -1)]


def _stacking(stack: float, shape: tuple[int, ...]) -> Stacking:
    is_whole = abs(stack) >= 1 and stack % 1 == 0
    if not is_whole or (shape[-1] if stack < 0 else math.prod(shape)) % int(stack):
        raise DataError(f"Column {STACK} holds {stack}, which does not divide pictures of shape {shape}.")
    return Stacking(abs(int(stack)), -1 if stack < -1 else 0)


def _counts(prefix: str, cells: pa.ChunkedArray, frame_bytes: int, most: int) -> np.ndarray:
    """The number of frames [N] in each cell."""
    if pa.types.is_null(cells.type):
        return np.zeros(len(cells), np.int64)
    if not (pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)):
        raise DataError(f"Column {prefix}obs_picture must hold the bytes of frames, not {cells.type}.")
    counts, rest = np.divmod(pc.binary_length(cells).fill_null(0).to_numpy().astype(np.int64), frame_bytes)
    if (bad := (rest > 0) | (counts > most)).any():
        row = bad.argmax()
        raise DataError(
            f"Column {prefix}obs_picture has {counts[row] * frame_bytes + rest[row]:,} bytes at row {row}; it must "
            f"hold at most {most} frame(s) of {frame_bytes:,} bytes. Correct or remove such rows."
        )
    return counts


def _frames(columns: list[pa.ChunkedArray], spec: Spec) -> np.ndarray:
    """The values of all the cells, end to end."""
    assert spec.picture
    pieces = [np.empty(0, np.uint8)]
    for chunk in (chunk.drop_null() for column in columns for chunk in column.chunks):
        if len(chunk):
            _, offsets, data = chunk.buffers()
            offsets = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(chunk.type) else np.int32)
            pieces.append(np.frombuffer(data, np.uint8)[offsets[chunk.offset] : offsets[chunk.offset + len(chunk)]])
    values = np.concatenate(pieces)
    return spec.picture.cast(values if spec.dtype == bool else values.view(spec.dtype))
