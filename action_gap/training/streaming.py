"""Fitting to a dataset that is larger than memory: a sample to build the model from, and shuffled shards to learn."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from action_gap.data.columns import Columns, Fingerprint
from action_gap.data.dataset import Dataset, part_count, read_part
from action_gap.data.memory import Memory
from action_gap.offline.interface import Rows
from action_gap.progress import progress_bar

DEFAULT_GIGABYTES = 2.0
# A fit holds the columns, the transitions made of them, and the device's copy.
_COPIES, _CELL_BYTES = 3, 8
# Parts that are mixed on the device at a time. The sample is as large.
_PARTS_AT_ONCE = 8
# Steps of this size around a circle leave the smallest gaps, so shards soon visit every part.
_GOLDEN = (5**0.5 - 1) / 2


def needed_gigabytes(dataset: Dataset) -> float:
    return len(dataset) * len(dataset._files.schema) * _CELL_BYTES * _COPIES / 1e9


class Survey:
    """One pass that checks and hashes every row, and keeps a `sample` of random episodes and the extreme ones.

    Learners take bounds on values and actions from the sample, and give no value to an action that it lacks.
    """

    def __init__(self, dataset: Dataset, gamma: float) -> None:
        self._dataset, self._gamma = dataset, gamma
        self._fingerprint = Fingerprint()
        self._extremes: dict[Any, tuple[float, Columns]] = {}
        self._drawn: list[Columns] = []

    @property
    def fingerprint(self) -> str:
        return self._fingerprint.text()

    def parts(self) -> Iterator[Memory]:
        """Pass what is made of each part to `keep`."""
        with progress_bar(f"Reading {self._dataset.path.name}", len(self._dataset)) as advance:
            for part in self._dataset.parts():
                self._fingerprint.add(part._columns)
                yield part
                advance(len(part))

    def keep(self, part: Memory) -> None:
        columns, ids = part._columns, part.episode_ids
        episodes = ids[np.append(True, np.diff(ids) != 0)]
        count = math.ceil(len(episodes) * _PARTS_AT_ONCE / part_count(self._dataset))
        drawn = np.random.default_rng(len(self._drawn)).permutation(episodes)[:count]
        self._drawn.append(columns.take(np.flatnonzero(np.isin(ids, drawn))))
        for name, (score, row) in self._scores(part).items():
            if name not in self._extremes or score > self._extremes[name][0]:
                self._extremes[name] = score, columns.take(_around(ids, row))
        self._last = part

    def sample(self) -> Memory:
        drawn = Columns.concatenate(self._drawn)
        rest = {int(episode.episode[0]): episode for _, episode in self._extremes.values()}
        missing = [rest[number] for number in np.setdiff1d(list(rest), drawn.episode)]
        return Memory(Columns.concatenate([drawn, *missing]), self._last.spec, self._last.metadata)

    @property
    def extreme_episodes(self) -> list[int]:
        return [int(episode.episode[0]) for _, episode in self._extremes.values()]

    def _scores(self, part: Memory) -> dict[Any, tuple[float, int]]:
        rows = np.flatnonzero(part.usable) if part.usable.any() else np.arange(len(part))
        discount = np.where(part.terminated, 0.0, self._gamma**part.durations)
        measures = [part.rewards / np.maximum(1 - discount, 1e-9), part.terminated.astype(float)]
        scores: dict[Any, tuple[float, int]] = {}
        if part.spec.discrete:
            for action in np.flatnonzero(np.bincount(part.actions)).tolist():
                if self._extremes.get(action, (0,))[0] < 2:
                    score = (part.actions == action) * (1.0 + part.usable)
                    scores[action] = score.max(), int(score.argmax())
        else:
            measures += list(part.actions.T)
        for index, measure in enumerate(measures):
            for sign in (1, -1):
                row = int(rows[np.argmax(sign * measure[rows])])
                scores[index, sign] = sign * float(measure[row]), row
        return scores


class ShardFeed:
    """Shards of a few random parts each, read ahead in a thread. Which shard an update sees depends on its step alone.

    `prepare` makes of a part the episodes to learn from, or None. `restrict` may then narrow their masks.
    """

    def __init__(self, dataset: Dataset, prepare: Callable[[Memory], Memory | None], seed: int) -> None:
        self._dataset, self._prepare, self._seed = dataset, prepare, seed
        self.restrict: Callable[[Memory], Memory] = lambda episodes: episodes
        self._reader = ThreadPoolExecutor(1)
        self._loaded: tuple[Any, int] | None = None
        self._ahead: dict[tuple[int, int], Future] = {}

    def serve(self, loop: Any, rows: Rows) -> int:
        """Give the loop the shard for its step, and return the step at which the next is due."""
        every = max(loop.rows // loop.batch_size // 2, 1)
        number = loop.step // every
        if self._loaded != (loop, number):
            ready = self._ahead.get((id(loop), number)) or self._reader.submit(self._shard, number, loop.rows, rows)
            self._ahead = {(id(loop), number + 1): self._reader.submit(self._shard, number + 1, loop.rows, rows)}
            if (shard := ready.result()) is not None:
                loop.load(shard)
            self._loaded = loop, number
        return (number + 1) * every

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _shard(self, number: int, size: int, rows: Rows) -> Any:
        """`size` rows, since XLA compiles for one shape. Its parts are spread evenly, as files are often sorted."""
        count, pieces, rng = part_count(self._dataset), [], np.random.default_rng([self._seed, number])
        start = (np.random.default_rng(self._seed).random() + number * _GOLDEN) % 1
        for index in _spread(min(_PARTS_AT_ONCE, count), count, start):
            if (episodes := self._prepare(read_part(self._dataset, index))) is not None:
                pieces.append(rows(self.restrict(episodes)))
        if not (total := sum(len(piece[0]) for piece in pieces)):
            return None
        kept = _spread(size, total, rng.random(size))  # one start for all would fall in step with the episodes
        columns = [np.concatenate(column)[kept] for column in zip(*pieces, strict=True)]
        return getattr(pieces[0], "_make", tuple)(columns)


def _spread(count: int, among: int, starts: Any) -> np.ndarray:
    """An index from each of `count` equal stretches. With uniform `starts`, every index has the same chance."""
    return ((np.arange(count) + starts) * (among / count)).astype(np.int64).clip(max=among - 1)


def _around(ids: np.ndarray, row: int) -> np.ndarray:
    return np.arange(np.searchsorted(ids, ids[row]), np.searchsorted(ids, ids[row], "right"))
