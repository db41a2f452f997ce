"""The rows of a streamed dataset that are in memory: a slice of every part, so that no stretch of the file leads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from action_gap.pictures import Pictures, compacted, concatenate_columns

# The pool holds as many rows as this many parts, and this many of its slices are drawn afresh for each shard.
PARTS_AT_ONCE = 8
# Neighbouring rows share their frames, so pictures are drawn in runs of about this many.
_RUN = 16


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
    Without `first`, every part is read at the start. A slice is that `share` of its part, if one is given.
    """

    def __init__(
        self,
        parts: int,
        first: Callable[[int], Slice | None] | None,
        read: Callable[[int], Any],
        seed: int,
        share: float | None = None,
    ) -> None:
        self._parts, self._first, self._read, self._seed, self._share = parts, first, read, seed, share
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
        if self._first and not reading:
            return self._first(part)
        if (columns := self._read(part)) is None or not (rows := len(columns[0])):
            return None
        count = min(math.ceil(rows * (self._share or 0)) or -(-rows * PARTS_AT_ONCE // self._parts), rows)
        rng = np.random.default_rng([self._seed, part, reading])
        if not any(isinstance(column, Pictures) for column in columns):
            kept = _spread(count, rows, rng)
            return Slice(_like(columns, [column[kept] for column in columns]), rows / count)
        kept = _runs(count, rows, rng)
        alone = iter(compacted([column[kept] for column in columns if isinstance(column, Pictures)]))
        taken = [next(alone) if isinstance(column, Pictures) else column[kept] for column in columns]
        return Slice(_like(columns, taken), rows / count)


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
