"""JSON Lines: an object for each row."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from action_gap.data.formats.limits import batches
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.text import line_number, open_text
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief

_BLOCK_BYTES = 2**24


def read_json_lines(path: Path, options: ImportOptions, notes: Notes) -> Iterator[TableSource]:
    return TableSource.blocks(_tables(path, options.encoding), lambda row: line_number(path, options.encoding, row))


def _tables(path: Path, encoding: str | None) -> Iterator[pa.Table]:
    from pyarrow import json

    with open_text(path, encoding) as file:
        for lines in batches(file, len):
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
