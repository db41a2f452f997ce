"""Where episodes, and unbroken stretches of them, begin and end."""

import numpy as np

from action_gap.data.columns import Columns


def positions(starts: np.ndarray) -> np.ndarray:
    """Each row's distance from the latest row marked in `starts` [N]."""
    rows = np.arange(len(starts))
    firsts = np.append(0, np.flatnonzero(starts))
    rows -= np.repeat(firsts, np.diff(firsts, append=len(starts)))
    return rows


def episode_starts(columns: Columns) -> np.ndarray:
    return np.concatenate([[True], columns.episode[1:] != columns.episode[:-1]])


def continued(columns: Columns) -> np.ndarray:
    """Rows whose next step is the next row: not an episode's last, nor one before rows that were filtered out."""
    return np.append((columns.episode[1:] == columns.episode[:-1]) & (np.diff(columns.step) == 1), False)


def trace_ends(columns: Columns) -> np.ndarray:
    """Rows that no sum over time may run past."""
    return ~continued(columns) | columns.terminated | columns.truncated


def has_holes(columns: Columns) -> bool:
    """Whether rows were filtered out of an episode's start, middle or end."""
    starts = episode_starts(columns)
    last_flags = (columns.terminated | columns.truncated)[np.roll(starts, -1)]
    return bool((columns.step != positions(starts)).any() or not last_flags.all())
