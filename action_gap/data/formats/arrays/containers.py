"""Named arrays in HDF5 and NPZ files. Their declared sizes are checked first, and rows are read on demand."""

import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.data.formats.limits import MAX_BYTES, check_declared_bytes, refuse_lfs_pointer
from action_gap.errors import DataError, brief
from action_gap.spec import Picture, refuse_above

_OBSERVATIONS = re.compile(r"(episode_\d+/)?(obs|observations?)(_\d+)*(/.*)?", re.IGNORECASE)
_DAMAGE = (OSError, ValueError, TypeError, KeyError, EOFError, RuntimeError, SyntaxError)


@dataclass(frozen=True)
class Stored:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    reader: Callable[[int, tuple[int, ...]], np.ndarray]  # from a first row and the shape wanted

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        shape = self.shape if stop is None else (stop - start, *self.shape[1:])
        refuse_above(math.prod(shape) * self.dtype.itemsize, MAX_BYTES, "bytes of data to hold in memory")
        with _blaming(self.path):
            return self.reader(start, shape)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Stored]]:
    refuse_lfs_pointer(path)
    with ExitStack() as stack:
        with _blaming(path):
            arrays = (_npz_arrays if path.suffix.lower() == ".npz" else _hdf5_arrays)(path, stack)
        for name, array in arrays.items():
            if _OBSERVATIONS.fullmatch(name):
                Picture.of(array.shape[1:], array.dtype)  # which refuses one that is too large, before any is read
        check_declared_bytes(sum(array.nbytes for array in arrays.values()), path.stat().st_size)
        yield arrays


def hdf5_attributes(path: Path, names: Collection[str]) -> dict[str, Any]:
    """Those of the `names` that the file itself has, as Python's values."""
    import h5py

    refuse_lfs_pointer(path)
    with _blaming(path), h5py.File(path, "r") as file:
        return {name: np.asarray(file.attrs[name]).tolist() for name in names if name in file.attrs}


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"The file is truncated, damaged or not {path.suffix} at all ({brief(error)}).") from error


def _hdf5_arrays(path: Path, stack: ExitStack) -> dict[str, Stored]:
    """Through h5py's low-level calls, which cost a fraction of the others. Minari has five arrays an episode."""
    import h5py

    file, arrays = stack.enter_context(h5py.File(path, "r")), {}

    def note(name: bytes, info: Any) -> None:
        if info.type != h5py.h5o.TYPE_DATASET:
            return
        item = h5py.h5d.open(file.id, name)
        storage = item.get_create_plist()
        if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
            raise DataError(f"The array {name.decode()} points into another file. Save a self-contained copy.")
        if (shape := item.shape) is not None:
            arrays[name.decode()] = Stored(path, shape, item.dtype, partial(read, name.decode()))

    def read(name: str, start: int, shape: tuple[int, ...]) -> np.ndarray:
        dtype = arrays[name].dtype
        if dtype.kind in "biuf" and shape == arrays[name].shape:
            array = np.zeros(shape, dtype)
            h5py.h5d.open(file.id, name.encode()).read(h5py.h5s.ALL, h5py.h5s.ALL, array)
            return array
        item = file[name].asstr("utf-8", "replace") if h5py.check_string_dtype(dtype) else file[name]
        return np.asarray(item[start : start + shape[0]] if shape else item[()])

    h5py.h5o.visit(file.id, note, info=True)
    return arrays


def _npz_arrays(path: Path, stack: ExitStack) -> dict[str, Stored]:
    npy, archive, arrays = np.lib.format, stack.enter_context(zipfile.ZipFile(path)), {}
    for member in archive.namelist():
        file = stack.enter_context(archive.open(member))
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise DataError(f"{member} holds pickled objects, which could run code. Save plain arrays.")
        reader = partial(_npy_rows, file, file.tell(), dtype, shape if by_column else None)
        arrays[member.removesuffix(".npy")] = Stored(path, shape, dtype, reader)
    return arrays


def _npy_rows(
    file: Any, offset: int, dtype: np.dtype, by_column: tuple[int, ...] | None, start: int, shape: tuple[int, ...]
) -> np.ndarray:
    """`by_column` is the whole shape of an array in Fortran's order, whose rows are not stored together."""

    def values(first: int, count: int) -> np.ndarray:
        file.seek(offset + first * dtype.itemsize)
        return np.frombuffer(bytearray(file.read(count * dtype.itemsize)), dtype, count)

    width = math.prod(shape[1:])
    if by_column:
        columns = [values(column * by_column[0] + start, shape[0]) for column in range(width)]
        return np.concatenate(columns).reshape(shape, order="F")
    return values(start * width, math.prod(shape)).reshape(shape)
