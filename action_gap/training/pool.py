"""The rows of a streamed dataset that are in memory: slices from all over the file, so that no stretch of it leads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from action_gap.pictures import Pictures, compacted, concatenate_columns

# The pool holds as many rows as this many parts, and this many of its slices are drawn afresh for each shard.
PARTS_AT_ONCE = 8
# Neighbouring rows share their frames, so pictures are drawn in runs of about this many.
_RUN = 32
_SHARDS_A_SLICE = 4
_GOLDEN = (math.sqrt(5) - 1) / 2


class Slice(NamedTuple):
    """Some of a part's rows, as the columns that a loop takes. Each stands for `weight` rows of the part."""

    columns: Any
    weight: float

    @property
    def rows(self) -> int:
        return len(self.columns[0])


class Pool:
    """A slice of each of `parts` parts, which take turns at being read again.

    `first` gives a part's slice without reading the file, and `read` all its columns. Either may give None.
    """

    def __init__(self, parts: int, first: Callable[[int], Slice | None], read: Callable[[int], Any], seed: int) -> None:
        self._parts, self._first, self._read, self._seed = parts, first, read, seed
        self._first_turns = np.random.default_rng(seed).permutation(parts)
        self._slices: list[Slice | None] = [None] * parts
        self._readings = np.full(parts, -1)

    def shard(self, number: int, size: int) -> Any:
        """`size` rows, since XLA compiles for one shape, or None. They do not depend on which shards came before."""
        readings = np.ceil((number * PARTS_AT_ONCE - self._first_turns) / self._parts).astype(np.int64)
        for part in np.flatnonzero(readings != self._readings).tolist():
            self._slices[part], self._readings[part] = self._drawn(part, int(readings[part])), readings[part]
        slices = [found for found in self._slices if found and found.rows]
        return _mixed(slices, size, np.random.default_rng([self._seed, number])) if slices else None

    def _drawn(self, part: int, reading: int) -> Slice | None:
        if not reading:
            return self._first(part)
        if (columns := self._read(part)) is None or not (rows := len(columns[0])):
            return None
        count = min(-(-rows * PARTS_AT_ONCE // self._parts), rows)
        kept = _spread(count, rows, np.random.default_rng([self._seed, part, reading]))
        return Slice(_like(columns, [column[kept] for column in columns]), rows / count)


class PicturePool:
    """Slices of the parts that were read last, which together are that `share` of the dataset.

    So few pictures fit that a slice of every part would be a sliver, and a fit would meet the same few rows for ever.
    The parts take turns by the golden ratio, so that any few in a row are spread evenly over the file.
    """

    def __init__(self, parts: int, share: float, read: Callable[[int], Any], seed: int) -> None:
        self._read, self._seed, self._held = read, seed, min(PARTS_AT_ONCE * _SHARDS_A_SLICE, parts)
        self._share = min(share * parts / self._held, 1)
        self._turns = ((np.random.default_rng(seed).random() + _GOLDEN * np.arange(parts)) % 1).argsort().argsort()
        self._slices: dict[int, Slice | None] = {}

    def shard(self, number: int, size: int) -> Any:
        """As `Pool.shard`."""
        turns = range(number * PARTS_AT_ONCE, number * PARTS_AT_ONCE + self._held)
        self._slices = {turn: found for turn, found in self._slices.items() if turn in turns}
        self._slices |= {turn: self._drawn(turn) for turn in turns if turn not in self._slices}
        slices = [found for turn in turns if (found := self._slices[turn])]
        return _mixed(slices, size, np.random.default_rng([self._seed, number])) if slices else None

    def _drawn(self, turn: int) -> Slice | None:
        columns = self._read(int(self._turns[turn % len(self._turns)]))
        if columns is None or not (rows := len(columns[0])):
            return None
        kept = _runs(math.ceil(rows * self._share), rows, np.random.default_rng([self._seed, turn, 1]))
        taken = [column[kept] for column in columns]
        alone = iter(compacted([column for column in taken if isinstance(column, Pictures)]))
        taken = [next(alone) if isinstance(column, Pictures) else column for column in taken]
        return Slice(_like(columns, taken), rows / len(kept))


def _mixed(slices: list[Slice], size: int, rng: np.random.Generator) -> Any:
    """Each slice gives rows in proportion to those that it stands for."""
    shares = np.cumsum([0, *(found.rows * found.weight for found in slices)])
    counts = np.diff(np.floor(shares / shares[-1] * size + rng.random()).astype(np.int64).clip(max=size))
    kept = [_spread(count, found.rows, rng) for found, count in zip(slices, counts.tolist(), strict=True)]
    pieces = [[column[rows] for column in found.columns] for found, rows in zip(slices, kept, strict=True)]
    return _like(slices[0].columns, concatenate_columns(pieces))


def _runs(count: int, among: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices in runs with random gaps, from a random offset and round the end, so that each is as likely."""
    runs = -(-count // _RUN)
    skipped = np.sort(rng.integers(among - count + 1, size=runs))
    return (rng.integers(among) + np.arange(count) + skipped[np.arange(count) * runs // count]) % among


def _spread(count: int, among: int, rng: np.random.Generator) -> np.ndarray:
    """A random index from each of `count` equal stretches. One offset for all would fall in step with the episodes."""
    return ((np.arange(count) + rng.random(count)) * (among / max(count, 1))).astype(np.int64).clip(max=among - 1)


def _like(original: Any, columns: list[np.ndarray]) -> Any:
    return getattr(original, "_make", tuple)(columns)
