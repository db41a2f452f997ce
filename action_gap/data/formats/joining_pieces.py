"""Making one dataset of pieces that were imported apart, and so saw different actions, categories and types."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.conforming import picked, places_by_name, recoded, united_spec
from action_gap.data.formats.limits import resumed
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading
from action_gap.errors import DataError
from action_gap.spec import DiscreteActions, Spec


def united(pieces: Iterator[Memory], notes: Notes) -> Iterator[Memory]:
    """The pieces under one spec, with the notes in their metadata. If there are several, they wait on disk."""
    waiting = list(itertools.islice(pieces, 2))
    if len(waiting) == 1:
        piece = waiting.pop()
        piece.metadata = replace(piece.metadata, notes=[*piece.metadata.notes, *_closed(notes, piece.spec)])
        yield piece
        return
    specs: list[Spec] = []
    types: dict[str, pa.DataType] = {}
    irresolution, before, readings = 1, None, []
    with tempfile.TemporaryDirectory() as scratch:
        for piece in resumed(waiting, pieces):
            piece.save(Path(scratch, str(len(specs))))
            specs.append(piece.spec)
            readings.append(piece.metadata.reading)
            if piece.allowed is not None and piece.spec.actions != specs[0].actions:
                raise DataError(
                    "It is unclear which action each flag of --allowed is for, as the actions change along the rows. "
                    "Name each flag's column after its action, as in allowed_wait."
                )
            irresolution = max(irresolution, piece.irresolution)
            for name, column in piece._columns.extras.items():
                types[name] = _wider(types.get(name, column.type), column.type)
        spec, metadata = united_spec(specs), replace(piece.metadata, reading=Reading.common(readings))
        not_in_all = set(spec.feature_names) - set.intersection(*(set(each.feature_names) for each in specs))
        if not all(metadata.reading and metadata.reading.is_indicator(name) for name in not_in_all):
            raise DataError("The number of observation features changes along the rows. Give every row the same.")
        if not_in_all and metadata.reading:
            spec = _in_order(spec, metadata.reading)
        metadata = replace(metadata, irresolution=irresolution, notes=[*metadata.notes, *_closed(notes, spec)])
        for index in range(len(specs)):
            piece = _in_terms_of(Memory.load(Path(scratch, str(index))), spec, types, before)
            piece.metadata, before = metadata, piece._columns.take(np.array([len(piece) - 1]))
            yield piece


def _in_order(spec: Spec, reading: Reading) -> Spec:
    """Features as one piece would have had them, whichever piece first showed a blank."""
    names = [*(name for source in reading.sources for name in source.names), *(each.flag for each in reading.sources)]
    place = {name: index for index, name in reversed(list(enumerate(names)))}
    return replace(spec, features=tuple(sorted(spec.features, key=lambda feature: place[feature.name])))


def _closed(notes: Notes, spec: Spec) -> list[str]:
    notes.append(f"The actions: {spec.actions.describe()}.")
    return notes.finished()


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    schemas = [pa.schema([("column", kind)]) for kind in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _in_terms_of(piece: Memory, spec: Spec, types: dict[str, pa.DataType], before: Columns | None) -> Memory:
    """`before` is the row that precedes the piece."""
    columns = piece._columns
    if piece.spec.features != spec.features:  # a category that the piece lacks is 0 throughout
        places, both = places_by_name(spec, piece.spec), (columns.observation, columns.next_observation)
        states = [picked(recoded(each, piece.spec.features, spec.features), places) for each in both]
        columns = replace(columns, observation=states[0], next_observation=states[1])
    if isinstance(spec.actions, DiscreteActions) and isinstance(own := piece.spec.actions, DiscreteActions):
        indices = np.array([spec.actions.values.index(value) for value in own.values])
        columns = replace(columns, action=indices[columns.action])
    # Ids that were logged rise from piece to piece. Those that a piece gave out start again.
    if before and (columns.episode[0], columns.step[0]) <= (before.episode[0], before.step[0]):
        columns = replace(columns, episode=columns.episode - columns.episode[0] + before.episode[0] + 1)
    # A piece drops a logged episode or step that equals the dataset's.
    copies = {f"source_{name}": pa.chunked_array([getattr(piece._columns, name)]) for name in ("episode", "step")}
    found, nulls = copies | columns.extras, pa.chunked_array([pa.nulls(len(piece))])
    extras = {name: found.get(name, nulls).cast(kind, safe=False) for name, kind in types.items()}
    return Memory(replace(columns, extras=extras), spec, piece.metadata)
