"""Fitting to a dataset that is larger than memory: a sample to build the model from, and mixed shards to learn from."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from action_gap.data import dataset as datasets
from action_gap.data.clusters import without_other_extras
from action_gap.data.columns import Columns, Fingerprint
from action_gap.data.dataset import Dataset, part_count, read_part
from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.inference.folds import some_rows
from action_gap.offline.configs import FitConfig, RegressionConfig
from action_gap.offline.interface import Rows
from action_gap.offline.setting_aside import extreme_rows
from action_gap.progress import progress_bar
from action_gap.training.pool import PARTS_AT_ONCE, PicturePool, Pool, Slice

DEFAULT_GIGABYTES = 2.0
# A fit holds the columns, the transitions made of them, and the device's copy.
_COPIES, _CELL_BYTES = 3, 8
# Frames are held three times on their way to the device. The rest is room for a convolutional network at work.
_PICTURE_COPIES = 7
_USUAL_BATCH = 32


def needed_gigabytes(dataset: Dataset) -> float:
    frames = dataset._files.picture_bytes * _PICTURE_COPIES if dataset.spec.picture else 0
    return (len(dataset) * len(dataset._files.schema) * _CELL_BYTES * _COPIES + frames) / 1e9


def refuse_large_pictures(data: Memory | Dataset, config: FitConfig, gigabytes: float) -> None:
    """Even a stream holds a whole batch, as a network computes with it, and reads whole episodes."""
    if not (picture := data.spec.stacked(config.frames).picture):
        return
    batch = getattr(config, "batch_size", None) or _USUAL_BATCH
    need = batch * picture.frames * math.prod(picture.shape) * np.float32().itemsize / 1e9
    what, way = f"A batch of {batch:,} pictures of {picture.describe()}", "lower --batch-size"
    if isinstance(data, Dataset) and needed_gigabytes(data) > gigabytes:
        longest = int(np.unique(np.concatenate([*data._files.column("episode")]), return_counts=True)[1].max())
        each = data._files.picture_bytes / len(data) * _COPIES / 1e9
        summed = min(min(_rows_ahead(config), longest) * PARTS_AT_ONCE, len(data))
        need, what, way = max(
            (need, what, way),
            (longest * each, f"An episode of {longest:,} pictures of {picture.describe()}", "log shorter episodes"),
            (summed * each, f"Regression on episodes of up to {longest:,} pictures", "lower --horizon"),
            key=lambda cause: cause[0],
        )
    if need > gigabytes:
        raise DataError(
            f"{what} needs {need:.2g} GB, and --max-memory is {gigabytes:g}. Raise that, {way}, or shrink the "
            "pictures, as Gymnasium's ResizeObservation and GrayscaleObservation do."
        )


def _rows_ahead(config: FitConfig) -> float:
    """How many later rows a row's target needs."""
    return config.horizon - 1 if isinstance(config, RegressionConfig) else 0


def _pooled_share(dataset: Dataset) -> float:
    """Of the rows of a dataset of pictures. It does not count parts, since a long episode makes a large one."""
    return PARTS_AT_ONCE * datasets.PART_PICTURE_BYTES / dataset._files.picture_bytes


class Draw(NamedTuple):
    """The `episodes` that a part gave to the sample, out of the `among` that it has."""

    episodes: np.ndarray
    among: int


