"""One array per column, in the layouts of D4RL, d3rlpy 1 and stable-baselines."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from action_gap.data.columns import flags
from action_gap.data.formats import limits
from action_gap.data.formats.arrays.containers import Stored
from action_gap.data.formats.log import Log, whole_episodes
from action_gap.data.formats.log_to_memory import array_extras, kind_from_type, memory_from_arrays
from action_gap.data.import_options import ImportOptions
from action_gap.data.memory import Memory
from action_gap.data.notes import Notes
from action_gap.errors import DataError
from action_gap.spec import listing, refuse_above

_SPELLINGS = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "terminateds"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "truncateds"),
    "dones": ("dones", "done"),
    "episode_terminals": ("episode_terminals",),
    "episode_starts": ("episode_starts",),
    "episode_ids": ("episode_ids", "episode_id", "episode"),
}
_FLAGS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts")


def read_flat(stored: Mapping[str, Stored], options: ImportOptions, notes: Notes) -> Iterator[Memory]:
    options.allow_only({"horizon", "ends", "shift_rewards", "unshifted", "discrete", "bounds"}, "flat arrays")
    # d3rlpy 1.1.0 both moved the rewards and began to write a version, which is "1.0".
    if not options.unshifted and "discrete_action" in stored and "version" not in stored:
        options = replace(options, shift_rewards=True)
        notes.caution(
            "This is the layout of d3rlpy before 1.1.0, which logs each reward on the row after its action, so "
            "rewards are moved up a row. If they should not be, pass --unshifted."
        )
    for found in row_pieces(stored, lambda found: whole_episodes(_log(found, options, Notes())[0], options)):
        log, stated = _log(found, options, notes)
        yield memory_from_arrays(log, options, notes, stated)


def row_pieces(
    stored: Mapping[str, Stored], whole_episodes: Callable[[dict[str, np.ndarray]], int]
) -> Iterator[dict[str, np.ndarray]]:
    """The arrays for some whole episodes at a time. One that has no entry for each row is empty, unless a scalar."""
    lengths = {role: (stored[name].shape or (1,))[0] for role, name in _roles(stored).items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{role} {length:,}" for role, length in lengths.items())
        raise DataError(f"The arrays differ in length: {found}. Each needs one entry for each step.")
    rows, start = lengths["rewards"], 0
    if not all(stored[name].nbytes for name in _roles(stored).values()):
        raise DataError("The arrays are empty.")
    by_row = {name: array for name, array in stored.items() if array.shape[:1] == (rows,)}
    others = {n: a.read() if math.prod(a.shape) == 1 else np.empty(0) for n, a in stored.items() if n not in by_row}
    size = max(limits.PIECE_BYTES * rows // max(sum(array.nbytes for array in by_row.values()), 1), 1)
    held: dict[str, np.ndarray] = {}
    while start < rows:
        stop = min(start + size, rows)
        fresh = {name: array.read(start, stop) for name, array in by_row.items()}
        held = {name: np.concatenate([held[name], a]) for name, a in fresh.items()} if held else fresh
        refuse_above(sum(array.nbytes for array in held.values()), limits.MAX_BYTES, "bytes in one episode")
        count = None if stop == rows else whole_episodes(held | others)
        if count != 0:
            yield {name: array[:count] for name, array in held.items()} | others
        held, start = {name: array[count:] for name, array in held.items()}, stop


def _log(found: dict[str, np.ndarray], options: ImportOptions, notes: Notes) -> tuple[Log, tuple[bool, str]]:
    """Also whether the file shows the actions to be discrete, and how."""
    arrays, others = split_known(found)
    stated = kind_from_type(arrays["actions"])
    if np.size(others.get("discrete_action", ())) == 1:
        stated = bool(others.pop("discrete_action").item()), "as the file says"
        others.pop("version", None)
    log = Log(
        observation=arrays["observations"],
        action=arrays["actions"],
        reward=arrays["rewards"],
        next_observation=arrays.get("next_observations"),
        terminated=arrays.get("terminals", arrays.get("dones")),
        truncated=_timeouts(arrays),
        done="dones" in arrays and "terminals" not in arrays,
        ends=_ends(arrays, options, notes),
        extras=array_extras(others, len(arrays["rewards"]), notes),
    )
    return log, stated


def split_known(found: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The arrays that have a role, under D4RL's names, and the others."""
    others = dict(found)
    arrays = {role: np.atleast_1d(others.pop(name)) for role, name in _roles(found).items()}
    return arrays | {role: flags(arrays[role], role) for role in _FLAGS if role in arrays}, others


def _roles(names: Collection[str]) -> dict[str, str]:
    by_lower_case = {name.lower(): name for name in names}
    matches = {role: [by_lower_case[s] for s in spelt if s in by_lower_case] for role, spelt in _SPELLINGS.items()}
    if missing := [role for role in ("observations", "actions", "rewards") if not matches[role]]:
        everything = listing(list(names), 12) or "nothing"
        raise DataError(f"There is no array named {' or '.join(missing)}. The file holds: {everything}.")
    return {role: found[0] for role, found in matches.items() if found}


def _timeouts(arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    if "timeouts" not in arrays and {"dones", "terminals"} <= set(arrays):
        return arrays["dones"] & ~arrays["terminals"]
    return arrays.get("timeouts")


def _ends(arrays: dict[str, np.ndarray], options: ImportOptions, notes: Notes) -> np.ndarray | None:
    """Each episode's last row, where something other than the flags marks it."""
    source = next((name for name in ("episode_terminals", "episode_starts", "episode_ids") if name in arrays), None)
    if source is None:
        if options.horizon is None and not {"timeouts", "dones"} & set(arrays):
            raise DataError(
                "Nothing marks where episodes hit their time limit (no timeouts, episode_terminals or "
                "episode_starts). Pass --horizon N with that limit, or with any larger number if there was none."
            )
        return None
    notes.append(f"Episode boundaries come from {source}.")
    marks = arrays[source]
    if source != "episode_ids":
        return np.roll(marks, -1) if source == "episode_starts" else marks
    ids = marks.reshape(len(marks), -1)
    ends = np.append((ids[1:] != ids[:-1]).any(axis=1), True)
    if ends.sum() != len(np.unique(ids[ends].astype(str), axis=0)):
        raise DataError("Rows of different episodes are interleaved. Sort them by episode, then by time.")
    return ends
