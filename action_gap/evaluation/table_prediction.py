"""`predict` on a user's own table: a row out for each row in, in the same order, after the user's columns."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from action_gap.data.formats.importing import frame_table
from action_gap.data.formats.limits import resumed, within_limit
from action_gap.data.formats.tables import files
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.new_rows import warn_of_unknown
from action_gap.data.formats.tables.source import NOT_DATA, Blocking, TableSource, blank_cells, is_text
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.ensemble.verdicts import UNSUPPORTED
from action_gap.errors import DataError, naming_source, warn
from action_gap.evaluation.columns import Predictor, labels_of
from action_gap.runs.record import row_reader
from action_gap.runs.scored.new_files import write_tables
from action_gap.runs.scored.own_parquet import extend_parquet
from action_gap.runs.scored.own_text import extend_text
from action_gap.spec import DiscreteActions, listing

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 2**15
_BLOCKING = Blocking(size=2**23, rows=_ROWS_AT_ONCE, keeps_every_row=True, least_columns=1)
_CELLS_AT_ONCE = 1_000_000
# In characters. It stands on every row, since a CSV file has nowhere else to keep it.
_LONGEST_LEGEND = 400

# The user's columns, and ours.
Pair = tuple[pa.Table, pa.Table]


class TablePredictor:
    def __init__(self, predictor: Predictor, reading: dict[str, Any]) -> None:
        """`reading` has options for the files."""
        self._predictor, self._spec = predictor, predictor.subject.spec
        self._reader = row_reader(self._spec, predictor.subject.record)
        self._options = replace(ImportOptions(encoding=self._reader.options.encoding), **reading)
        own = (f"obs_{name}" for name in self._spec.feature_names)
        actions = (action for _, action in self._reader.options.stages)
        self._blocking = replace(_BLOCKING, wanted=(*self._reader.wanted, *own, *actions))
        if stored := self._reader.reading:
            self._blocking = replace(self._blocking, usual_decimal=stored.decimal)
            anew = {name: reading[name] for name in ("date_format", "case") if reading.get(name)}
            self._reader = replace(self._reader, reading=replace(stored, options=stored.options | anew))
        self._unknown, self._first_unknown = 0, ""
        self._to_blame: dict[str, None] = {}
        self._notes = Notes()
        self._written: dict[str, Any] = {"rows": 0}

    def of_frame(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """The frame keeps its index and its types."""
        import pandas as pd

        added = self._of_frame(frame)
        kept = frame.set_axis(_input_names(list(frame.columns), added.column_names), axis=1)
        joined = pd.concat([kept.reset_index(drop=True), added.to_pandas()], axis=1).set_axis(frame.index)
        joined.attrs = dict(self._predictor.facts)
        return joined

    def of_files(self, path: Path) -> "pd.DataFrame":
        import pandas as pd

        with self._opened(path) as (found, blocks):
            pairs = list(self._pairs(blocks, _types(found, self._options, self._blocking)))
        theirs, ours = (pa.concat_tables(each, promote_options="permissive") for each in zip(*pairs, strict=True))
        table = _joined(theirs.rename_columns(_input_names(theirs.column_names, ours.column_names)), ours)
        frame = table.to_pandas()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if pa.types.is_integer(column.type) and column.null_count:  # as floats, large ids would change
                frame[name] = column.to_pandas(types_mapper={column.type: pd.Int64Dtype()}.get)
        frame.attrs = self._predictor.facts
        return frame

    def write(self, source: "Path | pd.DataFrame", out: Path) -> dict[str, Any]:
        """Returns the count of rows, the columns, the notes and the predictor's facts."""
        if isinstance(source, Path):
            with self._opened(source) as (found, blocks):
                self._write_files(found, blocks, out)
        else:
            pairs = self._named(iter([(frame_table(_writable(source)), self._of_frame(source))]))
            write_tables(itertools.starmap(_joined, pairs), out, self._predictor.facts)
        return self._written | {"notes": list(self._notes)} | self._predictor.facts

    def _write_files(self, found: list[Path], blocks: Iterator[TableSource], out: Path) -> None:
        """One file that goes into its own format is copied, with our columns added."""
        first, suffix, facts = next(blocks), out.suffix.lower(), self._predictor.facts
        marks = [Cells(first, name).decimal for name in map(match_key, self._reader.wanted) if name in first.columns]
        place, decimal = first.place, next(filter(None, [first.decimal, *marks]), None)
        blocks = resumed([first], blocks)
        if place and place.path.suffix.lower() == suffix and place.path.is_file():  # a pipe cannot be read again
            added = (ours for _, ours in self._named(self._pairs(blocks, {})))
            if place.part:
                from action_gap.runs.scored.own_workbook import extend_workbook  # it loads openpyxl

                extend_workbook(place, added, out)
            else:
                extend_text(place, added, out, self._options.encoding, decimal)
        elif len(found) == 1 and found[0].suffix.lower() in files.PARQUET and suffix in files.PARQUET:
            pairs = self._named(self._pairs(blocks, {}), pq.read_schema(found[0]).names)
            extend_parquet(found[0], (ours for _, ours in pairs), out, facts, _ROWS_AT_ONCE)
        else:
            types = {} if suffix == ".csv" else _types(found, self._options, self._blocking)
            write_tables(itertools.starmap(_joined, self._named(self._pairs(blocks, types))), out, facts)

    def _of_frame(self, frame: "pd.DataFrame") -> pa.Table:
        if not len(frame):
            raise DataError("The table has no rows.")
        added = pa.concat_tables(self._predicted(self._reader.frame_source(frame)))
        self._warn()
        return added

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[list[Path], Iterator[TableSource]]]:
        if not (found := files.table_files(path)):
            raise DataError(f"{path}: There is no such table or dataset.")
        options = replace(self._options, episode_per_file=self._reader.options.episode_per_file and len(found) > 1)
        with naming_source(path, "read"), files.opened_table(found, options, self._notes, self._blocking) as blocks:
            yield found, blocks
        self._notes.finished()
        self._warn()

    def _pairs(self, blocks: Iterator[TableSource], types: dict[str, pa.DataType]) -> Iterator[Pair]:
        """Their columns and ours, a part at a time. Ours are null in a row that holds no data."""
        waiting: list[tuple[pa.Table, np.ndarray]] = []
        ours = None
        for block in blocks:
            if self._reader.needs_all_rows(block):
                block = TableSource.joined([block, *within_limit(blocks)])
            is_data, block = self._holds_data(block), block.only(name for name in block.columns if name != NOT_DATA)
            theirs = pa.table(
                [
                    _typed(Cells(block, name), types[name]) if name in types else block.columns[name]
                    for name in block.columns
                ],
                names=[block.headers.get(name, name) for name in block.columns],
            )
            rows, start, count = np.flatnonzero(is_data), 0, 0
            data = replace(block if is_data.all() else block.take(rows), notes=self._notes)
            waiting += [] if len(rows) else [(theirs, is_data)]
            for ours in self._predicted(data) if len(rows) else ():
                count += len(ours)
                stop = rows[count] if count < len(rows) else len(block)
                waiting.append((theirs[start:stop], is_data[start:stop]))
                yield from _spread(ours, waiting)
                start = stop
        if ours is None:
            raise DataError("The table has no rows.")
        yield from _spread(ours, waiting)

    def _holds_data(self, block: TableSource) -> np.ndarray:
        """A file with types keeps its blank rows. They can be scored only by a run that fills blanks."""
        is_data = ~block.columns[NOT_DATA].to_numpy() if NOT_DATA in block.columns else np.ones(len(block), bool)
        if block.untyped or self._reader.options.allows_blanks:
            return is_data
        return is_data & ~np.all([blank_cells(c) for name, c in block.columns.items() if name != NOT_DATA], axis=0)

    def _named(self, pairs: Iterator[Pair], taken: Sequence[str] = ()) -> Iterator[Pair]:
        """Our columns get names that none of theirs has. The rows are counted as they pass."""
        names = None
        for theirs, ours in pairs:
            names = names or _free_names(ours.column_names, [*theirs.column_names, *taken])
            self._written = {"rows": self._written["rows"] + len(ours), "columns": [*theirs.column_names, *names]}
            yield theirs, ours.rename_columns(names)

    def _predicted(self, block: TableSource) -> Iterator[pa.Table]:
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
            yield pa.table(columns if found.stages is None else {"stage": found.stages[rows], **columns})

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


