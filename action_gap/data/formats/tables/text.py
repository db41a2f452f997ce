"""Opening a text file, and finding its rows' lines again."""

import re
from collections.abc import Iterable, Iterator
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


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[str, str, int | None]]:
    """Each row's text, its line end and how many cells it has, unless spaces split it. A quoted cell may span lines."""
    opening = re.compile(f'(?:^\ufeff?|(?<={re.escape(separator)})) ?"')
    quoted = re.compile(opening.pattern + '(?:[^"]++|"")*+"')
    held: list[str] = []
    width = 1
    for line in lines:
        text = line.rstrip("\r\n")
        rest, is_open = f'"{text}' if held else text, False
        if separator != " " and '"' in rest:
            rest = quoted.sub("", rest)
            if '"' in rest and (unclosed := opening.search(rest)):
                is_open, rest = True, rest[: unclosed.start()]
        width += rest.count(separator)
        if is_open:
            held.append(line)
        else:
            yield "".join([*held, text]), line[len(text) :], None if separator == " " else width
            held, width = [], 1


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
