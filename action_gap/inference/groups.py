"""The mean scores of many groups of rows at once, and how far the largest of their errors reaches.

Clusters are pooled into blocks, and a group's error is the jackknife's over those. The errors' joint law is found by
turning the blocks' deviations in random directions, which is exact for normal sums, however few (Langsrud 2005).
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.conditions import Condition, Split
from action_gap.inference.folds import ranks
from action_gap.inference.scores import Scores

_BLOCKS, _TURNS = 200, 2_000
# A group needs these rows and this share of all, and some rows both with and without the action.
_FEWEST_ROWS, _LEAST_SHARE, _FEWEST_EACH_WAY = 50, 0.03, 5
_MOST_TESTS, _MOST_WORK_A_ROW, _CELLS_AT_ONCE = 20_000, 300_000, 4_000_000
_SUMS_A_BLOCK = 6


class Groups(NamedTuple):
    """A group has one of the `firsts` [F] and one of the `seconds` [S]. The arrays are [F, S, A], for each action.

    `directions` [T, blocks] are the deviations, at length 1, of the T tests.
    """

    firsts: list[Condition]
    seconds: list[Condition]
    is_tested: np.ndarray
    counts: np.ndarray
    gains: np.ndarray
    errors: np.ndarray
    degrees: np.ndarray
    directions: np.ndarray

    @staticmethod
    def affords(scores: Scores, splits: int, is_paired: bool) -> bool:
        cells = (splits**2 if is_paired else splits) * scores.matrix.shape[1]
        return 2 * cells <= _MOST_TESTS and cells * (_SUMS_A_BLOCK + scores.shifts.shape[1]) <= _MOST_WORK_A_ROW

    @classmethod
    def of(cls, scores: Scores, rows: np.ndarray, firsts: list[Split], seconds: list[Split]) -> Self:
        """Among those `rows` [R]. With no splits on a side, that side takes everyone."""
        refitted = scores.shifts.shape[1]
        blocks = ranks(scores.logs.decisions.clusters, scores.logs.seed)[rows] % (refitted or _BLOCKS)
        used = np.unique(blocks)
        by_block, shifted = [], 0.0
        for block in used:
            sums = _sums(scores, rows[blocks == block], firsts, seconds)
            by_block.append(sums[:_SUMS_A_BLOCK].astype(np.float32))
            shifted += sums[_SUMS_A_BLOCK:]
        above, below, takers, leverage, noise, squares = _sides(np.stack(by_block, axis=1))
        counts, taken = below.sum(axis=0, dtype=float), takers.sum(axis=0)
        is_tested = (np.minimum(taken, counts - taken) >= _FEWEST_EACH_WAY) & (below.max(axis=0) < counts)
        is_tested &= counts >= max(_FEWEST_ROWS, _LEAST_SHARE * len(rows)) * bool(firsts)
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = np.where(is_tested, above.sum(axis=0, dtype=float) / counts, 0)
            moved = _sides(np.asarray(shifted))[used] if refitted else 0
            deviations = np.where(is_tested, (below * gains - above + moved) / (counts - below), 0)
            deviations -= deviations.mean(axis=0)
            lengths = np.sqrt(np.square(deviations).sum(axis=0))
            noise, squares = np.square(noise, dtype=float).sum(axis=0), squares.sum(axis=0, dtype=float)
            least = scores.noise.variance(squares, noise, leverage.sum(axis=0) / counts) / counts**2
            errors = scores.unit * np.sqrt(np.maximum(lengths**2 * (1 - 1 / len(used)), least))
            # Bell and McCaffrey's idea: the error is as sure as the number of blocks that carry the weights.
            degrees = leverage.sum(axis=0, dtype=float) ** 2 / np.square(leverage, dtype=float).sum(axis=0) - 1
        is_tested &= (lengths > 0) & (degrees >= 1)
        is_new = is_tested & np.tri(*counts.shape[:2], dtype=bool)[:, :, None] if seconds else is_tested
        directions = (deviations[:, is_new] / lengths[is_new]).T.astype(np.float32)
        sides = ([each for split in side for each in split] for side in (firsts, seconds))
        return cls(*sides, is_tested, counts, scores.unit * gains, errors, degrees, directions)

    def conditions(self, first: int, second: int) -> tuple[Condition, ...]:
        """Without one that the other implies."""
        found = self.firsts[first : first + 1] + self.seconds[second : second + 1]
        if len(found) == 2:
            found = next(([one] for one, other in (found, found[::-1]) if one.implies(other)), found)
        return tuple(found)


def joint_tails(families: Sequence[Groups], shares: np.ndarray, chance: float, seed: int) -> np.ndarray:
    """For each family, the one-sided tail at which to test, so that any test errs with at most that `chance`.

    The families get those `shares` of it, all raised by as much as their errors come together (Westfall and Young 1993).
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


def _sums(scores: Scores, rows: np.ndarray, firsts: list[Split], seconds: list[Split]) -> np.ndarray:
    """[V, 1 + first splits, 1 + second splits, A]: over all the `rows`, and over those on each split's first side."""
    decisions, actions = scores.logs.decisions, scores.matrix.shape[1]
    width = (len(seconds) + 1) * actions * (_SUMS_A_BLOCK + scores.shifts.shape[1])
    size, total = max(_CELLS_AT_ONCE // (width + len(firsts)), 1), np.zeros((len(firsts) + 1, width))
    for part in np.split(rows, range(size, len(rows), size)):
        features, ratios, took = decisions.features[part], scores.ratios(part), decisions.actions[part, None]
        left = _flags(features, firsts)
        right = left if seconds else left[:, :1]
        noise = scores.residuals[part, None] / scores.unit * np.sqrt(1 / scores.chances[part] - 1)
        plain = scores.matrix[part] / scores.unit, 1, took == np.arange(actions), ratios**2, noise, noise**2
        shifted = ratios[:, None] * scores.shifts[part, :, None] / scores.unit
        values = np.hstack([np.stack(np.broadcast_arrays(*plain), axis=1), shifted]) * scores.shown[part, None]
        total += left.T @ (right[:, :, None] * values.astype(np.float32).reshape(len(part), 1, -1)).reshape(-1, width)
    return total.reshape(len(firsts) + 1, len(seconds) + 1, -1, actions).transpose(2, 0, 1, 3)


def _flags(features: np.ndarray, splits: list[Split]) -> np.ndarray:
    return np.array([np.ones(len(features)), *(first.holds(features) for first, _ in splits)], np.float32).T


def _sides(sums: np.ndarray) -> np.ndarray:
    """[..., F, S, A] from such sums: a split's other side has what its first leaves of the whole."""
    for axis in (-3, -2):
        if sums.shape[axis] > 1:
            whole, first = np.split(sums, [1], axis=axis)
            both = np.stack([first, whole - first], axis=axis)
            sums = both.reshape(*sums.shape[:axis], -1, *sums.shape[axis + 1 :])
    return sums
