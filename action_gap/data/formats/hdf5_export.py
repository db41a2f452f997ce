"""What the HDF5 exports share: rows in the form that other tools expect, and a record of how to undo that.

Other tools know only unbroken episodes that end in a flag and an end state. What they cannot hold is written beside
their arrays under `actiongap/`, where they ignore it and an import finds it.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap import pictures
from action_gap.data.columns import Columns, flags
from action_gap.data.episodes import episode_starts, positions
from action_gap.data.formats.log_to_memory import finish
from action_gap.data.formats.tables.source import is_text
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata, from_json, to_json
from action_gap.data.notes import Notes
from action_gap.errors import DataError, brief
from action_gap.spec import DiscreteActions, Spec, listing

OWN = "actiongap"
RECORD = f"{OWN}/"


class Exported(NamedTuple):
    """`record` has the arrays that would restore `columns` from `plain`, and `needed` names those that say anything."""

    columns: Columns
    plain: Columns
    ends: np.ndarray
    record: dict[str, np.ndarray]
    needed: set[str]


def for_other_tools(
    parts: Iterable[Memory], find_ends: Callable[[Columns], np.ndarray], exclusive_flags: bool, notes: Notes
) -> Iterator[Exported]:
    """Each part as rows whose episodes end where `find_ends` says."""
    episodes = 0
    for part in parts:
        columns = part._columns
        ends, unknown = find_ends(columns), pictures.unknown(columns.next_observation)
        starts, truncated = np.roll(ends, 1), columns.truncated | ends & ~columns.terminated
        if exclusive_flags:
            truncated &= ~columns.terminated
        plain = replace(
            columns,
            episode=episodes + np.cumsum(starts) - 1,
            step=positions(starts),
            next_observation=pictures.known_or(columns.next_observation, columns.observation),
            truncated=truncated,
            duration=np.ones(len(columns), np.int64),
        )
        episodes += int(ends.sum())
        timing = {name: getattr(columns, name) for name in ("episode", "step", "duration")}
        masks = {"next_observation_unknown": unknown, "truncation_changed": truncated != columns.truncated}
        needed = {name for name, array in timing.items() if not np.array_equal(array, getattr(plain, name))}
        needed |= {name for name, mask in masks.items() if mask.any()}
        if columns.allowed is not None and columns.next_allowed is not None:
            masks |= {"allowed": columns.allowed, "next_allowed": columns.next_allowed}
            needed |= {"allowed", "next_allowed"}
            notes.caution(f"The allowed actions are written under {RECORD}, where other tools will ignore them.")
        template = "Other tools will see {count}, as rows are missing or do not join up."
        notes.tally(template, (starts & ~episode_starts(columns)).sum(), "more episode", caution=True)
        template = "Flags on {count} inside episodes are kept. Other tools may split there."
        notes.tally(template, ((columns.terminated | columns.truncated) & ~ends).sum(), "row", caution=True)
        if "duration" in needed:
            notes.caution("Rows span several steps, but other tools will discount each row once.")
        yield Exported(columns, plain, ends, timing | masks, needed)


class Layout:
    """Which arrays every part gets beside the standard ones, and their types. Show it all parts, then ask."""

    def __init__(self) -> None:
        self.needed: set[str] = set()
        self.whole: set[str] = set()
        self.extras: dict[str, tuple[np.dtype, tuple[int, ...]] | None] = {}

    def add(self, part: Exported) -> None:
        self.needed |= part.needed
        for name, column in part.columns.extras.items():
            array = _array(column)
            self.whole |= {name} if pa.types.is_integer(column.type) and column.null_count else set()
            kind = None if array is None else (array.dtype, array.shape[1:])
            earlier, self.extras[name] = self.extras.get(name, kind), None
            if kind and earlier and kind[1] == earlier[1]:
                self.extras[name] = np.result_type(kind[0], earlier[0]), kind[1]

    def record(self, part: Exported) -> dict[str, np.ndarray]:
        return {RECORD + name: array for name, array in part.record.items() if name in self.needed}

    def infos(self, part: Exported, notes: Notes) -> dict[str, np.ndarray]:
        """Extras as HDF5 can hold them: a null number is NaN, and null text is empty."""
        if left_out := [name for name, kind in self.extras.items() if kind is None]:
            notes.caution(f"Left out, as HDF5 has no such type: {listing(left_out)}.")
        columns = dict(part.columns.extras)
        for name in self.whole:  # another part may have needed text
            if (kind := self.extras[name]) and kind[0].kind == "O":
                columns[name] = columns[name].cast(pa.large_string())
        return {_hdf5_name(n): np.asarray(_array(columns[n]), kind[0]) for n, kind in self.extras.items() if kind}

    def description(self, spec: Spec, metadata: Metadata) -> str:
        return json.dumps({**to_json(spec, metadata), "extras": list(self.extras), "whole": sorted(self.whole)})


def note_indices(spec: Spec, notes: Notes) -> None:
    if isinstance(spec.actions, DiscreteActions) and spec.actions.values != tuple(range(spec.actions.count)):
        notes.append(f"Actions are written as indices from 0. In order, they mean: {listing(spec.actions.values)}.")


@contextmanager
def new_hdf5(path: Path) -> Iterator[Any]:
    """An HDF5 file to write, in which a full disk is an OSError."""
    import h5py

    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)  # as h5py.File does
    # Small arrays would wait in this buffer until they are closed, and HDF5 crashes if that write fails.
    access.set_sieve_buf_size(0)
    try:
        with h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access)) as file:
            yield file
    except (RuntimeError, ValueError) as error:  # h5py's choice of class depends on which call met the failure
        if not (number := re.search(r"errno = (\d+)", f"{error} {error.__context__}")):
            raise
        raise OSError(int(number[1]), os.strerror(int(number[1]))) from error


def hdf5_type(array: np.ndarray) -> Any:
    import h5py

    return h5py.string_dtype() if array.dtype == object else array.dtype


def _description(text: Any) -> tuple[dict[str, Any], dict[str, int]]:
    """Also the place of each extra."""
    try:
        stored = json.loads(text)
        return stored, {name: position for position, name in enumerate(stored["extras"])}
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"The actiongap description in the file is damaged ({brief(error)}).") from error


def exported_spec(described: Any) -> Spec:
    """Only this says whether the arrays are pictures, or features that have a shape."""
    return from_json(_description(described)[0])[0]


def restored(
    plain: Columns, arrays: Mapping[str, np.ndarray], described: Any, options: ImportOptions, notes: Notes
) -> Memory:
    """Undo `for_other_tools`. `arrays` are those under `actiongap/`, and `plain` has the extras under HDF5's names."""
    stored, order = _description(described)
    spec, metadata = from_json(stored)
    options.allow_only({"discrete"} if options.discrete == spec.discrete else (), "a file that actiongap exported")
    if any(a.shape[: 1 if name.endswith("allowed") else None] != (len(plain),) for name, a in arrays.items()):
        raise DataError("Rows were added or removed since actiongap exported this file. Export it again.")
    unknown, changed = (
        flags(arrays.get(name, np.zeros(len(plain))), name)
        for name in ("next_observation_unknown", "truncation_changed")
    )
    extras = {
        unquote(name): pc.if_else(pc.equal(c, ""), None, c) if is_text(c) else c for name, c in plain.extras.items()
    }
    extras |= {name: _whole_again(extras[name]) for name in extras if name in stored.get("whole", ())}
    columns = replace(
        plain,
        **{name: arrays[name] for name in ("episode", "step", "duration") if name in arrays},
        next_observation=pictures.forgotten(plain.next_observation, unknown),
        truncated=plain.truncated ^ changed,
        allowed=arrays.get("allowed"),
        next_allowed=arrays.get("next_allowed"),
        extras=dict(sorted(extras.items(), key=lambda item: order.get(item[0], len(order)))),
    )
    notes.append("actiongap exported this file, so its names, spaces and metadata are restored.")
    return finish(columns, spec, notes, metadata)


