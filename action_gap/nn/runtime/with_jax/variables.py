"""Finding new variables, for which Keras has no hook."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from keras.src.backend import Variable

# JAX has 64-bit numbers only for a whole process. Its counters reach four billion.
COUNTER, INDEX = "uint32", "int32"

_collections: ContextVar[tuple[list[Any], ...]] = ContextVar("collections", default=())


@contextmanager
def collecting(variables: list[Any]) -> Iterator[None]:
    _announce_variables()
    token = _collections.set((*_collections.get(), variables))
    try:
        yield
    finally:
        _collections.reset(token)


def store_anew(variable: Any) -> None:
    variable.assign(variable.numpy())


@functools.cache
def _announce_variables() -> None:
    """Each gets its first value through this method. One that Keras makes only to find a shape never does."""
    initialize = Variable._initialize

    def announcing(variable: Any, value: Any) -> None:
        initialize(variable, value)
        for collection in _collections.get():
            collection.append(variable)

    Variable._initialize = announcing
