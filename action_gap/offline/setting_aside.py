"""Which of a fit's own rows it does not learn from, so that they can tell it when to stop, or which learner to keep."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.inference.folds import FEWEST_TO_SPARE, spared, stretches
from action_gap.offline.earnings import undiscounted_share

_USUAL_SHARE, _MOST_ROWS = 0.1, 20_000
# A tenth of fewer rows could tell nothing. And a few short episodes may be an exact table, in which every row counts.
_FEWEST_ROWS, _FEWEST_ROWS_TO_CUT = 100, 1_000


def set_aside(
    memory: Memory, gamma: float, seed: int, share: float = _USUAL_SHARE, must: bool = False, may_cut: bool = True
) -> np.ndarray:
    """Booleans [N] for whole clusters or, where those are too few, for episodes or long stretches of them.

    A very small log gives none, unless it `must`.
    """
    if len(memory) < _FEWEST_ROWS and not must:
        return np.zeros(len(memory), bool)
    if memory.cluster_count >= FEWEST_TO_SPARE:
        groups = memory.clusters
    elif memory.episode_count >= FEWEST_TO_SPARE:
        groups = memory.episode_ids
    elif may_cut and (must or len(memory) >= _FEWEST_ROWS_TO_CUT):
        groups = stretches(memory.episode_ids)
    else:
        return np.zeros(len(memory), bool)
    return spared(groups, min(share, _MOST_ROWS / len(memory)), seed, telling_rows(memory, gamma))


def telling_rows(memory: Memory, gamma: float) -> list[int]:
    """Rows that a learner should not lose: it takes its bounds from them, and gives no value to an action it lacks."""
    return [row for _, row in extreme_rows(memory, gamma).values()]


def extreme_rows(memory: Memory, gamma: float) -> dict[int | tuple[int, int], tuple[float, int]]:
    """A score and its best row for each discrete action, and each end of the rewards, endings and real actions."""
    rows = np.flatnonzero(memory.usable) if memory.usable.any() else np.arange(len(memory))
    measures = [memory.rewards / np.maximum(undiscounted_share(memory, gamma), 1e-9), memory.terminated.astype(float)]
    found: dict[int | tuple[int, int], tuple[float, int]] = {}
    if memory.spec.discrete:
        usable_first = np.argsort(~memory.usable, kind="stable")
        actions, first = np.unique(memory.actions[usable_first], return_index=True)
        for action, row in zip(actions.tolist(), usable_first[first].tolist(), strict=True):
            found[action] = float(memory.usable[row]), row
    else:
        measures += list(memory.actions.T)
    for index, measure in enumerate(measures):
        for sign in (1, -1):
            row = int(rows[np.argmax(sign * measure[rows])])
            found[index, sign] = sign * float(measure[row]), row
    return found
