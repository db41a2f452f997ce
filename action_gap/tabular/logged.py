"""The decision problem that logs describe, with equal states and equal state-action pairs merged."""

from functools import cached_property

import numpy as np
from scipy import sparse

from action_gap.data.memory import Memory
from action_gap.data.value_range import value_range
from action_gap.errors import DataError
from action_gap.inference.decisions import distinct_rows


class LoggedProblem:
    """There are N usable rows, S distinct `states`, P pairs of a state and an action, and M arrivals.

    An arrival is a next state together with the actions that it allowed. Each row has its `pair` and its `arrival`.
    """

    def __init__(self, memory: Memory, gamma: float) -> None:
        self.actions = memory.spec.discrete_actions("Max-Q iteration").count
        rows = memory.transitions(gamma)
        if not len(rows.reward):
            raise DataError("No row has a next observation or terminates, so there is nothing to iterate on.")
        self.reward, self.discount = rows.reward, rows.discount
        self.value_range = value_range(rows)
        # Adding 0 turns -0.0 into 0.0, whose bytes differ.
        self.states, _, index = distinct_rows(np.concatenate([rows.observation, rows.next_observation]) + np.float32(0))
        state, next_state = index.reshape(2, -1)
        pairs, self.pair, self.visits = np.unique(
            state * self.actions + rows.action, return_inverse=True, return_counts=True
        )
        self.pair_state, self.pair_action = np.divmod(pairs, self.actions)
        if memory.next_allowed is None:
            masks, mask = np.ones((1, self.actions), bool), np.zeros_like(next_state)
        else:
            masks, _, mask = distinct_rows(memory.next_allowed[memory.usable])
        arrivals, self.arrival = np.unique(next_state * len(masks) + mask, return_inverse=True)
        self.arrival_state, arrival_mask = np.divmod(arrivals, len(masks))
        self.arrival_allowed = masks[arrival_mask]

    def pair_means(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair, by_row) / self.visits

    @cached_property
    def share_of_state(self) -> np.ndarray:
        """Each pair's share [P] of the visits to its state."""
        return self.visits / np.bincount(self.pair_state, self.visits)[self.pair_state]

    @cached_property
    def moves(self) -> sparse.csr_array:
        """Each pair's discounted chance [P, M] of each arrival."""
        shape = len(self.visits), len(self.arrival_state)
        return sparse.csr_array((self.discount / self.visits[self.pair], (self.pair, self.arrival)), shape=shape)

    @cached_property
    def level(self) -> float:
        """What the mean reward is worth if it is earned for ever. With terminations, that means little, so it is 0."""
        return float(self.reward.sum() / (1 - self.discount).sum()) if 0 < self.discount.min() < 1 else 0.0

    @cached_property
    def centred_reward(self) -> np.ndarray:
        """Rewards [N] whose values are exactly `level` lower, so that a large constant cannot drown the gaps."""
        return self.reward - self.level * (1 - self.discount)
