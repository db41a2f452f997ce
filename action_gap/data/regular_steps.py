"""From an event log, whose rows last different times, to steps of one length."""

from dataclasses import replace

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.episodes import episode_starts, positions
from action_gap.data.notes import Notes
from action_gap.errors import DataError

_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 1_000_000
# In steps. It keeps an event that is due at a step's start from falling into the one before through rounding.
_ROUNDING = 1e-6


def in_regular_steps(columns: Columns, notes: Notes) -> Columns:
    """Durations are in steps, which start at each episode's first row.

    A step has the observation and action of its first event, or else of the last one before it. Its reward is the sum
    of its own events' rewards.
    """
    starts = episode_starts(columns)
    elapsed = np.cumsum(columns.duration) - columns.duration
    elapsed -= elapsed[np.arange(len(starts)) - positions(starts)]
    place, last = np.floor(elapsed + _ROUNDING), np.roll(starts, -1)
    spans = np.maximum(place + 1, np.ceil(elapsed + columns.duration - _ROUNDING))[last]
    if (count := spans.sum()) > max(_MOST_GROWTH * len(starts), _ALWAYS_ALLOWED):
        raise DataError(f"--resample would make {count:,.0f} steps of {len(starts):,} rows. Give a longer step.")
    lengths = spans.astype(np.int64)
    step_of = (np.cumsum(lengths) - lengths)[np.cumsum(starts) - 1] + place.astype(np.int64)
    steps = np.arange(int(count))
    event = np.searchsorted(step_of, steps)
    is_empty = np.append(step_of, -1)[event] != steps
    taken = columns.take(event - is_empty)
    ends = np.isin(steps, np.cumsum(lengths) - 1)
    flagged = step_of.copy()
    flagged[last] = steps[ends]
    changed = (columns.action != taken.action[step_of]).reshape(len(starts), -1).any(axis=1)
    notes.tally("Left out {count} that differed from the first of a step.", changed.sum(), "action", caution=True)
    notes.tally("With no event of their own, {count} repeat the observation and action before.", is_empty.sum(), "step")

    def onward(own: np.ndarray | None, final: np.ndarray | None) -> np.ndarray | None:
        if own is None or final is None:
            return None
        following = np.roll(own, -1, axis=0)
        following[ends] = final[last]
        return following

    return replace(
        taken,
        step=positions(np.roll(ends, 1)),
        reward=np.bincount(step_of, columns.reward, len(steps)),
        next_observation=np.asarray(onward(taken.observation, columns.next_observation)),
        next_allowed=onward(taken.allowed, columns.next_allowed),
        terminated=np.bincount(flagged, columns.terminated, len(steps)) > 0,
        truncated=np.bincount(flagged, columns.truncated, len(steps)) > 0,
        duration=np.ones(len(steps), np.int64),
        extras={name: column for name, column in taken.extras.items() if name != "action_prob"},
    )
