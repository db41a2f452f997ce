"""Gaps for continuous actions: the best action, how far another falls short of it, and which are nearly as good.

Each state has its own function of the action. `Worth` evaluates all B of them at once, at one action each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Worth = Callable[[np.ndarray], np.ndarray]  # actions [B, A] to values [B]

_CLIMBS, _SHRINK = 14, 0.5
_SCAN, _HALVINGS = 4, 8


def climb(
    worth: Worth, starts: list[np.ndarray], stride: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best actions [B, A] found between `low` and `high`, and their values [B].

    It goes uphill from the best of `starts`. Each round probes a `stride` to either side along every dimension, and
    then tries the tops of the parabolas through those probes. The stride shrinks unless a whole one was gained.
    """
    best = _Best(worth, np.clip(starts[0], low, high))
    for start in starts[1:]:
        best.offer(np.clip(start, low, high))
    stride = np.broadcast_to(stride, best.actions.shape)
    for _ in range(_CLIMBS):
        origin = best.actions
        for axis in np.eye(origin.shape[1]):
            centre, middle = best.actions, best.values
            below, above = (np.clip(centre + side * axis * stride, low, high) for side in (-1, 1))
            rises = best.offer(below) - middle, best.offer(above) - middle
            best.offer(centre + axis * _top((centre - below) @ axis, (above - centre) @ axis, *rises)[:, None])
        # Going on the same way follows a ridge that runs across the dimensions.
        best.offer(np.clip(2 * best.actions - origin, low, high))
        stride = np.where((np.abs(best.actions - origin) >= 0.99 * stride) & (stride > 0), stride, _SHRINK * stride)
    return best.actions, best.values


def reach(worth: Worth, best: np.ndarray, floor: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """How far [B, A] each dimension can move from `best` towards `limit` before the value falls below `floor` [B].

    The other dimensions stay at their best.
    """
    ends = np.empty(best.shape)
    for dimension, axis in enumerate(np.eye(best.shape[1])):
        way = axis * (limit - best)
        inside = np.zeros(len(best))
        # A coarse scan comes first, so that the range stops at a valley rather than spanning it.
        for step in range(_SCAN):
            share = np.full(len(best), (step + 1) / _SCAN)
            goes_on = (inside == step / _SCAN) & (worth(best + share[:, None] * way) >= floor)
            inside = np.where(goes_on, share, inside)
        outside = np.minimum(inside + 1 / _SCAN, 1.0)
        for _ in range(_HALVINGS):
            share = (inside + outside) / 2
            holds = worth(best + share[:, None] * way) >= floor
            inside, outside = np.where(holds, share, inside), np.where(holds, outside, share)
        ends[:, dimension] = best[:, dimension] + inside * way[:, dimension]
    return ends


def compare_shortfalls(learned: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    """`shortfall_error` is the median of each state's error over its true shortfall, where that is not 0."""
    differs = true != 0
    errors = np.abs(learned - true)[differs] / np.abs(true[differs])
    return {
        "shortfall_error": float(np.median(errors)) if len(errors) else None,
        "true_shortfall_median": float(np.median(true)),
    }


class _Best:
    """The best action that each state has been offered."""

    def __init__(self, worth: Worth, actions: np.ndarray) -> None:
        self._worth, self.actions, self.values = worth, actions.astype(np.float64), worth(actions)

    def offer(self, actions: np.ndarray) -> np.ndarray:
        values = self._worth(actions)
        better = values > self.values
        self.actions = np.where(better[:, None], actions, self.actions)
        self.values = np.where(better, values, self.values)
        return values


def _top(back: np.ndarray, ahead: np.ndarray, rise_back: np.ndarray, rise_ahead: np.ndarray) -> np.ndarray:
    """Where [B], from -`back` to `ahead`, the parabola through those two rises and (0, 0) peaks. 0 if it does not."""
    bend = rise_back * ahead + rise_ahead * back
    top = np.divide(rise_back * ahead**2 - rise_ahead * back**2, 2 * bend, out=np.zeros(len(bend)), where=bend < 0)
    return np.clip(top, -back, ahead)
