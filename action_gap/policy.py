"""What every policy offers, whether it is a table, a grid or a network."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from action_gap.errors import DataError
from action_gap.spec import Spec


class Policy(ABC):
    """Observations in, actions out. Hold each action for `irresolution` environment steps."""

    spec: Spec
    irresolution: int

    @abstractmethod
    def decide(self, features: np.ndarray) -> np.ndarray:
        """Features [B, D] to actions as a dataset stores them: indices [B] or values [B, A]."""

    def act(self, observations: Any) -> np.ndarray:
        """Greedy actions [B, ...], each ready for the environment's `step`."""
        return self.spec.actions.decode(self.decide(self.spec.flatten_batch(observations)))


class ValuePolicy(Policy):
    """A policy that gives every discrete action a value and takes the largest."""

    @abstractmethod
    def _values(self, features: np.ndarray) -> np.ndarray:
        """Checked features [B, D] to values [B, A]."""

    def q_values(self, observations: Any) -> np.ndarray:
        """Values [B, A] in reward units. An action that the training data never took is -inf."""
        return self._values(self.spec.flatten_batch(observations))

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self._values(features).argmax(axis=1)


class ContinuousValuePolicy(Policy):
    """A policy with continuous actions that can also say what any given action is worth.

    `action_range` holds the lowest and highest actions [A] at which its values can be trusted, usually those of its
    training data. Both are finite, and no search for the best action leaves them.
    """

    action_range: tuple[np.ndarray, np.ndarray]

    @abstractmethod
    def _action_values(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Checked features [B, D] and actions [B, A], both float32, to values [B]."""

    def action_values(self, observations: Any, actions: Any) -> np.ndarray:
        """The value [B] of taking each of `actions` [B, ...] at the matching one of `observations`, in reward units."""
        features, actions = self.spec.flatten_batch(observations), np.asarray(actions, np.float32)
        shape = (len(features), len(self.action_range[0]))
        if actions.shape[:1] != shape[:1] or actions.size != shape[0] * shape[1] or not np.isfinite(actions).all():
            raise DataError(f"Expected one finite action for each observation, of shape {shape}, not {actions.shape}.")
        return np.asarray(self._action_values(features, actions.reshape(shape)), np.float64)
