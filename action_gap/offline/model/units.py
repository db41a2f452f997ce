"""The units that the model works in, and logged rows in those units. No large offset ever reaches float32."""

from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.nn.layers import safe_spread
from action_gap.offline.actors import logged_range


class Rows(NamedTuple):
    """Arrays or tensors. `discount` is gamma**duration, or 0 at an ending, where `reached` means nothing."""

    state: Any
    action: Any
    reward: Any
    discount: Any
    reached: Any

    def where(self, chosen: np.ndarray) -> Self:
        return type(self)(*(column[chosen] for column in self))


class Units(NamedTuple):
    """A state is (features[order] - mean) / spread: the standardised real features, and then category indices.

    A reward is (reward - reward_offset) / reward_unit. A continuous action runs from -1 to 1 over `action_range`.
    """

    order: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    reward_offset: float
    reward_unit: float
    action_range: np.ndarray  # [2, 0] if the actions are discrete

    @classmethod
    def of(cls, memory: Memory, gamma: float) -> Self:
        features, chosen = memory.spec.features, modelled(memory)
        if not chosen.any():
            raise DataError("No row has a next observation or terminates, so there is nothing to model.")
        is_category = category_counts(memory) > 0
        starts = [feature.start if feature.categories else 0 for feature in features]
        mean = np.where(is_category, starts, memory.observations.mean(axis=0, dtype=np.float64))
        spread = np.where(is_category, 1, safe_spread(memory.observations.std(axis=0, dtype=np.float64)))
        order, rewards = np.argsort(is_category, kind="stable"), memory.rewards[chosen]
        # Only where every row is discounted alike does a constant reward add the same to every value.
        offset = float(rewards.mean()) if np.ptp(_discounts(memory, gamma)[chosen]) == 0 else 0.0
        unit = float(np.sqrt(np.mean(np.square(rewards - offset)))) if np.any(rewards != offset) else 1.0
        ends = np.empty((2, 0)) if memory.spec.discrete else np.stack(logged_range(memory))
        return cls(order, mean[order], spread[order], offset, unit, ends)

    def states(self, features: np.ndarray) -> np.ndarray:
        return ((features[:, self.order] - self.mean) / self.spread).astype(np.float32)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        if not self.action_range.size:
            return actions.astype(np.int32)
        low, high = self.action_range
        return ((2 * actions - low - high) / safe_spread(high - low)).astype(np.float32)

    def logged_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `actions`, for continuous ones."""
        low, high = self.action_range
        return np.clip((actions * (high - low) + low + high) / 2, low, high).astype(np.float32)

    def rows(self, memory: Memory, gamma: float) -> Rows:
        chosen = modelled(memory)
        return Rows(
            self.states(memory.observations[chosen]),
            self.actions(memory.actions[chosen]),
            (memory.rewards[chosen] - self.reward_offset) / self.reward_unit,
            _discounts(memory, gamma)[chosen],
            np.nan_to_num(self.states(memory.next_observations[chosen])),
        )


def category_counts(memory: Memory) -> np.ndarray:
    """For each feature [D], or 0 if it is real. A flag that switches between 0 and 1 has two, declared or not."""
    now, then = memory.observations, np.where(np.isnan(memory.next_observations), 0, memory.next_observations)
    switches = np.isin(now, (0, 1)).all(axis=0) & np.isin(then, (0, 1)).all(axis=0)
    switches &= (np.abs(memory.next_observations - now) == 1).any(axis=0)
    return np.array(
        [feature.categories or 2 * flag for feature, flag in zip(memory.spec.features, switches, strict=True)]
    )


def modelled(memory: Memory) -> np.ndarray:
    """Rows [N] whose outcome is known. A window that a time limit cut short is not a whole step."""
    return memory.usable & (memory.terminated | ~memory.truncated | (memory.durations >= memory.irresolution))


def _discounts(memory: Memory, gamma: float) -> np.ndarray:
    return np.where(memory.terminated, 0.0, gamma ** memory.durations.astype(np.float64))
