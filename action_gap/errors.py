"""The errors and warnings that users see. Each message names the cause and the way out."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from action_gap.wording import in_python, suited


class _Message(Exception):
    """It is written with `--flags`, which a command prints. As a string it names Python's arguments instead."""

    # The flags of the public function that it came out of, if that is known.
    options: Collection[str] | None = None

    def __str__(self) -> str:
        message = with_flags(self)
        return in_python(message if self.options is None else suited(message, self.options))


class ActionGapError(_Message):
    """Base of every error that the package raises on purpose."""


class DataError(ActionGapError, ValueError):
    """A dataset, run or array is missing, damaged or does not suit the job."""


class UnregisteredClassError(DataError):
    """A stored policy is whole, but needs a class or function of the user's that this process does not have."""


class UsageError(ActionGapError, ValueError):
    """An option is invalid, whatever the data."""


class DeviceError(ActionGapError):
    """The requested device is absent or would not start."""


class MissingLibraryError(ActionGapError):
    """A system library that pip cannot install is absent."""


class DivergenceError(ActionGapError):
    """Training produced a loss or a weight that is not finite."""


class ActionGapWarning(_Message, UserWarning):
    """A result was produced, but should be read with care."""


def with_flags(error: BaseException | str) -> str:
    """An error's or a warning's text as it was written. Use it, and not `str`, to quote or to store one."""
    return Exception.__str__(error) if isinstance(error, _Message) else str(error)


def warn(message: str) -> None:
    warnings.warn(message, ActionGapWarning, stacklevel=3)


def brief(error: BaseException) -> str:
    """Another library's error as one short clause, to quote inside our own message."""
    lines = with_flags(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__


@contextmanager
def naming_source(source: object, verb: str) -> Iterator[None]:
    """Start each error about a user's file with its name. `verb` is what it cannot be, such as "read"."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{source}: {with_flags(error)}") from error
    except OSError as error:
        raise DataError(f"{source}: It cannot be {verb} ({error.strerror or brief(error)}).") from error