class Survey:
    """One pass that checks and hashes every row, and keeps a `sample` of random episodes and the extreme ones.

    Learners take bounds on values and actions from the sample, and give no value to an action that it lacks.
    `draws` says what each part gave, by its index. Pictures take so much room that many a part gives none, and a long
    episode only a stretch, with any later rows that its targets need.
    """

    def __init__(self, dataset: Dataset, config: FitConfig) -> None:
        self._dataset, self._gamma, self._ahead = dataset, config.gamma, _rows_ahead(config)
        self._fingerprint = Fingerprint()
        self._extremes: dict[Any, tuple[float, Columns]] = {}
        self._drawn: list[Columns] = []
        self.draws: dict[int, Draw] = {}
        self._owed = 0.0

    @property
    def fingerprint(self) -> str:
        return self._fingerprint.text()

    def parts(self) -> Iterator[Memory]:
        """Pass what is made of each part to `keep`."""
        with progress_bar("Reading"):
            for index, part in enumerate(self._dataset.parts()):
                self._index = index
                self._fingerprint.add(part._columns, part._named_clusters)
                yield part

    def keep(self, part: Memory) -> None:
        columns, ids = part._columns, part.episode_ids
        episodes = ids[np.append(True, np.diff(ids) != 0)]
        self._owed += len(episodes) * PARTS_AT_ONCE / part_count(self._dataset)
        count = max(math.ceil(self._owed), 0)
        self._owed = self._owed - count if part.spec.picture else 0.0
        # Not the run's seed, since the held-out set is taken from this draw.
        drawn = episodes[some_rows(len(episodes), count, self._index)]
        self.draws[self._index] = Draw(np.sort(drawn), len(episodes))
        rows = np.flatnonzero(np.isin(ids, drawn))
        if part.spec.picture and count:
            rng = np.random.default_rng(self._index)
            rows = np.concatenate([self._around(part, rng.choice(rows[ids[rows] == each])) for each in np.sort(drawn)])
        self._drawn.append(columns.take(rows).compacted())
        for name, (score, row) in extreme_rows(part, self._gamma).items():
            if name not in self._extremes or score > self._extremes[name][0]:
                self._extremes[name] = score, columns.take(self._around(part, row)).compacted()
        self._last = part.spec, part.metadata

    def _around(self, part: Memory, row: int) -> np.ndarray:
        """The rows of that row's episode."""
        ids = part.episode_ids
        first, end = np.searchsorted(ids, ids[row]), np.searchsorted(ids, ids[row], "right")
        most = (
            math.ceil(len(self._dataset) * _pooled_share(self._dataset) / PARTS_AT_ONCE) if part.spec.picture else end
        )
        first = max(min(row - most // 2, end - most), first)
        return np.arange(first, int(min(first + most + self._ahead, end)))

    def sample(self, is_fair: bool = False) -> Memory:
        """If it `is_fair`, it has only the random episodes."""
        extremes = {(rows.episode[0], rows.step[0]): rows for _, rows in self._extremes.values() if not is_fair}
        rows = Columns.concatenate([*self._drawn, *extremes.values()])
        order = np.lexsort((rows.step, rows.episode))
        is_new = np.append(True, (np.diff(rows.episode[order]) != 0) | (np.diff(rows.step[order]) != 0))
        return Memory(rows.take(order[is_new]), *self._last)


class ShardFeed:
    """Shards of a `Pool` of all the parts, made ahead in a thread. Which one an update sees depends on its step alone.

    The pool starts as the survey's `draws`, which are in the `sample`. `prepare` makes of a part the rows to learn
    from. `restrict` may then narrow their masks.
    """

    def __init__(
        self,
        dataset: Dataset,
        sample: Memory,
        draws: dict[int, Draw],
        prepare: Callable[[Memory], Memory | None],
        seed: int,
    ) -> None:
        self._dataset, self._sample, self._draws, self._prepare, self._seed = dataset, sample, draws, prepare, seed
        self.restrict: Callable[[Memory], Memory] = lambda episodes: episodes
        self._episodes_left_out = self._clusters_left_out = np.empty(0, np.int64)
        self._reader = ThreadPoolExecutor(1)
        self._loop: Any = None
        self._number = -1
        self._next: Future | None = None

    def keep_to(self, kept: Memory) -> None:
        """Leave out the sample's other episodes, and all of any cluster that has none among the `kept`."""
        sample = self._sample
        self._episodes_left_out = np.setdiff1d(sample.episode_ids, kept.episode_ids)
        self._clusters_left_out = np.setdiff1d(sample.clusters, kept.clusters)

    def serve(self, loop: Any, rows: Rows) -> int:
        """Give the loop the shard for its step, and return the step at which the next is due."""
        every = max(loop.rows // loop.batch_size // 2, 1)
        number = loop.step // every
        if loop is not self._loop or number != self._number:
            shard = self._next.result() if self._next else None  # after which the thread has let go of the pool
            if loop is not self._loop:
                first, read = partial(self._first_slice, rows), partial(self._read, rows)
                parts = part_count(self._dataset)
                if self._dataset.spec.picture:
                    self._pool: PicturePool | Pool = PicturePool(parts, _pooled_share(self._dataset), read, self._seed)
                else:
                    self._pool = Pool(parts, first, read, self._seed)
            if loop is not self._loop or number != self._number + 1:
                shard = self._pool.shard(number, loop.rows)  # here, where Ctrl-C can stop a resumed fit's long read
            self._loop, self._number = loop, number
            if shard is not None:
                loop.load(shard)  # first, so that its copies are gone when the thread makes the next
            self._next = self._reader.submit(self._pool.shard, number + 1, loop.rows)
        return (number + 1) * every

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _first_slice(self, rows: Rows, part: int) -> Slice | None:
        if (draw := self._draws.get(part)) is None:
            return None
        ids = self._sample.episode_ids
        first, end = np.searchsorted(ids, [draw.episodes[0], draw.episodes[-1] + 1])
        kept = first + np.flatnonzero(np.isin(ids[first:end], draw.episodes))
        sample = self._sample
        columns = without_other_extras(sample._columns, sample.metadata.cluster).take(kept)
        if not len(kept) or not (episodes := self._learned(Memory(columns, sample.spec, sample.metadata))):
            return None
        drawn, left = len(draw.episodes), episodes.episode_count
        # A cluster that is left out takes as large a share of the part's other episodes as of those drawn.
        weight = draw.among / drawn if sample.metadata.cluster else (draw.among - drawn + left) / left
        return Slice(rows(episodes), weight)

    def _read(self, rows: Rows, part: int) -> Any:
        episodes = self._prepare(read_part(self._dataset, part))
        return rows(learned) if episodes and (learned := self._learned(episodes)) else None

    def _learned(self, episodes: Memory) -> Memory | None:
        is_out = np.isin(episodes.episode_ids, self._episodes_left_out)
        is_out |= np.isin(episodes.clusters, self._clusters_left_out)
        return None if is_out.all() else self.restrict(episodes.select(~is_out) if is_out.any() else episodes)
