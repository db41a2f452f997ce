"""`Dataset`: a stored dataset of any size, read a few whole episodes at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from action_gap import common_options as common
from action_gap.data import downsampling, parquet, tables
from action_gap.data.columns import Columns
from action_gap.data.downsampling import Downsampler
from action_gap.data.memory import Memory
from action_gap.data.metadata import from_json, has_masks
from action_gap.errors import DataError, warn, with_flags
from action_gap.files import DATASET, Output, PathLike
from action_gap.keywords import with_options
from action_gap.progress import tracked

# Rows times columns in one part: about 260,000 rows of the default dataset.
PART_CELLS = 5_000_000
PART_PICTURE_BYTES = 2**23


class Dataset:
    """A stored dataset of any size. Opening it reads no rows, `len` counts them, and it can stand wherever a path does.

    Args:
        path: A Parquet file, or a folder of shards.

    Attributes:
        path: Where it is.
        spec: What its observations and actions look like.
        metadata: Where its rows came from, and how they were downsampled.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._info: dict[str, Any] | None = None
        with self._named():
            self._files = parquet.RowGroups(path)
            self.spec, self.metadata = from_json(self._files.stored)
            self._masked = has_masks(self._files.stored)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r})"

    def __len__(self) -> int:
        return self._files.rows

    def parts(self) -> Iterator[Memory]:
        """All rows in order, as Memories of whole episodes."""
        parts = (read_part(self, index) for index in range(part_count(self)))
        return tracked(parts, f"Reading {self.path.name}", len(self), len)

    def episode(self, episode_id: int) -> Memory:
        """One episode as a `Memory`. Only the parts of the file that may hold it are read.

        Args:
            episode_id: Its number in the `episode` column.
        """
        with self._named():
            if not len(table := self._files.episode(episode_id)):
                raise DataError(f"There is no episode {episode_id}.")
            return Memory(tables.from_table(table, self.spec, self._masked), self.spec, self.metadata)

    def info(self) -> dict[str, Any]:
        """The summary that `actiongap info` prints."""
        self._info = self._info or _info_of(self.parts())
        return dict(self._info)

    @with_options()
    def downsample(
        self,
        out: PathLike,
        irresolution: int = downsampling.IRRESOLUTION_OPTION,
        *,
        gamma: float | None = downsampling.GAMMA_OPTION,
        mixed: str = downsampling.MIXED_OPTION,
        reducers: Mapping[str, str] | None = None,
        force: bool = common.FORCE,
    ) -> "Dataset":
        """Write what `Memory.downsample` would give, a few episodes at a time, and return the new dataset.

        Args:
            out: The file to write.
            reducers: As for `Memory.downsample`.
        """
        output = Output(out, DATASET, force=force, made_from=[self])
        windows = Downsampler(self.metadata, irresolution, gamma, mixed, reducers or {})
        return write_dataset(downsampled(self.parts(), windows), output)

    @cached_property
    def _edges(self) -> list[int]:
        """Each part's first row, and the end. A part starts with the first new episode of a row group."""
        size = max(PART_CELLS // max(len(self._files.schema), 1), 1)
        if self.spec.picture:
            size = min(size, PART_PICTURE_BYTES * len(self) // max(self._files.picture_bytes, 1))
        if len(self) <= size:
            return [0, len(self)]
        edges, previous, first = [0], -math.inf, 0
        for ids in self._files.column("episode"):
            if ids.dtype.kind not in "iuf" or not (ids[0] >= previous and (ids[1:] >= ids[:-1]).all()):
                warn(f"{self} is not sorted by episode, so it is read whole. Saving it from a Memory sorts it.")
                return [0, len(self)]
            start = first + int(np.searchsorted(ids, previous, "right"))
            first, previous = first + len(ids), ids[-1]
            if edges[-1] < start < first and first - edges[-1] > size:
                edges.append(start)
        return [*edges, len(self)]

    @contextmanager
    def _named(self, first_row: int = 0) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            counting = f", counting rows from row {first_row:,}" if first_row else ""
            raise DataError(f"{self}{counting}: {with_flags(error)}") from error


def part_count(dataset: Dataset) -> int:
    with dataset._named():
        return len(dataset._edges) - 1


def read_unchecked(dataset: Dataset, index: int) -> Columns:
    with dataset._named():
        return tables.from_table(dataset._files.read(*dataset._edges[index : index + 2]), dataset.spec, dataset._masked)


def read_part(dataset: Dataset, index: int) -> Memory:
    columns = read_unchecked(dataset, index)
    with dataset._named(dataset._edges[index]):
        return Memory(columns, dataset.spec, dataset.metadata)


def opened(dataset: Memory | PathLike) -> Memory | Dataset:
    return dataset if isinstance(dataset, Memory | Dataset) else Dataset(dataset)


def parts_of(dataset: Memory | Dataset) -> Iterator[Memory]:
    return iter([dataset]) if isinstance(dataset, Memory) else dataset.parts()


def downsampled(parts: Iterable[Memory], windows: Downsampler) -> Iterator[Memory]:
    """Mixed windows are reported once, after the last part."""
    for part in parts:
        if len(columns := windows(part._columns)):
            yield Memory(columns, part.spec, windows.metadata)
    windows.report()


def write_parts(parts: Iterable[Memory], path: Path) -> dict[str, Any]:
    """Write like parts, whose episodes follow one another, to one file. Returns its `info`."""
    is_whole = True

    def written(writer: parquet.Writer) -> Iterator[Memory]:
        nonlocal is_whole
        last_episode = None
        for part in parts:
            for table in tables.to_tables(part._columns, part.spec):
                writer.add(table, part._description())
            is_whole, last_episode = is_whole and part.episode_ids[0] != last_episode, part.episode_ids[-1]
            yield part

    with parquet.Writer(path) as writer:
        info = _info_of(written(writer))
    return info if is_whole else Dataset(path).info()


def write_dataset(parts: Iterable[Memory], output: Output) -> Dataset:
    with output.draft() as draft:
        info = write_parts(parts, draft)
    return summarised(output.shown, info)


def summarised(path: PathLike, info: dict[str, Any]) -> Dataset:
    """A dataset that was just written, and need not be read again for its `info`."""
    dataset = Dataset(path)
    dataset._info = info
    return dataset


def _info_of(parts: Iterable[Memory]) -> dict[str, Any]:
    infos, clusters = [], []
    for part in parts:
        infos.append(part.info())
        if part.metadata.cluster:
            clusters.append(np.unique(part.clusters))
    return joined_info(infos) | ({"clusters": len(np.unique(np.concatenate(clusters)))} if clusters else {})


def joined_info(infos: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """For parts that name no cluster, as those can share one."""
    infos = list(infos)
    counted = ("rows", "episodes", "terminated_episodes", "usable_transitions")
    totals = {name: sum(info[name] for info in infos) for name in counted}
    mean = sum(info["mean_return"] * (info["episodes"] / totals["episodes"]) for info in infos)
    exact = common_irresolutions(info["exact_irresolutions"] for info in infos)
    return infos[0] | totals | {"mean_return": mean, "exact_irresolutions": exact}


def common_irresolutions(exact: Iterable[list[int] | None]) -> list[int] | None:
    known = [set(found) for found in exact if found is not None]
    return sorted(set.intersection(*known)) if known else None
