"""Making one dataset of pieces that were imported apart, and so saw different actions, categories and types."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.formats.limits import resumed
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError
from action_gap.spec import ContinuousActions, DiscreteActions, Feature, Spec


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
    irresolution, before = 1, None
    with tempfile.TemporaryDirectory() as scratch:
        for piece in resumed(waiting, pieces):
            piece.save(Path(scratch, str(len(specs))))
            specs.append(piece.spec)
            if piece.allowed is not None and piece.spec.actions != specs[0].actions:
                raise DataError(
                    "It is unclear which action each flag of --allowed is for, as the actions change along the rows. "
                    "Name each flag's column after its action, as in allowed_wait."
                )
            irresolution = max(irresolution, piece.irresolution)
            for name, column in piece._columns.extras.items():
                types[name] = _wider(types.get(name, column.type), column.type)
        spec, metadata = _united_spec(specs), piece.metadata
        metadata = replace(metadata, irresolution=irresolution, notes=[*metadata.notes, *_closed(notes, spec)])
        for index in range(len(specs)):
            piece = _in_terms_of(Memory.load(Path(scratch, str(index))), spec, types, before)
            piece.metadata, before = metadata, piece._columns.take(np.array([len(piece) - 1]))
            yield piece


def _closed(notes: Notes, spec: Spec) -> list[str]:
    notes.append(f"The actions: {spec.actions.describe()}.")
    return notes.finished()


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    schemas = [pa.schema([("column", kind)]) for kind in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _united_spec(specs: Sequence[Spec]) -> Spec:
    features: dict[str, Feature] = {}
    for feature in (feature for spec in specs for feature in spec.features):
        known = features.setdefault(feature.name, feature)
        if known.categories and feature.categories:
            start = min(known.start, feature.start)
            stop = max(known.start + known.categories, feature.start + feature.categories)
            features[feature.name] = Feature(feature.name, stop - start, start)
    not_in_all = set(features) - set.intersection(*(set(spec.feature_names) for spec in specs))
    if any(name.rpartition("_")[2].isdigit() for name in not_in_all):  # a list's member, not a category
        raise DataError("The number of observation features changes along the rows. Give every row the same.")
    parts = specs[0].parts if len(features) == len(specs[0].features) else ()
    return Spec(tuple(features.values()), _united_actions([spec.actions for spec in specs]), parts)


def _united_actions(spaces: Sequence[DiscreteActions | ContinuousActions]) -> DiscreteActions | ContinuousActions:
    if all(space == spaces[0] for space in spaces):
        return spaces[0]
    values = {value for space in spaces if isinstance(space, DiscreteActions) for value in space.values}
    ranges = [space for space in spaces if isinstance(space, ContinuousActions)]
    if not ranges and len({isinstance(value, str) for value in values}) == 1:
        return DiscreteActions(tuple(sorted(values)))
    if values or len({space.names for space in ranges}) > 1:
        raise DataError(
            "The kind of action changes along the rows, as from whole numbers to fractions or words. "
            "Correct it, or pass --discrete or --continuous."
        )
    low, high = np.min([s.bounds[0] for s in ranges], axis=0), np.max([s.bounds[1] for s in ranges], axis=0)
    lows, highs = (tuple(float(bound) if np.isfinite(bound) else None for bound in side) for side in (low, high))
    return replace(ranges[0], low=lows, high=highs)


def _in_terms_of(piece: Memory, spec: Spec, types: dict[str, pa.DataType], before: Columns | None) -> Memory:
    """`before` is the row that precedes the piece."""
    columns = piece._columns
    if piece.spec.feature_names != spec.feature_names:  # a category that the piece lacks is 0 throughout
        places = [spec.feature_names.index(name) for name in piece.spec.feature_names]
        states = np.zeros((2, len(piece), len(spec.features)), np.float32)
        states[:, :, places] = columns.observation, columns.next_observation
        states[1, np.isnan(columns.next_observation[:, 0])] = np.nan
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
    return Memory(replace(columns, extras=extras), spec)