def _whole_again(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return (column if is_text(column) else pc.if_else(pc.is_nan(column), None, column)).cast(pa.int64())
    except pa.ArrowException:  # unsigned, or edited since
        return column


def _hdf5_name(name: str) -> str:
    """A slash would make a group, and a few whole names are taken."""
    return f"%{ord(name[0]):X}{name[1:]}" if name in (".", OWN) else quote(name, safe=" =")


def _loses_digits(column: pa.ChunkedArray) -> bool:
    """Whole numbers with a blank are written as floats, unless they are too large for those."""
    if not (pa.types.is_integer(column.type) and 0 < column.null_count < len(column)):
        return False
    return max(abs(end) for end in pc.min_max(column).as_py().values()) > 2**53


def _array(column: pa.ChunkedArray) -> np.ndarray | None:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _array(column.cast(kind.value_type))
    if is_text(column) or pa.types.is_temporal(kind) or _loses_digits(column):
        return pc.replace_substring(pc.fill_null(column.cast(pa.large_string()), ""), "\0", "").to_numpy()
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return (
            column.cast(pa.float64(), safe=False) if column.null_count or pa.types.is_decimal(kind) else column
        ).to_numpy()
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not column.null_count:
        values = _array(pc.list_flatten(column))
        if values is not None and len(values) and len(pc.unique(pc.list_value_length(column))) == 1:
            return values.reshape(len(column), -1)
    return None
