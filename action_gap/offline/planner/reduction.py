"""The part of the state that a planner keeps, and what the rest is worth.

If no action reaches the rest, and the reward is a sum over the two parts, then so is every value, and the gaps depend
on the kept part alone (Dietterich, Trimponias and Chen 2018).
"""

from typing import NamedTuple, Self

import numpy as np

from action_gap.offline.model.units import Rows

_RANDOM_TERMS = 64
_MOST_ROWS = 100_000
_RIDGE = 1e-4
# Squares are not followed further out than this many standard deviations.
_FARTHEST = 6.0


class Reduction(NamedTuple):
    """Standardised features [B, D] times `kept` [D, K] are the planner's states, and times `others` the rest.

    The rest's reward and value are each a weighted sum of its `_terms`.
    """

    kept: np.ndarray
    others: np.ndarray
    mixing: np.ndarray
    reward_weights: np.ndarray
    value_weights: np.ndarray

    @classmethod
    def of(cls, kept: np.ndarray, others: np.ndarray, rows: Rows, rng: np.random.Generator) -> Self:
        """`rows` have standardised features, and as rewards only what the kept part leaves unexplained."""
        rows, count = rows.where(rng.permutation(len(rows.state))[:_MOST_ROWS]), others.shape[1]
        mixing = rng.normal(size=(count + 1, _RANDOM_TERMS)) / np.append(np.full(count, count**0.5), 1)[:, None]
        now, then = (_terms(states @ others, mixing) for states in (rows.state, rows.reached))
        ridge, middle = _RIDGE * len(now) * np.diag(np.arange(now.shape[1]) > 0), now.mean(axis=0)
        reward_weights = np.linalg.solve(now.T @ now + ridge, now.T @ rows.reward)
        reward_weights[0] -= middle @ reward_weights  # a constant stays with the planner, as an ending forfeits it
        # Least-squares temporal differences (Bradtke and Barto 1996). No choice of actions changes these values.
        flow = now.T @ (now - rows.discount[:, None] * then)
        return cls(kept, others, mixing, reward_weights, np.linalg.solve(flow + ridge, now.T @ (now @ reward_weights)))

    def other_rewards(self, standardised: np.ndarray) -> np.ndarray:
        return self._weighted(standardised, self.reward_weights)

    def other_values(self, standardised: np.ndarray) -> np.ndarray:
        return self._weighted(standardised, self.value_weights)

    def _weighted(self, standardised: np.ndarray, weights: np.ndarray) -> np.ndarray:
        parts = np.array_split(standardised, len(standardised) // _MOST_ROWS + 1)
        return np.concatenate([_terms(part @ self.others, self.mixing) @ weights for part in parts])


def _terms(rest: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    squares = np.square(rest.clip(-_FARTHEST, _FARTHEST))
    return np.column_stack([np.ones(len(rest)), rest, squares, np.tanh(rest @ mixing[:-1] + mixing[-1])])
