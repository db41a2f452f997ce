"""Checking a stored JSON document against a type once, when it is read, so that no later code meets a wrong one."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def typed(kind: type[T], stored: Any) -> T:
    """`stored` as a `kind`, such as a dataclass, whose defaults fill what is missing. Unknown keys are ignored.

    Raises a ValueError that names the first key at fault.
    """
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        raise ValueError(f"{place}: {message[0].lower()}{message[1:]}" if place else message) from error


def _new_adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


_adapter: Callable[[Any], Any] = cache(_new_adapter)
