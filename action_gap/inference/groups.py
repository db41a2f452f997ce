"""The mean scores of many groups of rows at once, and how far the largest of their errors reaches.

Clusters are pooled into blocks, and a group's error is the jackknife's over those. If the rows with the action happen
to be few or quiet, that is too small. So it is at least the spread that drawing the actions again would give, with the
residuals as they are.

The errors' joint law is found by turning the blocks' deviations in random directions (Langsrud 2005).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from action_gap.inference.conditions import Condition, Split
from action_gap.inference.estimate import likeness
from action_gap.inference.scores import Scores

_BLOCKS, _TURNS = 200, 2_000
# A group needs these rows and this share of all, and some rows both with and without the action.
_FEWEST_ROWS, _LEAST_SHARE, _FEWEST_EACH_WAY = 50, 0.03, 5
_MOST_TESTS, _MOST_WORK_A_ROW, _CELLS_AT_ONCE = 20_000, 300_000, 4_000_000
_SUMS_A_BLOCK = 6


class Family(NamedTuple):
    """A group has one of the `firsts` [F] and one of the `seconds` [S]. The arrays are [F, S, A], for each action.

    `directions` [T, blocks] are the deviations, at length 1, of the T different tests.
    """

    firsts: list[Condition]
    seconds: list[Condition]
    is_tested: np.ndarray
    counts: np.ndarray
    gains: np.ndarray
    errors: np.ndarray
    degrees: np.ndarray
    directions: np.ndarray

    def conditions(self, first: int, second: int) -> tuple[Condition, ...]:
        """Without one that the other implies."""
        found = self.firsts[first : first + 1] + self.seconds[second : second + 1]
        if len(found) == 2:
            found = next(([one] for one, other in (found, found[::-1]) if one.implies(other)), found)
        return tuple(found)


class Groups:
    """Of the `rows` with those indices."""

    def __init__(self, scores: Scores, rows: np.ndarray) -> None:
        self._scores, decisions = scores, scores.logs.decisions
        self._names, blocks = np.unique(scores.blocks(_BLOCKS)[rows], return_inverse=True)
        self._rows, self._blocks = rows[np.argsort(blocks, kind="stable")], np.sort(blocks)
        # Sums are kept in single precision, so they are scaled.
        self._unit = float(np.abs(scores.matrix).max()) or 1.0
        self._together = likeness(decisions.took - scores.logs.behaviour.chances, decisions.clusters)
        self._shortfalls = _shortfalls(scores)

    def affords(self, splits: int, is_paired: bool) -> bool:
        cells = (splits**2 if is_paired else splits) * self._scores.matrix.shape[1]
        return 2 * cells <= _MOST_TESTS and cells * (_SUMS_A_BLOCK + self._scores.shifts.shape[1]) <= _MOST_WORK_A_ROW

    def family(self, firsts: list[Split], is_paired: bool) -> Family:
        """The groups on either side of a split, or of two. With no splits, everyone."""
        by_block, shifted = self._sums(firsts, is_paired)
        above, below, takers, loads, noise, squares = map(_sides, by_block)
        counts, taken = _total(below), _total(takers)
        is_tested = (np.minimum(taken, counts - taken) >= _FEWEST_EACH_WAY) & (below.max(axis=-1) < counts)
        is_tested &= counts >= max(_FEWEST_ROWS, _LEAST_SHARE * len(self._rows)) * bool(firsts)
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = np.where(is_tested, _total(above) / counts, 0)
            # How far the gain moves when each block is left out.
            deviations = below * np.float32(gains[..., None]) - above
            deviations += _sides(shifted[self._names]) if len(shifted) else 0
            deviations /= np.float32(counts[..., None]) - below
            deviations -= deviations.mean(axis=-1, keepdims=True)
            lengths = np.sqrt(_total(deviations**2))
            redrawn = (self._together * _total(noise**2) + (1 - self._together) * _total(squares)) / counts**2
            errors = np.sqrt(np.maximum(lengths**2 * (1 - 1 / len(self._names)), redrawn))
            # An error is as sure as the number of blocks that carry the weights (Bell and McCaffrey 2002).
            degrees = _total(loads) ** 2 / _total(loads**2) - 1
        is_tested &= (lengths > 0) & (degrees >= 1)
        is_different = is_tested & np.tri(*counts.shape[:2], dtype=np.bool_)[:, :, None]
        directions = deviations[is_different] / np.float32(lengths[is_different, None])
        one, other = ([each for split in side for each in split] for side in (firsts, firsts * is_paired))
        return Family(one, other, is_tested, counts, self._unit * gains, self._unit * errors, degrees, directions)

    def _sums(self, splits: list[Split], is_paired: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each block's sums [V, blocks, ...], and those of the shifts [K, ...].

        The other axes are [1 + splits, 1 + splits or 1, A]: for all rows, and for those on each split's first side.
        """
        scores, firsts, seconds = self._scores, len(splits) + 1, len(splits) * is_paired + 1
        shape, shifts = (firsts, seconds, scores.matrix.shape[1]), scores.shifts.shape[1]
        by_block, shifted = np.zeros((_SUMS_A_BLOCK, len(self._names), *shape), np.float32), np.zeros((shifts, *shape))
        size = max(_CELLS_AT_ONCE // (seconds * shape[2] * (_SUMS_A_BLOCK + shifts) + firsts), 1)
        for first in range(0, len(self._rows), size):
            rows, blocks = self._rows[first : first + size], self._blocks[first : first + size]
            features = np.asfortranarray(scores.logs.decisions.features[rows])
            flags = np.array([np.ones(len(rows)), *(one.holds(features) for one, _ in splits)], np.float32)
            addends = (flags[:seconds].T[:, :, None] * self._addends(rows)[:, None]).reshape(len(rows), -1)
            for block in np.unique(blocks):
                own = slice(*np.searchsorted(blocks, [block, block + 1]))
                sums = (flags[:, own] @ addends[own]).reshape(firsts, seconds, -1, shape[2]).transpose(2, 0, 1, 3)
                by_block[:, block] += sums[:_SUMS_A_BLOCK]
                shifted += sums[_SUMS_A_BLOCK:]
        return by_block, shifted

    def _addends(self, rows: np.ndarray) -> np.ndarray:
        """[B, V * A]: what each row adds to a group's sums, for each action."""
        scores, chances = self._scores, self._scores.chances[rows]
        took = scores.logs.decisions.actions[rows, None] == np.arange(chances.shape[1])
        variances = np.where(took, 1, self._shortfalls) / chances - 1
        multipliers, noise = took / chances - 1, scores.residuals[rows, None] / self._unit * np.sqrt(variances)
        plain = np.broadcast_arrays(scores.matrix[rows] / self._unit, 1, took, multipliers**2, noise, noise**2)
        shifted = multipliers[:, None] * scores.shifts[rows, :, None] / self._unit
        found = np.hstack([np.stack(plain, axis=1), shifted]) * scores.shown[rows, None]
        return found.astype(np.float32).reshape(len(rows), -1)


def _shortfalls(scores: Scores) -> np.ndarray:
    """[A]: by what factor to raise the inverse of an action's estimated chance, in rows that did not take it.

    Among three or more actions, only the taken one's chance is logged. If those vary for reasons that the features
    lack, the estimates understate the mean inverse chance, and a group may miss the few rows with the smallest. That
    skews its gain as well as widening it, so the ratio of the two means is applied twice.
    """
    rows, behaviour = scores.logs.decisions, scores.logs.behaviour
    weights = rows.of_taken(scores.shown) * scores.inverse_chances
    logged, estimated = (
        np.bincount(rows.actions, weights / each.clip(min=1e-12), rows.action_count).clip(min=1)
        for each in (behaviour.taken, rows.of_taken(behaviour.chances))
    )
    return (logged / estimated).clip(min=1) ** 2


def joint_tails(families: Sequence[Family], shares: np.ndarray, chance: float, seed: int) -> np.ndarray:
    """For each family, the one-sided tail at which to test, so that any test errs with at most that `chance`.

    The families get those `shares` of it, all raised by as much as they err together (Westfall and Young 1993).
    """
    from scipy.special import stdtr

    tests, blocks = np.array([len(each.directions) for each in families]), families[0].directions.shape[1]
    if blocks < 3 or not tests.any():
        return chance * shares / tests.clip(min=1)
    turns = np.random.default_rng(seed).standard_normal((blocks, _TURNS), np.float32)
    turns -= turns.mean(axis=0)
    turns /= np.linalg.norm(turns, axis=0)
    cosines = np.array([_largest(each.directions, turns) for each in families], float).clip(-1 + 1e-9, 1 - 1e-9)
    # The deviations sum to 0, so they have one dimension fewer than there are blocks.
    smallest = stdtr(blocks - 2, -cosines * np.sqrt((blocks - 2) / (1 - cosines**2)))
    shares = shares * (tests > 0) / shares[tests > 0].sum()
    places = (smallest.argsort(axis=1).argsort(axis=1) + 1)[tests > 0] / shares[tests > 0, None]
    allowed = np.sort(places.min(axis=0))[int(chance * _TURNS)] * shares
    found = np.sort(smallest, axis=1)[np.arange(len(families)), (allowed.astype(int) - 1).clip(0, _TURNS - 1)]
    # Bonferroni's bound always holds, and serves where a chance is too small for the turns to show.
    return np.maximum(found * (allowed >= 5), chance * shares / tests.clip(min=1)).clip(max=chance)


def _largest(directions: np.ndarray, turns: np.ndarray) -> np.ndarray:
    size, found = _CELLS_AT_ONCE // _TURNS, np.full(_TURNS, -1.0)
    for first in range(0, len(directions), size):
        found = np.maximum(found, (directions[first : first + size] @ turns).max(axis=0))
    return found


def _total(by_block: np.ndarray) -> np.ndarray:
    return by_block.sum(axis=-1).astype(np.float64)


def _sides(sums: np.ndarray) -> np.ndarray:
    """[F, S, A, blocks] from the blocks' sums: a split's other side has what its first leaves of the whole."""

    def both(each: np.ndarray) -> np.ndarray:
        sides = np.stack([each[1:], each[:1] - each[1:]], axis=1) if len(each) > 1 else each
        return sides.reshape(-1, *each.shape[1:])

    return both(both(np.ascontiguousarray(sums.transpose(2, 1, 3, 0))).swapaxes(0, 1))
