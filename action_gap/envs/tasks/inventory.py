"""Ordering a product that spoils, before its demand is known."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse, special

from action_gap.envs.tasks.finite import FiniteTask, Tables
from action_gap.envs.tasks.known import NOT_NEGATIVE
from action_gap.options import real, whole

# States times orders times levels of demand.
_MOST_OUTCOMES = 20_000_000
_ORDER_SPREAD = 1.5
_RANDOM_ORDERS = 0.1


class Inventory(FiniteTask):
    """Each morning, order from 0 to `max_order` units. They arrive `lead_time` days later, and keep `shelf_life` days.

    The day's demand is Poisson with mean `demand`, and takes the oldest units first. The reward is minus the cost of
    each unit of demand that goes unmet, each unit that spoils, and each unit kept overnight. Stock and open orders
    together may not pass `capacity`: `action_mask` says which orders fit, and a larger one is cut to fit.

    The state counts the units with 1, 2, ... days left, then those that arrive in 1, 2, ... days. The usual behaviour
    orders up to `level` units, give or take 1.5, and one time in ten picks any order that fits.

    The costs are `shortage_cost`, `waste_cost` and `holding_cost`. From the empty shelf that episodes start with, the
    usual behaviour's discounted value is -328.3 at the defaults, and the optimum is -260.3.
    """

    gamma = 0.99

    def __init__(
        self,
        shelf_life: int = 3,
        lead_time: int = 2,
        demand: float = 4.0,
        max_order: int = 8,
        capacity: int = 18,
        holding_cost: float = 0.25,
        waste_cost: float = 4.0,
        shortage_cost: float = 5.0,
        level: int = 15,
    ) -> None:
        self._life = whole(1, 10).check("shelf_life", shelf_life)
        in_transit = whole(1, 10).check("lead_time", lead_time) - 1
        self._demand = real(lambda mean: 0 < mean <= 1000, "above 0, up to 1,000").check("demand", demand)
        self._orders = np.arange(whole(1, 1000).check("max_order", max_order) + 1)
        self._capacity = whole(1, 10_000).check("capacity", capacity)
        self._holding_cost = NOT_NEGATIVE.check("holding_cost", holding_cost)
        self._waste_cost = NOT_NEGATIVE.check("waste_cost", waste_cost)
        self._shortage_cost = NOT_NEGATIVE.check("shortage_cost", shortage_cost)
        self._level = whole(0, 10_000).check("level", level)
        self._shape = (len(self._orders),) * (self._life + in_transit)
        self.feature_names = [f"days_left_{day + 1}" for day in range(self._life)]
        self.feature_names += [f"arrives_in_{day + 1}" for day in range(in_transit)]
        self.observation_space = gym.spaces.Box(0, max_order, (len(self._shape),), np.int64)
        self.action_space = gym.spaces.Discrete(len(self._orders))

    def state_of(self, observation: Any) -> np.ndarray:
        return np.array(observation, np.int64)

    def _first_state(self) -> np.ndarray:
        return np.zeros(len(self._shape), np.int64)

    def _move(self, action: Any) -> tuple[np.ndarray, float, bool]:
        states, rewards = self._day(np.array([self.state]), action, self.np_random.poisson(self._demand))
        return states[0], rewards[0], False

    def _day(self, states: np.ndarray, orders: Any, demand: int) -> tuple[np.ndarray, np.ndarray]:
        """The next states [B, D] and the rewards [B]."""
        stock = states[:, : self._life]
        left = np.clip(stock.cumsum(axis=1) - demand, 0, stock)
        unmet = np.maximum(demand - stock.sum(axis=1), 0)
        cost = self._shortage_cost * unmet + self._waste_cost * left[:, 0] + self._holding_cost * left[:, 1:].sum(1)
        return np.column_stack([left[:, 1:], states[:, self._life :], np.minimum(orders, self._room(states))]), -cost

    def _room(self, states: np.ndarray) -> np.ndarray:
        return np.maximum(self._capacity - states.sum(axis=1), 0)

    def allowed(self, features: np.ndarray) -> np.ndarray:
        return self._orders <= self._room(features)[:, None]

    def usual(self, features: np.ndarray) -> np.ndarray:
        allowed = self.allowed(features)
        wanted = np.clip(self._level - features.sum(axis=1, dtype=np.float64), 0, allowed.sum(axis=1) - 1)
        near = allowed * np.exp(-0.5 * ((self._orders - wanted[:, None]) / _ORDER_SPREAD) ** 2)
        by_rule, at_random = (weights / weights.sum(axis=1, keepdims=True) for weights in (near, allowed))
        return (1 - _RANDOM_ORDERS) * by_rule + _RANDOM_ORDERS * at_random

    def why_no_oracle(self, gamma: float, irresolution: int) -> str | None:
        if len(self._orders) ** (len(self._shape) + 1) * (self._most_stock + 1) > _MOST_OUTCOMES:
            return "This inventory has too many states to solve. Lower max_order, shelf_life or lead_time."
        return super().why_no_oracle(gamma, irresolution)

    @property
    def _most_stock(self) -> int:
        return min(self._capacity, self._life * (len(self._orders) - 1))

    def tables(self) -> Tables:
        every = np.indices(self._shape).reshape(len(self._shape), -1).T
        fits = every.sum(axis=1) <= self._capacity
        states, number = every[fits], fits.cumsum() - 1
        before, orders = states.repeat(len(self._orders), axis=0), np.tile(self._orders, len(states))
        # Any demand from the most that can be in stock upward empties the shelf, so it is one outcome.
        demands = np.arange(self._most_stock + 1)
        chances = np.diff(np.append(special.pdtr(demands[:-1], self._demand), 1.0), prepend=0.0)
        rewards = np.full(len(before), -self._shortage_cost * (self._demand - chances @ demands))
        reached = []
        for demand, chance in zip(demands.tolist(), chances, strict=True):
            after, reward = self._day(before, orders, demand)
            rewards += chance * reward
            reached.append(number[np.ravel_multi_index(tuple(after.T), self._shape)])
        transitions = sparse.csr_array(
            (chances.repeat(len(before)), (np.tile(np.arange(len(before)), len(demands)), np.concatenate(reached))),
            shape=(len(before), len(states)),
        )
        return Tables(states, ~states.any(axis=1), transitions, rewards.reshape(len(states), -1))
