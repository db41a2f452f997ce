"""Export to D4RL's flat HDF5 arrays, and the import of such an export. `flat` reads other people's."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from action_gap import pictures
from action_gap.data.building import held_states
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, parts_of
from action_gap.data.episodes import continued, positions
from action_gap.data.formats import hdf5_export
from action_gap.data.formats.arrays.containers import Stored
from action_gap.data.formats.arrays.flat import row_pieces, split_known
from action_gap.data.formats.log_to_memory import array_extras
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.data.transitions import lacks_next_state
from action_gap.errors import DataError

_DESCRIPTION = f"metadata/{hdf5_export.OWN}"


def write_d4rl(dataset: Memory | Dataset, path: Path, notes: Notes) -> None:
    def exported(notes: Notes) -> Iterator[hdf5_export.Exported]:
        # d3rlpy refuses a row that has both flags.
        return hdf5_export.for_other_tools(parts_of(dataset), lambda columns: ~continued(columns), True, notes)

    layout, has_next, has_boundaries, made_up = hdf5_export.Layout(), False, False, 0
    for part in exported(notes):
        layout.add(part)
        columns, plain = part.columns, part.plain
        has_next |= bool(pictures.differing(columns.next_observation, _following(plain.observation, part.ends)).any())
        has_boundaries |= not np.array_equal(part.ends, plain.terminated | plain.truncated)
        made_up += int(lacks_next_state(columns).sum())
    hdf5_export.note_indices(dataset.spec, notes)
    if has_next:
        template = (
            "For {count} with an unknown next state, next_observations repeats the observation. "
            f"Leave out the rows marked in {hdf5_export.RECORD}next_observation_unknown."
        )
        notes.tally(template, made_up, "row", caution=True)
    else:
        layout.needed.discard("next_observation_unknown")
        notes.append("next_observations is left out, as each is the following row and no end state is known.")
    with hdf5_export.new_hdf5(path) as file:
        first = 0
        for part in exported(Notes()):
            plain = part.plain
            arrays = {"observations": plain.observation, "actions": plain.action, "rewards": plain.reward}
            arrays |= {"terminals": plain.terminated, "timeouts": plain.truncated}
            arrays |= {"next_observations": plain.next_observation} if has_next else {}
            arrays |= {"episode_terminals": part.ends} if has_boundaries else {}
            arrays |= {f"infos/{name}": array for name, array in layout.infos(part, notes).items()}
            for name, array in (arrays | layout.record(part)).items():
                if not first:
                    file.create_dataset(name, (len(dataset), *array.shape[1:]), hdf5_export.hdf5_type(array))
                at = first
                for chunk in pictures.chunks(array):
                    file[name][at : at + len(chunk)], at = chunk, at + len(chunk)
            first += len(plain)
        file[_DESCRIPTION] = layout.description(dataset.spec, dataset.metadata)


def is_own_export(stored: Mapping[str, Stored]) -> bool:
    return _DESCRIPTION in stored


def read_own_export(stored: Mapping[str, Stored], options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    if not {"terminals", "timeouts"} <= set(stored):
        raise DataError("The arrays terminals and timeouts are gone since actiongap exported this file.")

    def whole_episodes(found: dict[str, np.ndarray]) -> int:
        """Other tools see a break at a hole, but the dataset's own episode goes on."""
        ids = found.get(f"{hdf5_export.RECORD}episode")
        ends = _ends(split_known(found)[0])[:-1] if ids is None else ids[1:] != ids[:-1]
        return int(np.flatnonzero(np.append(True, ends))[-1])

    episodes = 0
    for found in row_pieces(stored, whole_episodes):
        yield _restored(found, episodes, options, notes)
        episodes += int(_ends(split_known(found)[0]).sum())


def _ends(arrays: dict[str, np.ndarray]) -> np.ndarray:
    return arrays.get("episode_terminals", arrays["terminals"] | arrays["timeouts"])


def _restored(found: dict[str, np.ndarray], first_episode: int, options: ImportOptions, notes: Notes) -> Memory:
    arrays, others = split_known(found)
    ends = _ends(arrays)
    starts = np.append(True, ends[:-1])
    picture = hdf5_export.exported_spec(str(found[_DESCRIPTION])).picture
    observation, reached = held_states(arrays["observations"], arrays.get("next_observations"), picture)
    infos = {name.removeprefix("infos/"): array for name, array in others.items() if name.startswith("infos/")}
    plain = Columns(
        episode=first_episode + np.cumsum(starts) - 1,
        step=positions(starts),
        observation=observation,
        action=arrays["actions"],
        reward=arrays["rewards"],
        next_observation=_following(observation, np.roll(starts, -1)) if reached is None else reached,
        terminated=arrays["terminals"],
        truncated=arrays["timeouts"],
        duration=np.ones(len(ends), np.int64),
        extras=array_extras(infos, len(ends), notes),
    )
    record = {
        name.removeprefix(hdf5_export.RECORD): array
        for name, array in others.items()
        if name.startswith(hdf5_export.RECORD)
    }
    return hdf5_export.restored(plain, record, str(found[_DESCRIPTION]), options, notes)


def _following(observation: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return pictures.forgotten(pictures.following(observation), ends)
