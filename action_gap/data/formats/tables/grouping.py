"""Cutting a table that is too large for memory into pieces of whole episodes."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap.data.formats.limits import batches, within_limit
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import TableSource, natural_order

_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0+)?")


def in_order(blocks: Iterator[TableSource], whole_episodes: Callable[[TableSource], int]) -> Iterator[TableSource]:
    """For rows that are in time order. Each block's last episode is carried over to the next."""
    held = next(blocks)
    for block in blocks:
        if count := whole_episodes(held):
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
        group_of = {label: number for number, labels in enumerate(groups) for label in labels}
        dealt: list[list[Path]] = [[] for _ in groups]
        for path in stored:
            block = _take_back(path, like)
            labels, codes = _ids(block, column)
            places = np.array([group_of[label] for label in labels])[codes]
            order = np.argsort(places, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
                dealt[places[rows[0]]].append(_store(block.take(rows), Path(f"{path}-{places[rows[0]]}")))
        for paths in dealt:
            yield TableSource.joined(list(within_limit(_take_back(path, like) for path in paths)))


def _ids(block: TableSource, column: str) -> tuple[list[str], np.ndarray]:
    cells = Cells(block, column)
    labels, codes = cells.labels()
    cells.refuse_any(codes < 0, "Every row needs its episode.")
    return labels, codes


def _rank(label: str) -> tuple[int, Any]:
    return (0, int(label.partition(".")[0])) if _NUMBER.fullmatch(label) else (1, natural_order(label))


def _store(source: TableSource, path: Path) -> Path:
    table = pa.table([source.rows, *source.columns.values()], names=["", *source.columns])
    with pa.ipc.new_stream(str(path), table.schema) as file:
        file.write_table(table)
    return path


def _take_back(path: Path, like: TableSource) -> TableSource:
    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    path.unlink()
    columns = dict(zip(table.column_names[1:], table.columns[1:], strict=True))
    return replace(like, columns=columns, rows=table[0].to_numpy())
