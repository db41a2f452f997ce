"""Text whose columns are separated by spaces, rewritten line for line as CSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from action_gap.data.formats.limits import MAX_COLUMNS
from action_gap.data.formats.tables.source import named_among
from action_gap.data.formats.tables.summary_rows import TOTAL
from action_gap.errors import DataError
from action_gap.spec import refuse_above

_QUOTED = r'"(?:[^"]|"")*"'
# A comma may also be part of a number.
_SEPARATOR = re.compile(r"[;|\t]|(?<!\d),|,(?!\d)|(?<!\S)\S*[^\s\d.,($€£+-]\d*,")
_NO_ROW = re.compile(r"[-=\s\ufeff\"]*|```\w*\s*")


def is_spaced(top: Sequence[str], wanted: Sequence[str]) -> bool:
    """From the first lines: spaces split them, and no other separator runs on from one to the next."""
    lines = [re.sub(f"(?<![^ ]){_QUOTED}(?!\\S)", "q", line) for line in filter(is_row, top)]
    for line, following in itertools.pairwise(lines):
        if _SEPARATOR.search(line) and any(mark in line and mark in following for mark in ",;|\t"):
            return False
    is_one_column = any(named_among([line.strip('\ufeff"\n')], wanted) for line in top)
    return not is_one_column and 2 * sum(len(line.split()) > 1 for line in lines) > len(lines) > 1


def is_row(line: str) -> bool:
    """Not a blank line, a rule or a code fence."""
    return not _NO_ROW.fullmatch(line)


def write_spaced_as_csv(path: Path, out: Path, top: Sequence[str], wanted: Sequence[str]) -> int:
    """Returns the width to which the lines are aligned, or 0 if one space stands between every two cells."""
    counts = [len(_words(line)) * is_row(line) for line in top]
    refuse_above(max(counts), MAX_COLUMNS, "columns")
    usual = Counter(filter(None, counts)).most_common(1)[0][0] if any(counts) else 0
    header = max(
        range(len(top)),
        key=lambda at: (named_among(_words(top[at]) + _runs(top[at]), wanted), counts[at] >= usual - 1, -at),
    )

    def lines() -> Iterator[str]:
        with path.open(encoding="utf-8-sig") as file:
            yield from (line.rstrip("\n") for line in file)

    def rows() -> Iterator[str]:
        return filter(is_row, itertools.islice(lines(), header, None))

    split = _splitter(rows)
    widths = [len(split(line)) for line in itertools.islice(rows(), 2)]
    width = widths[-1] if widths == [widths[-1] - 1, widths[-1]] and top[header].startswith('"') else widths[0]
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, line in enumerate(lines()):
            cells = [] if not is_row(line) else [line] if number < header else list(map(_unquoted, split(line)))
            if 0 < len(cells) < width and re.fullmatch(f"(?i){TOTAL}", cells[0]):
                cells = cells[:1]  # which sum is whose cannot be told, and none is needed
            elif number > header and cells and len(cells) != width:
                raise DataError(
                    f"Line {number + 1} has {len(cells)} cells between its spaces, and the header has {width}. "
                    'Put cells that hold a space in quotes, and write a blank one as "". If spaces do not separate the '
                    "cells, say what does with --separator."
                )
            padding = [""] * (width - len(cells))  # R writes no name above its rows' names
            writer.writerow([*padding, *cells] if number == header else [*cells, *padding])
    return 0 if split is _singles else max(map(len, rows()))


def _singles(line: str) -> list[str]:
    return re.findall(f" ({_QUOTED}(?![^ ])|[^ ]*)", f" {line}")


def _words(line: str) -> list[str]:
    return re.findall(f"{_QUOTED}(?!\\S)|[^ \t\n]+", line)


def _runs(line: str) -> list[str]:
    """Cells that are two spaces or more apart, and may hold single ones."""
    return re.findall(f"{_QUOTED}(?!\\S)|[^ \n]+(?: [^ \n]+)*", line)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, cell) else cell


def _splitter(rows: Callable[[], Iterator[str]]) -> Callable[[str], list[str]]:
    """The way that gives every row as many cells as the header. Failing that, aligned cells go by their places."""
    names = next(rows())

    def fits(split: Callable[[str], list[str]]) -> bool:
        return (width := len(split(names))) > 1 and all(len(split(line)) == width for line in rows())

    if all(_singles(names)[1:]) and fits(_singles):
        return _singles
    spans = _spans(rows(), names)
    if len(_runs(names)) >= len(spans) and fits(_runs):
        return _runs
    # Where lines are not aligned, their words run together into few spans, with several names above one.
    is_aligned = len(spans) >= max(len(_runs(names)), 2) and any("  " in line for line in rows())
    if not is_aligned or (fits(_words) and len(spans) <= len(_words(names))):
        return _words
    return lambda line: [line[start:stop].strip() for start, stop in spans]


def _spans(rows: Iterable[str], names: str) -> list[tuple[int, int]]:
    """The places that no line leaves blank. Two that are a space apart are one, if either lacks a name or values."""
    is_used = np.zeros(len(names), bool)
    for line in itertools.islice(rows, 1, None):
        if len(line) > len(is_used):
            is_used = np.append(is_used, np.zeros(len(line) - len(is_used), bool))
        is_used[: len(line)] |= np.array(list(line)) != " "
    used = "".join(
        "x" if is_value or letter != " " else " "
        for is_value, letter in zip(is_used, names.ljust(len(is_used)), strict=True)
    )
    spans: list[tuple[int, int]] = []
    for start, stop in (found.span() for found in re.finditer("x+", used)):
        pair = [*spans[-1:], (start, stop)]
        if spans and start == spans[-1][1] + 1 and not all(names[a:b].strip() and is_used[a:b].any() for a, b in pair):
            start = spans.pop()[0]
        spans.append((start, stop))
    return spans
