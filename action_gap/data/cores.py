"""Work on several cores, as Arrow's functions each use one and free the interpreter's lock."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

T = TypeVar("T")
# It treats each cell by itself.
Conversion = Callable[[pa.ChunkedArray], pa.ChunkedArray]

_STRETCH_ROWS = 2**17


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """`work` runs beside the block, which gets a call that waits for its result. If both fail, its error is raised."""
    with ThreadPoolExecutor(1) as pool:
        held: list[Future[T]] = [Future()]
        try:
            held[0] = pool.submit(work)
        except RuntimeError:  # no thread starts once Python is exiting, which is when some programs save
            held[0].set_result(work())
        try:
            yield lambda: held[0].result()
        finally:
            # A future that kept its error would form a cycle with the callers' frames, and keep their files open.
            if held[0].exception():
                held.pop().result()


def converted(column: pa.ChunkedArray, convert: Conversion) -> pa.ChunkedArray:
    parts = _for_each_stretch(len(column), lambda rows: convert(column[rows]))
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def converted_to_numpy(column: pa.ChunkedArray, convert: Conversion, dtype: DTypeLike) -> np.ndarray:
    """No whole column is made on the way, since fresh memory is slow to touch."""
    values = np.empty(len(column), dtype)
    _for_each_stretch(len(column), lambda rows: np.copyto(values[rows], convert(column[rows]).to_numpy(), "safe"))
    return values


def _for_each_stretch(rows: int, work: Callable[[slice], T]) -> list[T]:
    if rows <= _STRETCH_ROWS:
        return [work(slice(None))]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, (slice(first, first + _STRETCH_ROWS) for first in range(0, rows, _STRETCH_ROWS))))
