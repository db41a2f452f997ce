"""Cutting a table that is too large for memory into pieces of whole episodes."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from action_gap.data.formats import limits
from action_gap.data.formats.limits import batches, within_limit
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import TableSource, natural_order
from action_gap.data.spelling import bare
from action_gap.progress import tracked

_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0+)?")


class Shelf:
    """Blocks that wait on disk, so that they can be read more than once. They are put there on entry."""

    def __init__(self, blocks: Iterable[TableSource]) -> None:
        self._blocks = blocks
        self._stored: list[tuple[Path, TableSource]] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            for number, block in enumerate(self._blocks):
                self._stored.append((_store(block, Path(scratch, str(number))), block.take(np.arange(0))))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[TableSource]:
        return (_load(*each) for each in self._stored)

    def __reversed__(self) -> Iterator[TableSource]:
        return (_load(*each) for each in reversed(self._stored))

    def columns(self, names: Collection[str]) -> TableSource:
        """All the rows of a few columns."""
        return TableSource.joined(list(within_limit(_load(*each, names) for each in self._stored))).only(names)


def in_order(blocks: Iterator[TableSource], whole_episodes: Callable[[TableSource], int]) -> Iterator[TableSource]:
    """For rows that are in time order. Each block's last episode is carried over to the next."""
    held = next(blocks)
    for block in blocks:
        # A stub at either end of the table may show no episode's end, so it stays with its neighbour.
        has_stub = 2 * min(held.nbytes, block.nbytes) < limits.PIECE_BYTES and held.nbytes < 2 * limits.PIECE_BYTES
        if count := 0 if has_stub else whole_episodes(held):
            yield held.take(np.arange(count))
        held = TableSource.joined(list(within_limit([held.take(np.arange(count, len(held))), block])))
    yield held


def by_episode(blocks: Iterator[TableSource], column: str) -> Iterator[TableSource]:
    """For rows in any order. They are dealt out on disk, and the pieces come in the order of their episodes' ids."""
    with tempfile.TemporaryDirectory() as scratch:
        sizes: Counter[str] = Counter()
        stored: list[Path] = []
        for block in blocks:
            labels, codes = _ids(block, column)
            sizes.update(dict(zip(labels, (np.bincount(codes) * block.nbytes // len(block)).tolist(), strict=True)))
            stored.append(_store(block, Path(scratch, str(len(stored)))))
        like = block.take(np.arange(0))
        groups = list(batches(sorted(sizes, key=_rank), sizes.__getitem__))
        group_of = {_meeting_key(label): number for number, labels in enumerate(groups) for label in labels}
        dealt: list[list[Path]] = [[] for _ in groups]
        for path in tracked(stored, "Sorting rows into episodes", len(stored)):
            block = _take_back(path, like)
            labels, codes = _ids(block, column)
            places = np.array([group_of[_meeting_key(label)] for label in labels])[codes]
            order = np.argsort(places, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
                dealt[places[rows[0]]].append(_store(block.take(rows), Path(f"{path}-{places[rows[0]]}")))
        for paths in tracked(filter(None, dealt), "Importing episodes", len(dealt)):
            yield TableSource.joined(list(within_limit(_take_back(path, like) for path in paths)))


def _ids(block: TableSource, column: str) -> tuple[list[str], np.ndarray]:
    cells = Cells(block, column)
    labels, codes = cells.labels()
    cells.refuse_any(codes < 0, "Every row needs its episode.")
    return list(map(bare, labels)), codes


def _meeting_key(label: str) -> str:
    """Ids that may be one, typed in two cases or broken by a tab, must meet to be told apart."""
    return label.casefold().replace(" ", "")


def _rank(label: str) -> tuple[int, Any]:
    return (0, int(label.partition(".")[0])) if _NUMBER.fullmatch(label) else (1, natural_order(label))


def _store(source: TableSource, path: Path) -> Path:
    table = pa.table([source.rows, *source.columns.values()], names=["", *source.columns])
    with pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table)
    return path


def _load(path: Path, like: TableSource, only: Collection[str] | None = None) -> TableSource:
    with pa.OSFile(str(path)) as file:
        names = pa.ipc.open_file(file).schema.names
        fields = [index for index, name in enumerate(names) if not index or only is None or name in only]
        table = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields)).read_all()
    columns = dict(zip(table.column_names[1:], table.columns[1:], strict=True))
    return replace(like, columns=columns, rows=table[0].to_numpy())


def _take_back(path: Path, like: TableSource) -> TableSource:
    source = _load(path, like)
    path.unlink()
    return source
