"""Converting a long column on several cores, as Arrow's functions each use one and free the interpreter's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

T = TypeVar("T")
# It treats each cell by itself.
Conversion = Callable[[pa.ChunkedArray], pa.ChunkedArray]

_STRETCH_ROWS = 2**17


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
