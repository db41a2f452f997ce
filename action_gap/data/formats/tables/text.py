"""Opening a text file, and finding a row's line in it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from action_gap.errors import DataError


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Python turns every kind of line end into one. The caller drops a leading byte-order mark."""
    try:
        with path.open(encoding=encoding or "utf-8") as file:
            yield file
    except UnicodeError as error:
        raise DataError(
            f"The file is not {encoding or 'UTF-8'} text. Name its encoding: Excel on Windows often writes "
            "--encoding cp1252, and --encoding utf-16 for Unicode Text."
        ) from error


def line_number(path: Path, encoding: str | None, record: int, skipped: int = 0, quoted: bool = False) -> int | None:
    """The line that holds a record. None if lines cannot be counted off, as after a `quoted` cell that spans some."""
    if not path.is_file():  # a pipe cannot be read again
        return None
    with open_text(path, encoding) as file:
        filled = ((number, line) for number, line in enumerate(file, 1) if number > skipped and line.strip())
        for index, (number, line) in enumerate(filled):
            if index == record:
                return number
            if quoted and line.count('"') % 2:
                break
    return None
