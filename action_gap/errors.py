"""The errors and warnings that users see. Each message names the cause and the way out."""

import inspect
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

_OPTION = re.compile(r"(?<![^ (])--[a-z][a-z\d-]*(?![a-z\d_/-]|\.\w)")
# Text that stands as it is: a quotation, a command, and the rest of a sentence that says which command it is for.
_FOR_ANOTHER = re.compile(
    r"`[^`]*`|(?<!\w)'[^']*'|\"[^\"]*\"|(?<!an )\bactiongap [a-z].*"
    r"|(?:\b(?:Fit|Import)|(?<=[,:] )(?:or )?(?:fit|import|downsample)|\b(?:use|run) (?:eval|fit)) .*"
)
_ADVICE = re.compile(r"(?:choose|cut|give|leave|log|lower|name|pass|put|raise|set|try|use)\b", re.IGNORECASE)


class ActionGapError(Exception):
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


class ActionGapWarning(UserWarning):
    """A result was produced, but should be read with care."""


def warn(message: str) -> None:
    warnings.warn(message, ActionGapWarning, stacklevel=3)


def brief(error: BaseException) -> str:
    """Another library's error as one short clause, to quote inside our own message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__


def options_of(job: Callable[..., object]) -> set[str]:
    """The options of the command that calls this function."""
    return {"--" + name.replace("_", "-") for name in inspect.signature(job).parameters}


def suited(message: str, options: Collection[str]) -> str:
    """The message for a command that has only those `options`, such as a warning of `fit` that `gaps` repeats.

    Advice that needs another option is left out. Where one is part of the cause, it becomes a plain word.
    """

    def lacking(text: str) -> list[str]:
        return [option for option in _OPTION.findall(_FOR_ANOTHER.sub("", text)) if option not in options]

    def mended(sentence: str) -> str:
        if not (foreign := lacking(sentence)):
            return sentence
        if not _ADVICE.match(sentence):
            return _as_words(sentence, foreign)
        first, *others = re.split(
            rf"(?:, or|,| or) (?={_ADVICE.pattern}|fit )|,(?: or)? (?=--|`)", sentence.rstrip(".")
        )
        ways = [way for way in others if _ADVICE.match(way)] if lacking(first) else [first, *others]
        kept = ", or ".join(way for way in ways if not lacking(f", {way}"))
        return kept and f"{kept[0].upper()}{kept[1:]}."

    def mended_line(line: str) -> str:
        if not (foreign := lacking(line)):
            return line
        return " ".join(filter(None, map(mended, re.split(r"(?<=\.) (?=[A-Z])", line)))) or _as_words(line, foreign)

    return "\n".join(map(mended_line, message.split("\n")))


def as_settings(message: str, options: Collection[str]) -> str:
    """The message for a command with those `options`, which takes all others from a file, spelt as keywords."""
    return _as_words(message, set(_OPTION.findall(_FOR_ANOTHER.sub("", message))) - set(options))


def _as_words(text: str, options: Collection[str]) -> str:
    return _OPTION.sub(lambda found: f"`{found[0][2:].replace('-', '_')}`" if found[0] in options else found[0], text)


@contextmanager
def naming_source(source: object, verb: str) -> Iterator[None]:
    """Start each error about a user's file with its name. `verb` is what it cannot be, such as "read"."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{source}: {error}") from error
    except OSError as error:
        raise DataError(f"{source}: It cannot be {verb} ({error.strerror or brief(error)}).") from error
