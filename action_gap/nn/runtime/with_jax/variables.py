"""Finding the variables that a checkpoint needs. Keras has no hook for new ones, so updates report those they touch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from action_gap.nn.runtime.with_jax.state import StatefulFunction

# JAX has 64-bit numbers only for a whole process. Its counters reach four billion.
COUNTER, INDEX = "uint32", "int32"

_collections: ContextVar[tuple[list[Any], ...]] = ContextVar("collections", default=())


@contextmanager
def collecting(variables: list[Any]) -> Iterator[None]:
    token = _collections.set((*_collections.get(), variables))
    try:
        yield
    finally:
        _collections.reset(token)


def collected_update(function: Callable[..., Any], *example: Any) -> StatefulFunction:
    """`StatefulFunction.rehearsed` it, with its variables added to every open collection."""
    update = StatefulFunction.rehearsed(function, *example)
    for variables in _collections.get():
        known = set(map(id, variables))
        variables += [variable for variable in (*update.assigns, *update.reads) if id(variable) not in known]
    return update
