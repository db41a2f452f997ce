"""Minari datasets: episodes of T steps and T + 1 observations."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from action_gap.data.building import held_states
from action_gap.data.columns import Columns, flags, numeric
from action_gap.data.episodes import continued, positions
from action_gap.data.formats import hdf5_export
from action_gap.data.formats.limits import batches
from action_gap.data.formats.log_to_memory import array_extras, finish
from action_gap.data.formats.minari import jpeg
from action_gap.data.formats.minari import spaces as minari_spaces
from action_gap.data.formats.minari import storage as minari_storage
from action_gap.data.formats.minari.environment import foreign_environment, reference_returns
from action_gap.data.formats.minari.storage import PER_STEP, Episode
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata
from action_gap.data.notes import Notes
from action_gap.data.spaces import spec_from_spaces
from action_gap.errors import DataError, brief
from action_gap.spec import MAX_FEATURES, ContinuousActions, Part, Picture, Spec, listing


def read_minari(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    """`path` is the folder with the data, or an HDF5 file that stands alone."""
    folder, hdf5 = (path, path / minari_storage.HDF5_FILE) if path.is_dir() else (path.parent, path)
    stored = minari_storage.read_metadata(folder, hdf5)
    spec = _spec(stored, options)
    options.allow_only({"obs", "discrete"} if options.discrete == spec.discrete else {"obs"}, "a Minari dataset")
    references = reference_returns(stored, notes)
    episodes, count = minari_storage.read_episodes(folder, hdf5, stored["data_format"]), 0
    episodes = ((number, _decoded(episode, spec, notes)) for number, episode in episodes)
    for batch in batches(episodes, lambda item: sum(array.nbytes for array in item[1].values())):
        count += len(batch)
        piece = _memory(dict(batch), stored, spec, options, notes)
        piece.metadata = replace(piece.metadata, reference_returns=references or piece.metadata.reference_returns)
        yield piece
    if not count or count != stored.get("total_episodes", count):
        # Minari 0.4 could combine datasets by links to their files, which are not followed.
        links = " If it only links to the datasets that it combines, import each." * ("combined_datasets" in stored)
        raise DataError(
            f"There are {count:,} episodes, and the metadata counts {stored.get('total_episodes')}. "
            f"Copy the whole dataset again.{links}"
        )


def _spec(stored: Mapping[str, Any], options: ImportOptions) -> Spec:
    """Of a Dict observation, only the keys that the options name."""
    if hdf5_export.OWN in stored:
        return hdf5_export.exported_spec(stored[hdf5_export.OWN])
    actions, space = _read_space(stored, "action_space"), _read_space(stored, "observation_space")
    members = space.spaces if isinstance(space, spaces.Dict) else {}
    if options.obs:
        keys = options.obs.split(",") if isinstance(options.obs, str) else options.obs
        if not set(keys) <= set(members):
            raise DataError(
                f"--obs names keys of a Dict observation, and this one has {listing([*members]) or 'none'}."
            )
        return spec_from_spaces(spaces.Dict({key: members[key] for key in keys}), actions)
    kept = {key: each for key, each in members.items() if not isinstance(each, spaces.Text)}
    pictures = [key for key, each in kept.items() if each.shape and Picture.of(each.shape, each.dtype)]
    is_large = pictures and len(kept) > 1 and sum(math.prod(each.shape or ()) for each in kept.values()) > MAX_FEATURES
    if kept and (is_large or len(kept) < len(members)):
        readings = {f"only the picture {key} matters": {"obs": key} for key in pictures}
        if len(kept) > len(pictures):
            rest = [key for key in kept if not (is_large and key in pictures)]
            readings[f"the features of {listing(rest)} suffice"] = {"obs": ",".join(rest)}
        fault = "a large picture beside other parts" if is_large else "text"
        raise ChoiceNeeded(f"The observation ({listing([*members])}) has {fault}, which cannot be stored.", readings)
    return spec_from_spaces(space, actions)


def _decoded(episode: Episode, spec: Spec, notes: Notes) -> Episode:
    for part in spec.parts:
        if (name := _array_name(episode, part)) in episode and jpeg.is_jpeg(episode[name], part.shape):
            episode[name] = jpeg.decoded(episode[name], part.shape)
            notes.append("Minari stored the pictures as JPEG, so they differ a little from the environment's.")
    return episode


def _memory(
    episodes: Mapping[int, Episode], stored: Mapping[str, Any], spec: Spec, options: ImportOptions, notes: Notes
) -> Memory:
    columns, infos = _rows(episodes, spec), _infos(episodes)
    if hdf5_export.OWN in stored:
        record = {
            name.removeprefix(hdf5_export.RECORD): infos.pop(name)
            for name in list(infos)
            if name.startswith(hdf5_export.RECORD)
        }
        columns = replace(columns, extras=array_extras(infos, len(columns), notes))
        return hdf5_export.restored(columns, record, stored[hdf5_export.OWN], options, notes)

    notes.append("The kind of action is that of the dataset's action space.")
    if isinstance(spec.actions, ContinuousActions):
        spec = replace(spec, actions=_widened(spec.actions, columns.action, notes))
    else:
        columns = replace(columns, action=_indices(columns.action, _read_space(stored, "action_space")))
    unflagged = ~continued(columns) & ~columns.terminated & ~columns.truncated
    notes.tally("Took {count} as truncated.", unflagged.sum(), "unflagged end")
    if foreign := foreign_environment(stored):
        notes.append(foreign.how_to_name("actiongap eval RUN"))
    if infos:
        notes.append("Each row's extras are the info that its step returned.")
    extras = array_extras(infos, len(columns), notes)
    memory = finish(replace(columns, truncated=columns.truncated | unflagged, extras=extras), spec, notes)
    memory.metadata = Metadata(foreign_env=foreign)
    return memory


def _read_space(metadata: Mapping[str, Any], key: str) -> Space:
    if key not in metadata:
        raise DataError(
            f"The metadata has no {key}. Minari would build the environment to find it, which runs code. "
            "Save the dataset again with its spaces."
        )
    try:
        return _space(json.loads(metadata[key]))
    except DataError:
        raise
    except (AssertionError, AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"The {key} in the metadata is damaged ({brief(error)}).") from error


def _space(stored: Mapping[str, Any]) -> Space:
    match stored["type"]:
        case "Box":
            shape = tuple(stored["shape"])
            dtype: Any = stored["dtype"] if Picture.of(shape, stored.get("dtype", "float32")) else np.float32
            low, high = (np.array(stored[side], dtype).reshape(shape) for side in ("low", "high"))
            return spaces.Box(low, high, shape, dtype)
        case "Text":
            return spaces.Text(1)
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], start=stored.get("start"))
        case "MultiBinary":
            Picture.of(tuple(np.atleast_1d(stored["n"])), np.int8)  # which refuses one that is too large
            return spaces.MultiBinary(stored["n"])
        case "Dict":
            return spaces.Dict({key: _space(member) for key, member in stored["subspaces"].items()})
        case "Tuple":
            return spaces.Tuple([_space(member) for member in stored["subspaces"]])
    raise DataError(f"{stored['type']} spaces are not supported. Use Box, Discrete, Tuple or Dict.")


def _rows(episodes: Mapping[int, Episode], spec: Spec) -> Columns:
    states, steps = [], []
    for number, episode in episodes.items():
        try:
            parts = [_part(episode, part, spec) for part in spec.parts]
            arrays = [episode[name] for name in PER_STEP]
            lengths = [len(array) for array in (*arrays, *parts)]
        except (KeyError, TypeError) as error:
            raise DataError(f"Episode {number} lacks an array that its spaces call for ({brief(error)}).") from error
        if not lengths[0] or lengths != [lengths[0]] * len(arrays) + [lengths[0] + 1] * len(parts):
            found = ", ".join(
                f"{n} {k:,}" for n, k in zip((*PER_STEP, *["observations"] * len(parts)), lengths, strict=True)
            )
            raise DataError(
                f"The arrays of episode {number} differ in length: {found}. Expected T, and T + 1 observations."
            )
        states.append(parts[0] if spec.picture else np.hstack(parts))
        steps.append([array.reshape(len(array), -1) for array in arrays])
    try:
        action, reward, terminated, truncated = map(np.concatenate, zip(*steps, strict=True))
    except (TypeError, ValueError) as error:
        raise DataError(f"The episodes' arrays do not fit together ({brief(error)}).") from error
    ids = np.repeat(list(episodes), [len(state) - 1 for state in states])
    seen, _ = held_states(np.concatenate(states), None, spec.picture)
    rows = np.delete(np.arange(len(seen)), np.cumsum([len(state) for state in states]) - 1)
    return Columns(
        episode=ids,
        step=positions(np.diff(ids, prepend=-1) != 0),
        observation=seen[rows],
        action=action,
        reward=reward,
        next_observation=seen[rows + 1],
        terminated=flags(terminated, "terminations"),
        truncated=flags(truncated, "truncations"),
        duration=np.ones(len(ids), np.int64),
        extras={},
    )


def _array_name(episode: Episode, part: Part) -> str:
    name = minari_spaces.array_name("observations", part)
    # Arrow names a tuple's members 0 and 1.
    return name if name in episode else "/".join(["observations", *map(str, part.path)])


def _part(episode: Episode, part: Part, spec: Spec) -> np.ndarray:
    name, shape = _array_name(episode, part), spec.shape if spec.picture else (math.prod(part.shape),)
    return numeric(episode[name], [name] * math.prod(shape)).reshape(-1, *shape)


def _infos(episodes: Mapping[int, Episode]) -> dict[str, np.ndarray]:
    """An array for each info. One that does not fit every episode comes out empty, to be reported and left out."""
    infos = {}
    for name in dict.fromkeys(name for episode in episodes.values() for name in episode if name.startswith("infos/")):
        pieces = []
        for episode in episodes.values():
            values, steps = np.atleast_1d(episode.get(name, ())), len(episode["rewards"])
            if len(values) in (steps, steps + 1):  # the first of T + 1 came from the reset
                pieces.append(values[-steps:])
        alike = len({(piece.shape[1:], piece.dtype.kind in "biuf") for piece in pieces}) == 1
        fits = alike and len(pieces) == len(episodes)
        infos[name.removeprefix("infos/")] = np.concatenate(pieces) if fits else np.empty(0)
    return infos


def _indices(actions: np.ndarray, space: Space) -> np.ndarray:
    """The position of each action in the spec's list, which runs through the last dimension first."""
    if isinstance(space, spaces.Discrete):
        counts, starts = np.array([space.n]), np.array([space.start])
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel(), space.start.ravel()
    else:
        counts = np.full(math.prod(space.shape or ()), 2)
        starts = np.zeros_like(counts)
    codes = numeric(actions, ["actions"] * len(counts)) - starts
    if (outside := np.flatnonzero(((codes < 0) | (codes >= counts) | (codes != np.round(codes))).any(axis=1))).size:
        raise DataError(f"The action at row {outside[0]}, {actions[outside[0]]}, is not in the dataset's {space}.")
    return np.asarray(np.ravel_multi_index(tuple(codes.astype(np.int64).T), tuple(counts)))


def _widened(space: ContinuousActions, actions: np.ndarray, notes: Notes) -> ContinuousActions:
    """Many datasets log actions before the environment clips them."""
    with np.errstate(over="ignore"):
        actions = numeric(actions, ["actions"] * len(space.names)).astype(np.float32)
    low, high = space.bounds
    outside = ((actions < low) | (actions > high)).any(axis=1)
    if not outside.any() or not np.isfinite(actions).all():  # the dataset's own checks report the latter
        return space
    template = "Actions lie outside the declared bounds on {count}. They are kept, and the bounds widened to hold them."
    notes.tally(template, outside.sum(), "row", caution=True)
    wide = np.minimum(low, actions.min(axis=0)), np.maximum(high, actions.max(axis=0))
    lows, highs = (tuple(float(bound) if np.isfinite(bound) else None for bound in side) for side in wide)
    return replace(space, low=lows, high=highs)
