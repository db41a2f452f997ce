"""The pickled memory of google-research's action_gap_rl: equal episodes, stacked."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from action_gap.data.formats.arrays.pickles import load_arrays
from action_gap.data.formats.limits import MAX_BYTES, check_declared_bytes
from action_gap.data.formats.log import Log
from action_gap.data.formats.log_to_memory import array_extras, kind_from_type, memory_from_arrays
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError
from action_gap.spec import listing, refuse_above


def read_action_gap_rl(path: Path, options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    options.allow_only({"discrete", "bounds"}, "an action_gap_rl pickle")
    refuse_above(path.stat().st_size, MAX_BYTES, "bytes of data")
    match load_arrays(path.read_bytes()):
        case [np.ndarray() as observations, np.ndarray() as actions, np.ndarray() as rewards, *rest] if all(
            isinstance(member, dict) for member in rest
        ):
            others = {name: array for member in rest for name, array in dict(member).items()}
        case _:
            raise DataError("The pickle is not (observations, actions, rewards), with or without a dict of extras.")
    # A pickle can list one array under many names.
    check_declared_bytes(sum(array.nbytes for array in others.values()), path.stat().st_size)
    episodes, steps = (*rewards.shape, 0, 0)[:2]
    has_layout = observations.shape[:2] == (episodes, steps + 1) and actions.shape[:2] == (episodes, steps)
    if not (has_layout and observations.size and actions.size):
        raise DataError(
            "Expected observations (E, T + 1, D), actions (E, T) and rewards (E, T), "
            f"but the shapes are {observations.shape}, {actions.shape} and {rewards.shape}."
        )
    fitting = {name: _rows(array) for name, array in others.items() if array.shape[:2] == (episodes, steps)}
    if left_out := [name for name in others if name not in fitting]:
        notes.caution(f"Left out, as they are not {episodes:,} episodes of {steps:,} steps: {listing(left_out)}.")
    notes.append(f"Every episode is truncated after {steps:,} steps, as in all of action_gap_rl's data.")
    ends = np.arange(episodes * steps) % steps == steps - 1
    log = Log(
        observation=_rows(observations[:, :-1]),
        action=_rows(actions),
        reward=_rows(rewards),
        next_observation=_rows(observations[:, 1:]),
        truncated=ends,
        ends=ends,
        extras=array_extras(fitting, len(ends), notes),
    )
    yield memory_from_arrays(log, options, notes, kind_from_type(actions))


def _rows(array: np.ndarray) -> np.ndarray:
    """[E, T, ...] to [E * T, ...]."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