def _spread(ours: pa.Table, waiting: list[tuple[pa.Table, np.ndarray]]) -> Iterator[Pair]:
    """Our rows go beside those of theirs that are flagged as data. It empties the list."""
    while waiting:
        theirs, is_data = waiting.pop(0)
        yield theirs, ours if is_data.all() else ours.take(pa.array(np.cumsum(is_data) - 1, mask=~is_data))


def _joined(theirs: pa.Table, ours: pa.Table) -> pa.Table:
    return pa.table([*theirs.columns, *ours.columns], names=[*theirs.column_names, *ours.column_names])


def _writable(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Periods and intervals, such as those of `pd.cut`, become the text that pandas shows."""
    kinds = {name: getattr(kind, "categories", frame[name]).dtype.name for name, kind in frame.dtypes.items()}
    return frame.astype({name: "string" for name, kind in kinds.items() if kind.startswith(("period", "interval"))})


def _types(found: list[Path], options: ImportOptions, blocking: Blocking) -> dict[str, pa.DataType]:
    """The columns of text files and sheets that are not text, which only a pass over all rows can tell."""
    if found[0].suffix.lower() in files.PARQUET:
        return {}
    features = set(map(match_key, blocking.wanted))
    seen: dict[str, set[pa.DataType]] = {}
    with files.opened_table(found, options, Notes(), blocking) as blocks:
        for block in blocks:
            if not block.untyped:
                return {}
            for name in (name for name, column in block.columns.items() if is_text(column)):
                seen.setdefault(name, set()).update(_kinds(Cells(block, name), name in features))
    unified = {name: {pa.float64()} if kinds == {pa.int64(), pa.float64()} else kinds for name, kinds in seen.items()}
    return {name: kind for name, kinds in unified.items() if len(kinds) == 1 and (kind := kinds.pop()) != pa.string()}


def _kinds(cells: Cells, is_feature: bool) -> list[pa.DataType]:
    """A sheet has its own types. In text, $5 and yes stay text, and so does 1.10, unless it is a feature."""
    if cells.missing().all():
        return [] if blank_cells(cells.column).all() else [pa.string()]
    if stored := cells.source.sheet.get(cells.name):
        return [stored.type or pa.string()]
    kind, written = cells.as_extra().type, cells.column.filter(~cells.missing())
    plain = (
        r"(?i)^\s*(true|false)\s*$" if pa.types.is_boolean(kind) else r"^[-+\x{2212}\s]*[\d.,'\s\p{Zs}eE+-]*\d\s*$|inf"
    )
    may_be_id = not is_feature and pc.any(pc.match_substring_regex(written, r"[.,]\d+0$")).as_py()
    is_plain = pa.types.is_primitive(kind) and pc.all(pc.match_substring_regex(written, plain)).as_py()
    return [kind if is_plain and not may_be_id else pa.string()]


def _typed(cells: Cells, kind: pa.DataType) -> pa.ChunkedArray:
    return (cells.column if cells.name in cells.source.sheet else cells.as_extra()).cast(kind, safe=False)


def _free_names(ours: list[str], theirs: list[str]) -> list[str]:
    """Ours, with a number after any that the table has already."""
    taken = set(map(match_key, theirs))
    names = [
        next(
            each
            for each in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
            if match_key(each) not in taken
        )
        for name in ours
    ]
    if clashes := {name: free for name, free in zip(ours, names, strict=True) if name != free}:
        warn(
            f"The table already has {listing(list(clashes))}. The new ones come out as {listing([*clashes.values()])}."
        )
    return names


def _input_names(names: list[Any], added: list[str]) -> list[Any]:
    """In a DataFrame, code relies on the `added` names. So these are the user's, none of which is one of those."""
    taken, renamed = {*added, *(match_key(str(name)) for name in names)}, {}
    for name in (name for name in names if match_key(str(name)) in added):
        renamed[name] = f"input_{name}"
        while match_key(renamed[name]) in taken:
            renamed[name] = f"input_{renamed[name]}"
    if renamed:
        warn(f"The table already has {listing(list(renamed))}. Its own come out as {listing(list(renamed.values()))}.")
    return [renamed.get(name, name) for name in names]
