"""JSON Lines: an object for each row."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from action_gap.data.formats.limits import batches, resumed
from action_gap.data.formats.tables.layouts import is_rllib_batches, unbatched
from action_gap.data.formats.tables.source import Blocking, TableSource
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
    from pyarrow import json

    with open_text(path, encoding) as file:
        for lines in batches(file, len, size):
            text = "".join(lines).removeprefix("\ufeff")
            if text.lstrip().startswith("["):
                raise DataError("The file is a JSON array. Write an object on each line, as to_json(lines=True) does.")
            try:
                # Arrow types a column by all of its rows, and takes only ISO text for a date.
                yield json.read_json(pa.BufferReader(text.encode()), json.ReadOptions(block_size=_BLOCK_BYTES))
            except pa.ArrowException as error:
                raise DataError(
                    f"The file is not JSON Lines, with an object on each line and a type for each key ({brief(error)})."
                ) from error
