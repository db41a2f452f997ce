"""Arrays out of a pickle, without running anything that it names.

NumPy's own constructors would let a file ask for any amount of memory, or for pointers. So each name on the
allow-list stands for a record of what was asked, and arrays are then built from the bytes that are really there.
"""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from action_gap.errors import DataError, brief

_ALLOWED = {
    "numpy.ndarray",
    "numpy.dtype",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.numeric._frombuffer",
    "_codecs.encode",  # how protocol 2 spells bytes
    "__builtin__.bytes",
}
_MOST_OPERATIONS = 100_000
_DAMAGE = (pickle.UnpicklingError, AttributeError, EOFError, LookupError, OverflowError, TypeError, ValueError)


class _Request:
    """The arguments and state that the pickle gave to one of NumPy's constructors."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module.replace('numpy._core.', 'numpy.core.')}.{name}"
        if full_name not in _ALLOWED:
            raise DataError(f"The pickle holds {module}.{name}. Only NumPy arrays are read, as the rest can run code.")
        # A class of its own each time, as a pickle can set attributes on whatever it is given.
        return type(name, (_Request,), {})


def load_arrays(data: bytes) -> list[np.ndarray | dict[str, np.ndarray]]:
    """The members of a pickled tuple, each an array of numbers or a dict of such arrays."""
    try:
        # Walking the operations first proves that every length in them is backed by bytes.
        for count, (operation, argument, _) in enumerate(pickletools.genops(data)):
            is_wild_index = operation.name.endswith("PUT") and int(argument or 0) > _MOST_OPERATIONS
            if count > _MOST_OPERATIONS or is_wild_index:
                raise DataError("The pickle holds far more than a few arrays. Save NumPy arrays, not lists.")
        members = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        if not isinstance(members, tuple | list):
            raise DataError("The pickle does not hold a tuple of observations, actions and rewards.")
        return [
            {str(key): _array(value) for key, value in member.items()} if isinstance(member, dict) else _array(member)
            for member in members
        ]
    except DataError:
        raise
    except _DAMAGE as error:
        raise DataError(f"The file is truncated, damaged or not a pickle at all ({brief(error)}).") from error


def _array(request: Any) -> np.ndarray:
    if type(request).__name__ == "_reconstruct":
        shape, dtype, is_fortran, data = request.state[-4:]
    elif type(request).__name__ == "_frombuffer":
        data, dtype, shape, order = request.arguments
        is_fortran = order == "F"
    else:
        raise DataError(f"The pickle holds a {type(request).__name__} where a NumPy array should be.")
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if not re.fullmatch("[biuf][1248]", code):
        raise DataError("The pickle holds an array of objects or text. Only arrays of numbers are read.")
    if isinstance(data, _Request):
        data = data.arguments[0] if data.arguments else b""
    values = np.frombuffer(
        data.encode("latin1") if isinstance(data, str) else data, np.dtype(code).newbyteorder(byte_order)
    )
    return values.reshape(shape, order="F" if is_fortran else "C")
