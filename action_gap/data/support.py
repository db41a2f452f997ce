"""Support: the actions that the logs take often enough, in states like a given one, to say what they are worth."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from action_gap.data.behaviour_model import BehaviourModel, HeldOut
from action_gap.data.memory import Memory
from action_gap.data.overlap import among
from action_gap.spec import Spec

# The default least chance. Among many actions it is a share of an even spread, if that is less.
_USUAL_CHANCE, _SHARE_OF_EVEN = 0.01, 0.25
_CONFIDENCE = 0.95
# In multiples of the least chance. Some are above it, as trees that stop early overstate small chances.
_CUTS_TRIED = 2.0 ** np.arange(-7, 4)
# An action that is at least this likely, next to the likeliest allowed one, is never rare.
NEAR_LIKELIEST = 0.5
_CELLS_AT_ONCE = 2_000_000


class Support:
    """A model of the behaviour in a dataset, and which actions it supports.

    An action is unsupported where both halves of the model give it a chance below the action's cut. Held-out rows
    set each cut: below it, they show with 95% confidence that the action is taken less often than the least chance.
    `cuts` [2, A] has one row for states that come without a mask, and one judged on the rows that allowed the action.
    """

    def __init__(self, model: BehaviourModel, cuts: np.ndarray) -> None:
        self.model, self.cuts = model, cuts

    @classmethod
    def fit(cls, memory: Memory, least: float) -> Self:
        """From the rows of `memory`. An action needs a chance of `least`, and 0 supports every action."""
        model, held_out = BehaviourModel.fit(memory)
        taken = memory.actions[held_out.rows, None] == np.arange(held_out.chances.shape[1])
        cuts = _cuts(held_out, taken, np.True_, least)
        masked = cuts if memory.allowed is None else _cuts(held_out, taken, memory.allowed[held_out.rows], least)
        return cls(model, np.stack([cuts, masked]))

    @cached_property
    def excludes(self) -> bool:
        """Whether any action can be unsupported."""
        return bool(self.cuts.any())

    def probabilities(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """The behaviour's chance [B, A] of each action at features [B, D], shared out among the `allowed` [B, A]."""
        return among(self.model.chances(features).mean(axis=0), allowed)

    def supported(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """Booleans [B, A]: the supported actions among the `allowed` ones. At least one of those always remains."""
        cuts = self.cuts[int(allowed is not None)]
        kept = np.ones((len(features), len(cuts)), bool) if allowed is None else np.array(allowed, bool)
        size = max(_CELLS_AT_ONCE // len(cuts), 1)
        for first in range(0, len(features) if cuts.any() else 0, size):
            rows = slice(first, first + size)
            chances = self.model.chances(features[rows]).max(axis=0) * kept[rows]
            kept[rows] &= chances >= np.minimum(cuts, NEAR_LIKELIEST * chances.max(axis=1, keepdims=True))
        return kept

    def restrict(self, memory: Memory) -> Memory:
        """The same rows with masks that leave out unsupported actions, except that each keeps its logged action."""
        if not self.cuts[int(memory.allowed is not None)].any():
            return memory
        allowed, given = self.supported(memory.observations, memory.allowed), memory.next_allowed
        # Most next states are the following row's state, and need no second pass through the trees.
        is_new = (memory.next_observations != np.roll(memory.observations, -1, axis=0)).any(axis=1)
        if given is not None:
            is_new |= (given != np.roll(np.asarray(memory.allowed), -1, axis=0)).any(axis=1)
        following = np.roll(allowed, -1, axis=0)
        following[is_new] = self.supported(memory.next_observations[is_new], None if given is None else given[is_new])
        allowed[np.arange(len(memory)), memory.actions] = True
        return Memory(replace(memory._columns, allowed=allowed, next_allowed=following), memory.spec, memory.metadata)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, cuts=self.cuts, **self.model.arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path, spec: Spec) -> Self:
        with np.load(path, allow_pickle=False) as arrays:
            return cls(BehaviourModel.from_arrays(spec, arrays), arrays["cuts"])


def default_least_chance(actions: int) -> float:
    return min(_USUAL_CHANCE, _SHARE_OF_EVEN / actions)


def _cuts(held_out: HeldOut, taken: np.ndarray, counted: np.ndarray | np.bool_, least: float) -> np.ndarray:
    """For each action [A], the highest estimated chance below which the `counted` rows [M, A] prove it rare, or 0."""
    from scipy.special import betaincinv

    cuts, repeats = np.zeros(taken.shape[1]), _rows_per_draw(held_out, taken)
    is_rare = np.ones(len(cuts), bool)
    for cut in least * _CUTS_TRIED:
        below = counted & (held_out.chances < cut)
        draws, hits = below.sum(axis=0) / repeats, (below & taken).sum(axis=0) / repeats
        highest_rate = betaincinv(hits + 1, draws - hits, _CONFIDENCE)  # Clopper and Pearson's; NaN with no miss
        # Many rows with a chance of 0 must not vouch for those just under the cut.
        near = below & (held_out.chances >= cut / 2)
        is_rare &= (near & taken).sum(axis=0) <= least * near.sum(axis=0) + (cut <= least)
        cuts[is_rare & near.any(axis=0) & (highest_rate < least)] = cut
    return cuts


def _rows_per_draw(held_out: HeldOut, taken: np.ndarray) -> float:
    """How many rows tell as much as one independent choice: more than 1 where actions are held, or episodes differ."""
    firsts = np.flatnonzero(np.diff(held_out.groups, prepend=-1))
    between = np.square(np.add.reduceat(taken - held_out.chances, firsts)).sum()
    return max(float(between / max((held_out.chances * (1 - held_out.chances)).sum(), 1e-9)), 1.0)
