"""Export to Minari's HDF5 storage."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from action_gap import pictures
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, parts_of
from action_gap.data.episodes import continued
from action_gap.data.formats import hdf5_export
from action_gap.data.formats.minari import spaces as minari_spaces
from action_gap.data.formats.minari.storage import HDF5_FILE, METADATA_FILE, REFERENCE_KEYS
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.data.transitions import lacks_next_state
from action_gap.spec import ContinuousActions, Spec

# Minari refuses a version that it does not know, and each 0.5 release knows this one.
_MINARI_VERSION = "0.5.0"


def write_minari(dataset: Memory | Dataset, path: Path, notes: Notes) -> None:
    spec, layout = dataset.spec, hdf5_export.Layout()
    template = (
        "Minari needs end states, so the last observation is repeated in {count}. "
        f"Leave out the steps marked in infos/{hdf5_export.RECORD}next_observation_unknown."
    )
    for part in hdf5_export.for_other_tools(parts_of(dataset), _breaks, False, notes):
        layout.add(part)
        notes.tally(template, lacks_next_state(part.columns).sum(), "truncated episode", caution=True)
    hdf5_export.note_indices(spec, notes)
    (folder := path / "data").mkdir(parents=True)
    with hdf5_export.new_hdf5(folder / HDF5_FILE) as file:
        for part in hdf5_export.for_other_tools(parts_of(dataset), _breaks, False, Notes()):
            _write_episodes(file, part, layout.infos(part, notes) | layout.record(part), spec)
    stored = {
        "dataset_id": _dataset_id(path.name, notes),
        "minari_version": _MINARI_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": int(part.plain.episode[-1]) + 1,
        "total_steps": len(dataset),
        "dataset_size": round((folder / HDF5_FILE).stat().st_size / 1e6, 1),
        "observation_space": minari_spaces.observation_space(spec),
        "action_space": minari_spaces.action_space(spec),
        **dict(zip(REFERENCE_KEYS, dataset.metadata.reference_returns or (), strict=False)),
        hdf5_export.OWN: layout.description(spec, dataset.metadata),
    }
    (folder / METADATA_FILE).write_text(json.dumps(stored), encoding="utf-8")


def _breaks(columns: Columns) -> np.ndarray:
    """Minari stores each observation once, so an episode must break where the next row is not the next state."""
    return ~continued(columns) | pictures.differing(columns.next_observation, pictures.following(columns.observation))


def _write_episodes(file: Any, part: hdf5_export.Exported, infos: dict[str, np.ndarray], spec: Spec) -> None:
    plain, stops = part.plain, np.flatnonzero(part.ends) + 1
    per_step = {
        "actions": spec.actions.decode(plain.action) if isinstance(spec.actions, ContinuousActions) else plain.action,
        "rewards": plain.reward,
        "terminations": plain.terminated,
        "truncations": plain.truncated,
    }
    for start, stop in zip([0, *stops[:-1]], stops, strict=True):
        group = file.create_group(f"episode_{plain.episode[start]}")
        group.attrs.update(id=plain.episode[start], total_steps=stop - start)
        arrays = _observations(
            pictures.concatenate([plain.observation[start:stop], plain.next_observation[stop - 1 : stop]]), spec
        )
        arrays |= {name: array[start:stop] for name, array in per_step.items()}
        arrays |= {f"infos/{name}": _after_reset(array[start:stop]) for name, array in infos.items()}
        for name, array in arrays.items():
            group.create_dataset(name, data=array, dtype=hdf5_export.hdf5_type(array))


def _observations(states: np.ndarray, spec: Spec) -> dict[str, np.ndarray]:
    if spec.picture:
        return {minari_spaces.array_name("observations", spec.parts[0]): np.asarray(states)}
    arrays = {}
    for part, span in minari_spaces.part_columns(spec):
        dtype = np.int64 if minari_spaces.is_categorical(spec.features[span]) else np.float32
        arrays[minari_spaces.array_name("observations", part)] = states[:, span].reshape(-1, *part.shape).astype(dtype)
    return arrays


def _after_reset(values: np.ndarray) -> np.ndarray:
    """Minari's first info is the reset's, which has none of a step's values."""
    filler = {"f": np.nan, "O": ""}.get(values.dtype.kind, 0)
    return np.concatenate([np.full_like(values[:1], filler), values])


def _dataset_id(name: str, notes: Notes) -> str:
    if re.fullmatch(r"[-\w]+-v\d+", name):
        return name
    dataset_id = re.sub(r"[^-\w]", "_", name) + "-v0"
    notes.append(f"Minari's ids end in a version, so this one is {dataset_id}. Give the folder that name to list it.")
    return dataset_id
