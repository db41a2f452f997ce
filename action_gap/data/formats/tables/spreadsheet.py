"""Writing CSV. An apostrophe marks the text that a spreadsheet would run or, in an export, convert."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.dataset import Dataset, parts_of
from action_gap.data.downsampling import per_row_probabilities
from action_gap.data.formats.tables.layouts import ACTION_LABEL, TIME_UNIT
from action_gap.data.formats.tables.source import TableSource, is_text
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.data.tables import to_table
from action_gap.errors import DataError
from action_gap.spec import DiscreteActions

_MASKS = ("allowed", "next_allowed")
# What starts a formula, also in full-width signs.
_FORMULA = r"^([\t\r\n]|\s*[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}])"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"
# A number, date or truth value, or the mark itself.
_CONVERTED = r"(?i)^('|[\s$(.]*\d[\d\s.,:/e%)+-]*$|(true|false)$)"


def write_csv(dataset: Memory | Dataset, path: Path, notes: Notes) -> None:
    if dataset.spec.picture:
        raise DataError("CSV cannot hold pictures. Pass --format minari or d4rl.")
    write_text_safely((_table(part, notes) for part in parts_of(dataset)), path)


def write_text_safely(tables: Iterable[pa.Table], path: Path, as_written: bool = False) -> None:
    """Cells that are `as_written` in a user's text file may be numbers, so only formulas among them are marked."""
    from pyarrow import csv

    marked = without_formulas if as_written else _kept_as_text
    with path.open("wb") as file:
        file.write(b"" if as_written else "\ufeff".encode())  # without it, Excel does not read UTF-8
        for index, table in enumerate(tables):
            names = marked(pa.array(table.column_names)).to_pylist()
            columns = [marked(column) if is_text(column) else column for column in map(printable, table.columns)]
            csv.write_csv(pa.table(columns, names=names), file, csv.WriteOptions(include_header=index == 0))


def _table(part: Memory, notes: Notes) -> pa.Table:
    columns, spec, metadata = part._columns, part.spec, part.metadata
    if metadata.hold > 1 and "action_prob" in columns.extras:
        columns = per_row_probabilities(columns, metadata)
        notes.append("action_prob is 1 on rows that held an earlier decision, as CSV cannot record the hold.")
    if metadata.gamma not in (None, 1):
        notes.caution(f"Rewards were discounted by {metadata.gamma:g} inside each row, which CSV cannot record.")
    if metadata.cluster:
        notes.append(f"CSV cannot record that {metadata.cluster} is the cluster, so an import needs --cluster again.")
    table = to_table(columns, spec)
    for feature in (feature for feature in spec.features if feature.labels):  # a bare code would pass for an amount
        for name in (f"obs_{feature.name}", f"next_obs_{feature.name}"):
            column = pa.array([None, *feature.labels]).take(table[name].cast(pa.int64()))
            table = table.set_column(table.column_names.index(name), name, column)
    if metadata.time_unit:
        table = table.append_column(TIME_UNIT, pa.repeat(metadata.time_unit, len(table)))
    if isinstance(spec.actions, DiscreteActions) and spec.actions.values != tuple(range(spec.actions.count)):
        if ACTION_LABEL in table.column_names:
            raise DataError(f"An extra column is named {ACTION_LABEL}, which the export needs. Rename it.")
        labels = pa.array(spec.actions.values).take(columns.action)
        table = table.add_column(table.column_names.index("action") + 1, ACTION_LABEL, labels)
        notes.append(f"action holds indices, and {ACTION_LABEL} what they mean.")
        if columns.masked:  # an import can then tell the actions that no row took
            words = [value if isinstance(value, str) else json.dumps(value) for value in spec.actions.values]
            table = table.rename_columns(
                {f"{stem}_{index}": f"{stem}_{word}" for stem in _MASKS for index, word in enumerate(words)}
            )
    return table


def without_text_marks(source: TableSource) -> TableSource:
    """Undo the marks in a file that was exported from here."""
    columns, known_text = {}, set()
    for marked_name, column in source.columns.items():
        name = marked_name.removeprefix("'")
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, "^'", "", max_replacements=1)
            known_text.add(name)
        columns[name] = column
    return replace(source, columns=columns, known_text=frozenset(known_text))


def without_formulas(text: Any) -> Any:
    is_number = pc.match_substring_regex(text, _SIGNED_NUMBER)
    return _marked(text, pc.and_not(pc.match_substring_regex(text, _FORMULA), is_number))


def _kept_as_text(text: Any) -> Any:
    return _marked(text, pc.match_substring_regex(text, f"{_FORMULA}|{_CONVERTED}"))


def _marked(text: Any, where: Any) -> Any:
    return pc.if_else(where, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def printable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, dates and text as they are, and anything else as JSON text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if (pa.types.is_primitive(column.type) and not pa.types.is_duration(column.type)) or pa.types.is_decimal(
        column.type
    ):
        return column
    if not is_text(column):
        texts = [
            value
            if value is None or isinstance(value, str)
            else str(value)
            if isinstance(value, timedelta)
            else json.dumps(value, default=str)
            for value in column.to_pylist()
        ]
        column = pa.chunked_array([texts], pa.large_string())
    return column
