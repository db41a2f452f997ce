"""`predict` on a user's own table: a row out for each row in, in the same order, after the user's columns."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats.limits import within_limit
from action_gap.data.formats.tables import files
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.new_rows import warn_of_unknown
from action_gap.data.formats.tables.source import Blocking, TableSource
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.ensemble.verdicts import UNSUPPORTED
from action_gap.errors import DataError, naming_source, warn
from action_gap.evaluation.columns import Predictor, labels_of
from action_gap.runs.record import row_reader
from action_gap.spec import DiscreteActions, listing

if TYPE_CHECKING:
    import pandas as pd

_BLOCKING = Blocking(size=2**23, rows=2**15, keeps_blank_rows=True, least_columns=1)
_CELLS_AT_ONCE = 1_000_000
# In characters. It stands on every row, since a CSV file has nowhere else to keep it.
_LONGEST_LEGEND = 400


class TablePredictor:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._spec = predictor, predictor.subject.spec
        self._reader = row_reader(self._spec, predictor.subject.record)
        self._unknown, self._first_unknown = 0, ""
        self._to_blame: dict[str, None] = {}

    def of_frame(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The frame keeps its index and its types."""
        import pandas as pd

        if not len(frame):
            raise DataError("The table has no rows.")
        added = pa.concat_tables(table for _, table in self._predicted(self._reader.frame_source(frame)))
        self._warn()
        kept = frame.set_axis(_apart(list(frame.columns), added.column_names), axis=1)
        joined = pd.concat([kept.reset_index(drop=True), added.to_pandas()], axis=1).set_axis(frame.index)
        joined.attrs = dict(self._predictor.facts)
        return joined

    def of_files(self, path: Path, reading: dict[str, Any], as_written: bool) -> Iterator[pa.Table]:
        """`reading` has options for the files. Text stays `as_written`, or else a column of numbers becomes those."""
        if not (found := files.table_files(path)):
            raise DataError(f"{path}: There is no such table or dataset.")
        imported = self._reader.options
        options, notes = replace(ImportOptions(encoding=imported.encoding), **reading), Notes()
        blocking, features = _BLOCKING, list(self._spec.feature_names)
        if stored := self._reader.reading:
            blocking, features = (
                replace(blocking, usual_decimal=stored.decimal),
                [each.column for each in stored.sources],
            )
            dated = {"date_format": options.date_format} if options.date_format else {}
            self._reader = replace(self._reader, reading=replace(stored, options=stored.options | dated))
        with naming_source(path, "read"):
            types = (
                {}
                if as_written or found[0].suffix.lower() in files.PARQUET
                else _types(found, options, blocking, features)
            )
            if imported.episode_per_file and len(found) > 1:
                options = replace(options, episode_per_file=True)
            with files.opened_table(found, options, notes, blocking) as blocks:
                yield from self._beside_their_columns(blocks, types)
        notes.finished()
        self._warn()

    def _beside_their_columns(self, blocks: Iterator[TableSource], types: dict[str, Any]) -> Iterator[pa.Table]:
        names = None
        for block in blocks:
            if self._reader.needs_all_rows(block):
                block = TableSource.joined([block, *within_limit(blocks)])
            own = [
                Cells(block, name).as_extra().cast(types[name]) if name in types else column
                for name, column in block.columns.items()
            ]
            for rows, added in self._predicted(block):
                names = names or _apart([block.headers.get(name, name) for name in block.columns], added.column_names)
                yield pa.table([*(column[rows] for column in own), *added.columns], names=[*names, *added.column_names])

    def _predicted(self, block: TableSource) -> Iterator[tuple[slice, pa.Table]]:
        found, space = self._reader.read(block), self._spec.actions
        if found.unknown.any():
            self._first_unknown = self._first_unknown or block.where(int(found.unknown.argmax()))
            self._unknown, self._to_blame = (
                self._unknown + int(found.unknown.sum()),
                self._to_blame | dict.fromkeys(found.to_blame),
            )
        size = max(_CELLS_AT_ONCE // (space.count if isinstance(space, DiscreteActions) else 100), 1)
        for first in range(0, len(block), size):
            rows = slice(first, first + size)
            features, unknown = found.features[rows], found.unknown[rows]
            if isinstance(space, DiscreteActions):
                allowed = None if found.allowed is None else found.allowed[rows]
                columns = _with_labels(self._predictor.values(features, allowed, unknown), space)
                unknown = columns["best_action"].is_null().to_numpy(False)
            else:
                columns = _arrays(self._predictor.best_actions(features, unknown))
            columns.setdefault(
                "verdict", pa.array([UNSUPPORTED]).take(pa.array(np.zeros(len(unknown), int), mask=~unknown))
            )
            yield rows, pa.table(columns if found.stages is None else {"stage": found.stages[rows], **columns})

    def _warn(self) -> None:
        warn_of_unknown(
            self._unknown, list(self._to_blame), self._first_unknown, "They are unsupported, with no values."
        )


def _arrays(columns: dict[str, np.ndarray]) -> dict[str, pa.Array]:
    return {name: pa.array(column, from_pandas=True) for name, column in columns.items()}


def _with_labels(found: dict[str, np.ndarray], space: DiscreteActions) -> dict[str, pa.Array]:
    columns, labels = {}, labels_of(space)
    for name, column in _arrays(found).items():
        columns[name] = column
        if name == "best_action":
            columns[name] = column.cast(pa.int64())
            columns["best_label"] = pa.array(labels).take(columns[name])
        elif name == "advice":
            columns[name] = pa.array(labels).take(column.cast(pa.int64()))
        elif name == "finding":
            columns[name] = column.cast(pa.int64())
    if labels != list(range(len(labels))) and len(legend := json.dumps(labels, ensure_ascii=False)) < _LONGEST_LEGEND:
        columns["q_labels"] = pa.repeat(legend, len(columns["gap"]))
    return columns


def _types(
    found: list[Path], options: ImportOptions, blocking: Blocking, features: list[str]
) -> dict[str, pa.DataType]:
    """The columns of text files that are numbers or flags throughout, which only a pass over all rows can tell.

    Except among the `features`, 1.10 may be an id, and keeps its column as text.
    """
    amounts = set(map(match_key, features))
    seen: dict[str, set[pa.DataType]] = {}
    with files.opened_table(found, options, Notes(), blocking) as blocks:
        for block in blocks:
            if not block.untyped:
                return {}
            for name in block.columns:
                column = Cells(block, name).as_extra()
                if name not in amounts and pc.any(pc.match_substring_regex(block.columns[name], r"[.,]\d+0$")).as_py():
                    column = block.columns[name]
                seen.setdefault(name, set()).update([column.type] if column.null_count < len(column) else [])
    unified = {name: {pa.float64()} if kinds == {pa.int64(), pa.float64()} else kinds for name, kinds in seen.items()}
    return {
        name: kind
        for name, kinds in unified.items()
        if len(kinds) == 1 and pa.types.is_primitive(kind := min(kinds, key=str))
    }


def _apart(names: list[Any], added: list[str]) -> list[Any]:
    """The user's names, none of which is one of the `added` ones."""
    taken, renamed = {*added, *(match_key(str(name)) for name in names)}, {}
    for name in (name for name in names if match_key(str(name)) in added):
        renamed[name] = f"input_{name}"
        while match_key(renamed[name]) in taken:
            renamed[name] = f"input_{renamed[name]}"
    if renamed:
        warn(f"The table already has {listing(list(renamed))}. Its own come out as {listing(list(renamed.values()))}.")
    return [renamed.get(name, name) for name in names]
