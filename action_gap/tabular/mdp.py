"""A finite MDP."""

from typing import Any

import numpy as np
from scipy import sparse

from action_gap.errors import DataError
from action_gap.options import COUNT, FRACTION


class MDP:
    """A Markov decision process with S states and A actions. Its arguments are also its attributes.

    Args:
        transitions: The chance of each next state, [S, A, S] or sparse [S * A, S]. Probability that is missing from a
            row ends the episode. The attribute is always sparse.
        rewards: The mean reward [S, A] of each action.
        gamma: The discount per step.
        durations: The number of steps [S, A] that each action lasts.
    """

    def __init__(self, transitions: Any, rewards: Any, gamma: float, durations: Any = 1) -> None:
        self.rewards = np.array(rewards, np.float64)
        if self.rewards.ndim != 2 or not self.rewards.size or not np.isfinite(self.rewards).all():
            raise DataError("Rewards must be finite, with shape [states, actions].")
        states, actions = self.rewards.shape
        shape = (states * actions, states) if sparse.issparse(transitions) else (states, actions, states)
        if np.shape(transitions) != shape:
            raise DataError(f"These rewards call for transitions of shape {shape}, not {np.shape(transitions)}.")
        flat = transitions if sparse.issparse(transitions) else np.reshape(transitions, (-1, states))
        self.transitions = sparse.csr_array(flat, dtype=np.float64)
        if not (self.transitions.data >= 0).all() or self.transitions.sum(axis=1).max() > 1 + 1e-6:
            raise DataError("Transition probabilities must not be negative, nor sum to more than 1 for an action.")
        self.gamma = float(FRACTION.check("gamma", gamma))
        self.durations = np.broadcast_to(np.asarray(durations, np.float64), self.rewards.shape)
        if not (self.durations > 0).all():
            raise DataError("Durations must be above 0.")
        self.discounts = self.gamma**self.durations

    def expected(self, values: np.ndarray) -> np.ndarray:
        """The mean [S, A] of `values` at the next state: values [S], or [S, A] read at the same action."""
        if values.ndim == 1:
            return (self.transitions @ values).reshape(self.rewards.shape)
        actions = self.rewards.shape[1]
        return np.stack([self.transitions[a::actions] @ values[:, a] for a in range(actions)], axis=1)

    def repeated(self, k: int) -> "MDP":
        """The problem in which every action is held for several steps.

        Args:
            k: The number of steps.
        """
        if (self.durations != self.durations.flat[0]).any():
            raise DataError("Actions can be repeated only where all last equally long.")
        states, actions = self.rewards.shape
        rewards, by_action = self.rewards, [self.transitions[a::actions] for a in range(actions)]
        reached = by_action
        for _ in range(COUNT.check("k", k) - 1):
            rewards = self.rewards + self.discounts * self.expected(rewards)
            reached = [so_far @ once for so_far, once in zip(reached, by_action, strict=True)]
        state_major = np.arange(states * actions).reshape(actions, states).T.ravel()
        return MDP(sparse.vstack(reached, format="csr")[state_major], rewards, self.gamma, self.durations * k)
