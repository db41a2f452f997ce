"""How much of a source is read at once, and the sizes that it may declare."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from action_gap.errors import DataError
from action_gap.spec import MAX_FEATURES, refuse_above

# The most that is held in memory, and the size of the pieces in which a large source is read.
MAX_BYTES = 16 * 2**30
PIECE_BYTES = 160 * 2**20
MAX_COLUMNS = 16_384
# Deflate cannot pack tighter than about 1,032 to 1, so a file that declares more does not hold it.
_MAX_EXPANSION = 1100
# Constant columns do pack tighter in Parquet, and this much is harmless to read.
_ALWAYS_ALLOWED = 2**27
_IMAGE_SIDE = 16


def check_declared_bytes(declared: int, stored: int) -> None:
    if declared > max(_MAX_EXPANSION * stored, _ALWAYS_ALLOWED):
        raise DataError(f"The file declares {declared:,} bytes of data, more than it can hold. It is damaged.")


def refuse_lfs_pointer(path: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise DataError(
            f"{path.name} is only a Git LFS pointer: its data was not downloaded. Run `git lfs pull` in the repository."
        )


def batches(
    items: Iterable[Any], size: Callable[[Any], int] = lambda item: item.nbytes, limit: int | None = None
) -> Iterator[list[Any]]:
    """Consecutive items, until their sizes make a piece."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= (limit or PIECE_BYTES):
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def resumed(read: list[Any], rest: Iterator[Any]) -> Iterator[Any]:
    """Pieces that were read ahead, and then the rest. Unlike a chain, it lets go of each."""
    while read:
        yield read.pop(0)
    yield from rest


def within_limit(pieces: Iterable[Any], size: Callable[[Any], int] = lambda item: item.nbytes) -> Iterator[Any]:
    """For pieces that will all be held in memory."""
    total = 0
    for piece in pieces:
        refuse_above(total := total + size(piece), MAX_BYTES, "bytes of data to hold in memory")
        yield piece


def check_observation_shape(shape: Sequence[int]) -> None:
    """`shape` is that of one cell of a table."""
    if sum(side >= _IMAGE_SIDE for side in shape) >= 2:
        raise DataError(
            f"The observations are images, of shape {tuple(shape)}, which are not read from a table. "
            "Save the arrays with numpy.savez and import that, or pass them to Memory.from_arrays."
        )
    refuse_above(math.prod(shape), MAX_FEATURES, "observation features")
