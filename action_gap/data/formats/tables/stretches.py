"""Converting a long column on several cores, as Arrow's functions each use one and free the interpreter's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

# Fewer rows do not pay for a thread.
_LEAST_ROWS = 2**16


def by_stretches(convert: Callable[[pa.ChunkedArray], pa.ChunkedArray], column: pa.ChunkedArray) -> pa.ChunkedArray:
    """`convert` treats each cell by itself. Of several errors, the earliest rows' is raised."""
    if (count := min(pa.cpu_count(), len(column) // _LEAST_ROWS)) < 2:
        return convert(column)
    stretches = [column[len(column) * index // count : len(column) * (index + 1) // count] for index in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return pa.chunked_array([chunk for part in pool.map(convert, stretches) for chunk in part.chunks])
