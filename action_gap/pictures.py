"""Arrays of pictures in which each frame is held once, and rows hold the numbers of their frames."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

_CHUNK_BYTES = 2**23
_MOST_STACKED = 32
_JUDGED_PAIRS = 64


class Stacking(NamedTuple):
    """A picture is `count` frames, oldest first, along its first `axis` (0) or its last (-1)."""

    count: int = 1  # type: ignore[assignment]
    axis: int = 0

    def split(self, pictures: Any, xp: Any = np) -> Any:
        """Pictures [B, ...] as flat frames [B, count, size]. `xp` is NumPy or `keras.ops`."""
        size = math.prod(pictures.shape[1:]) // self.count
        if self.axis:
            channels = pictures.shape[-1] // self.count
            pictures = xp.transpose(xp.reshape(pictures, (-1, size // channels, self.count, channels)), (0, 2, 1, 3))
        return xp.reshape(pictures, (-1, self.count, size))

    def joined(self, frames: Any, shape: tuple[int, ...], xp: Any = np) -> Any:
        """Flat frames [B, count, size] as pictures [B, *shape]."""
        if self.axis:
            channels = shape[-1] // self.count
            frames = xp.reshape(frames, (-1, self.count, frames.shape[-1] // channels, channels))
            frames = xp.transpose(frames, (0, 2, 1, 3))
        return xp.reshape(frames, (-1, *shape))

    @classmethod
    def shown_by(cls, left: np.ndarray, reached: np.ndarray) -> Self | None:
        """What most steps between these pictures show, by dropping a frame and adding one. None if none changes.

        A wrong answer costs only room, since frames are shared only where they are equal.
        """
        moves = (left != reached).reshape(len(left), -1).any(axis=1)
        if not moves.any():
            return None
        shape = left.shape[1:]
        is_plane_first = len(shape) == 3 and shape[1] != shape[2] and (shape[0] == shape[1] or shape[2] < shape[0])
        axis = -1 if is_plane_first else 0
        # The rows of one picture may scroll, and are no stack.
        most = _MOST_STACKED if len(shape) > 2 else min(shape[-1] // 4, _MOST_STACKED) * (shape[0] * 4 <= shape[-1])
        for count in range(most, 1, -1):
            if shape[axis] % count == 0:
                before, after = (cls(count, axis).split(each[moves]) for each in (left, reached))
                if (before[:, 1:] == after[:, :-1]).all(axis=(1, 2)).mean() > 0.5:
                    return cls(count, axis)
        return cls()


@dataclass(frozen=True, eq=False, repr=False)
class Pictures(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array [N, ...] of pictures, which are put together from their frames only when they are asked for.

    Some of its rows, such as `pictures[:100]`, are `Pictures` again, and copy no frame. One row is a NumPy array.
    `numpy.asarray`, arithmetic and the methods of arrays work on a copy of all the rows. A picture that is unknown,
    such as an end state that was not logged, reads as zeros.
    """

    frames: np.ndarray  # [F, size]
    numbers: np.ndarray  # [N, count], and -1 where the picture is unknown
    stacking: Stacking
    each_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and then the shape of one picture."""
        return len(self), *self.each_shape

    @property
    def dtype(self) -> np.dtype:
        """The type of a pixel."""
        return self.frames.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values in all the rows."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What the rows would take as one NumPy array."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<Pictures: shape {self.shape}, {self.dtype}>"

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and key and isinstance(key[0], slice | int | np.integer):
            return np.asarray(self[key[0]])[(slice(None),) * isinstance(key[0], slice) + key[1:]]
        if isinstance(key, int | np.integer):
            return np.asarray(self[[key]])[0]
        if isinstance(key, slice) or (not isinstance(key, tuple) and np.ndim(key) == 1):
            return replace(self, numbers=self.numbers[key])
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        frames = self.frames[self.numbers]
        frames[unknown(self)] = 0
        return np.asarray(self.stacking.joined(frames, self.each_shape), dtype)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Pictures) for each in options.get("out", ())):
            raise ValueError("Pictures are read-only. Change a copy that numpy.asarray makes.")
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Pictures) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"Pictures have no attribute {name!r}")
        return getattr(np.asarray(self), name)


class Reel:
    """Takes pictures as they come, and keeps each distinct frame once. It sees by itself whether they are stacks."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, stacking: Stacking | None = None) -> None:
        self._shape, self._dtype, self._stacking = shape, np.dtype(dtype), stacking
        self._seen: dict[bytes, int] = {}
        self._numbers: list[int] = []

    def __len__(self) -> int:
        return len(self._numbers) // (self._stacking or Stacking()).count

    def add(self, pictures: Any) -> np.ndarray:
        """Keep pictures [B, ...] of the reel's type, and return their rows [B] among all that it has."""
        first, seen = len(self), self._seen
        for chunk in chunks(pictures):
            frames = np.ascontiguousarray((self._stacking or Stacking()).split(chunk))
            frames = frames.view(f"V{frames[0, 0].nbytes}").ravel().tolist()
            self._numbers += [seen.setdefault(frame, len(seen)) for frame in frames]
        return np.arange(first, len(self))

    def add_steps(self, left: Any, reached: Any) -> tuple[np.ndarray, np.ndarray]:
        """The same for the two ends of some steps."""
        self.learn(left, reached)
        return self.add(left), self.add(reached)

    def learn(self, left: Any, reached: Any) -> None:
        """Settle the stacking, if these are the first steps that change a picture."""
        if self._stacking:
            return
        rows = max(min(_JUDGED_PAIRS, _CHUNK_BYTES // (math.prod(self._shape) * self._dtype.itemsize)), 1)
        for first in range(0, len(left), rows):
            if found := Stacking.shown_by(*(np.asarray(each[first : first + rows]) for each in (left, reached))):
                earlier = self.pictures()
                self._stacking, self._seen, self._numbers = found, {}, []
                self.add(earlier)
                return

    def pictures(self) -> Pictures:
        stacking = self._stacking or Stacking()
        frames = np.frombuffer(b"".join(self._seen), self._dtype).reshape(-1, math.prod(self._shape) // stacking.count)
        return Pictures(frames, np.array(self._numbers, np.int32).reshape(-1, stacking.count), stacking, self._shape)


def held(pictures: Any, reached: Any = None, cast: Callable[[np.ndarray], np.ndarray] = np.asarray) -> list[Pictures]:
    """Arrays [N, ...] of pictures in time order, and of any that they led to, with each frame once.

    The arrays are read a part at a time, and `cast` gives each part the type to keep.
    """
    reel = Reel(tuple(pictures.shape[1:]), cast(np.asarray(pictures[:1])).dtype)
    reel.learn(*((pictures[:-1], pictures[1:]) if reached is None else (pictures, reached)))
    given = [each for each in (pictures, reached) if each is not None]
    rows = [np.concatenate([reel.add(cast(chunk)) for chunk in chunks(each)]) for each in given]
    found = reel.pictures()
    return [found[own] for own in rows]


def chunks(pictures: Any) -> Iterator[np.ndarray]:
    """All the rows as NumPy arrays, a few megabytes at a time."""
    rows = max(_CHUNK_BYTES // max(math.prod(pictures.shape[1:]) * pictures.dtype.itemsize, 1), 1)
    return (np.asarray(pictures[first : first + rows]) for first in range(0, len(pictures), rows))


def unknown(states: Any) -> np.ndarray:
    """The rows [N] of features or pictures that a log lacks."""
    return states.numbers[:, 0] < 0 if isinstance(states, Pictures) else np.isnan(states[:, 0])


def identities(states: Any) -> np.ndarray:
    """Numbers [N, ...] that are equal only for equal states: features themselves, or the numbers of the frames."""
    return states.numbers if isinstance(states, Pictures) else states


def forgotten(states: Any, rows: np.ndarray) -> Any:
    """Features or pictures in which the `rows` [N] that are true are unknown."""
    if isinstance(states, Pictures):
        return replace(states, numbers=np.where(rows[:, None], np.int32(-1), states.numbers))
    return np.where(rows[:, None], np.float32(np.nan), states)


def following(states: Any) -> Any:
    """For each row of features or pictures, the next row's. The last gets the first's."""
    if isinstance(states, Pictures):
        return replace(states, numbers=np.roll(states.numbers, -1, axis=0))
    return np.roll(states, -1, axis=0)


def differing(states: Any, others: Any) -> np.ndarray:
    """The rows [N] in which two arrays of features or pictures differ. Unknown states are alike."""
    if not isinstance(states, Pictures):
        return ((states != others) & ~(np.isnan(states) & np.isnan(others))).any(axis=1)
    states, others = shared([states, others])
    rows = (states.numbers != others.numbers).any(axis=1)
    rows[rows] = digests(states[rows]) != digests(others[rows])
    return rows


def known_or(states: Any, others: Any) -> Any:
    """Features or pictures, with those of the `others` in the rows that are unknown."""
    if not isinstance(states, Pictures):
        return np.where(np.isnan(states), others, states)
    states, others = shared([states, others])
    return replace(states, numbers=np.where(states.numbers < 0, others.numbers, states.numbers))


def concatenate(parts: Sequence[Any]) -> Any:
    """The rows of all the parts, which are all arrays or all `Pictures`."""
    if not isinstance(parts[0], Pictures):
        return np.concatenate(parts)
    parts = shared(parts)
    return replace(parts[0], numbers=np.concatenate([part.numbers for part in parts]))


def concatenate_columns(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """Each column of all the parts. Those that are `Pictures` share one array of frames."""
    alike = iter(shared([column for part in parts for column in part if isinstance(column, Pictures)]))
    parts = [[next(alike) if isinstance(column, Pictures) else column for column in part] for part in parts]
    return [concatenate(pieces) for pieces in zip(*parts, strict=True)]


def shared(parts: Sequence[Pictures]) -> list[Pictures]:
    """The same pictures, all drawn from one array of frames."""
    return list(parts) if all(part.frames is parts[0].frames for part in parts) else compacted(parts)


def compacted(parts: Sequence[Pictures]) -> list[Pictures]:
    """The same pictures, drawn from one new array that has only the frames which they show."""
    if not parts:
        return []
    finest = max(part.stacking for part in parts)
    if others := [part for part in parts if part.stacking != finest]:
        cut = iter(restacked(others, finest))
        parts = [part if part.stacking == finest else next(cut) for part in parts]
    sources = {id(part.frames): part.frames for part in parts}
    # Each has a place to spare at its end, which the number -1 finds.
    used = {key: np.zeros(len(frames) + 1, bool) for key, frames in sources.items()}
    for part in parts:
        used[id(part.frames)][part.numbers] = True
    total = sum(int(marks[:-1].sum()) for marks in used.values())
    kept, first, places = np.zeros((max(total, 1), parts[0].frames.shape[1]), parts[0].dtype), 0, {}
    for key, frames in sources.items():
        rows = np.flatnonzero(used[key][:-1])
        np.take(frames, rows, axis=0, out=kept[first : first + len(rows)], mode="clip")  # "raise" would buffer a copy
        places[key] = np.append(first + np.cumsum(used[key][:-1]) - 1, -1).astype(np.int32)
        first += len(rows)
    return [replace(part, frames=kept, numbers=places[id(part.frames)][part.numbers]) for part in parts]


def restacked(parts: Sequence[Pictures], stacking: Stacking) -> list[Pictures]:
    """The same pictures, cut into frames in another way."""
    reel = Reel(parts[0].each_shape, parts[0].dtype, stacking)
    rows = [reel.add(part) for part in parts]
    pictures = reel.pictures()
    return [forgotten(pictures[own], unknown(part)) for own, part in zip(rows, parts, strict=True)]


def digests(pictures: Pictures) -> np.ndarray:
    """A SHA-256 [N] of each picture, which does not depend on how its frames are held. Zeros where it is unknown."""
    numbers = np.ascontiguousarray(pictures.numbers)
    _, first, places = np.unique(numbers.view(f"V{numbers.shape[1] * numbers.itemsize}")[:, 0], True, True)
    distinct = (np.ascontiguousarray(chunk) for chunk in chunks(pictures[first]))
    found = np.array([hashlib.sha256(picture).digest() for chunk in distinct for picture in chunk], "V32")[places]
    found[unknown(pictures)] = bytes(32)
    return found
