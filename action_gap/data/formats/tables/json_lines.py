"""JSON Lines: an object for each row."""

import itertools
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from action_gap.data.formats.limits import batches, resumed
from action_gap.data.formats.tables.layouts import is_rllib_batches, unbatched
from action_gap.data.formats.tables.source import Blocking, TableSource, joined_tables
from action_gap.data.formats.tables.text import line_number, open_text
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief

_BLOCK_BYTES = 2**24


def read_json_lines(path: Path, options: ImportOptions, notes: Notes, blocking: Blocking) -> Iterator[TableSource]:
    tables = _tables(path, options.encoding, blocking.size)
    read = list(itertools.islice(tables, 1))
    if read and is_rllib_batches(read[0]):
        notes.append("These are RLlib's older JSON batches, each line of which holds many rows.")
        return TableSource.blocks(map(unbatched, resumed(read, tables)), blocking=blocking)
    return TableSource.blocks(resumed(read, tables), partial(line_number, path, options.encoding), blocking=blocking)


def _tables(path: Path, encoding: str | None, size: int | None) -> Iterator[pa.Table]:
    from pyarrow.json import ReadOptions, read_json

    first = 1
    with open_text(path, encoding) as file:
        for lines in batches(file, len, size):
            lines[0] = lines[0].removeprefix("\ufeff")
            if (text := "".join(lines)).lstrip().startswith("["):
                raise DataError("The file is a JSON array. Write an object on each line, as to_json(lines=True) does.")
            try:
                # Arrow types a column by all of its rows, and takes only ISO text for a date.
                table = read_json(pa.BufferReader(text.encode()), ReadOptions(block_size=_BLOCK_BYTES))
            except pa.ArrowException:
                # It is many times quicker than Python, but refuses lines over 1 MB, and the NaN that Python writes.
                parts = batches(enumerate(lines, first), lambda numbered: len(numbered[1]), _BLOCK_BYTES)
                table = joined_tables([_parsed(part) for part in parts])
            first += len(lines)
            yield table


def _parsed(lines: list[tuple[int, str]]) -> pa.Table:
    """From lines and their numbers."""
    constants = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}
    decoder, rows = json.JSONDecoder(parse_constant=constants.get, object_pairs_hook=_object), []
    for number, line in lines:
        try:
            if not isinstance(row := decoder.decode(line) if line.strip() else {}, dict):
                raise ValueError("it holds another kind of value")
        except (RecursionError, ValueError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else brief(error)
            raise DataError(f"The file is not JSON Lines: line {number} is not one whole object ({cause}).") from error
        rows += [row] if line.strip() else []
    keys = dict.fromkeys(key for row in rows for key in row)
    return pa.table({key: _column(key, [row.get(key) for row in rows]) for key in keys})


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key stands in it twice")
    return found


def _column(key: str, values: list[Any]) -> pa.Array:
    try:
        column = pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise DataError(f"JSON Lines need one type for each key, and {key!r} has none ({brief(error)}).") from error
    for zone in (None, "UTC") if pa.types.is_string(column.type) else ():
        with suppress(pa.ArrowInvalid):  # as Arrow's own reader does
            return column.cast(pa.timestamp("s", zone)).cast(pa.timestamp("s"))
    return column
