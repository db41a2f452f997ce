"""Built-in tasks with few enough states to be solved exactly."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from action_gap.envs.tasks.known import KnownTask
from action_gap.spec import Spec
from action_gap.tabular.mdp import MDP
from action_gap.tabular.solving import fixed_point
from action_gap.tabular.table import TablePolicy


class Tables(NamedTuple):
    """Features [S, D], first-state chances [S], transitions [S * A, S] and mean rewards [S, A], as in `MDP`."""

    states: np.ndarray
    start: np.ndarray
    transitions: sparse.csr_array
    rewards: np.ndarray


class FiniteTask(KnownTask):
    @abstractmethod
    def tables(self) -> Tables: ...

    @abstractmethod
    def allowed(self, features: np.ndarray) -> np.ndarray:
        """Which actions [B, A] each state [B, D] allows."""

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.allowed(np.reshape(self.state, (1, -1)))[0].astype(np.int8)}

    def why_no_oracle(self, gamma: float, irresolution: int) -> str | None:
        if irresolution != 1:
            return (
                f"This task can forbid a held action, so it has an oracle only at irresolution 1, not {irresolution}."
            )
        return super().why_no_oracle(gamma, irresolution)

    def solve(self, spec: Spec, gamma: float, irresolution: int, grid: int) -> dict[str, np.ndarray]:
        tables = self.tables()
        mdp, allowed = MDP(tables.transitions, tables.rewards, gamma), self.allowed(tables.states)

        def q_values(values: np.ndarray) -> np.ndarray:
            return np.where(allowed, mdp.rewards + mdp.discounts * mdp.expected(values), -np.inf)

        optimal = fixed_point(lambda values: q_values(values).max(axis=1), np.zeros(len(allowed)), 1e-12)
        return {"states": tables.states, "values": q_values(optimal)}

    def oracle(self, spec: Spec, gamma: float, irresolution: int, arrays: dict[str, np.ndarray]) -> TablePolicy:
        return TablePolicy(spec, arrays["states"], arrays["values"], irresolution)

    def value_of(self, chances: np.ndarray, gamma: float) -> float:
        """The expected discounted return, with no time limit, of choosing by `chances` [S, A] in `tables().states`."""
        tables = self.tables()
        choice = sparse.csr_array(
            (chances.ravel(), np.arange(chances.size), np.arange(0, chances.size + 1, chances.shape[1])), dtype=float
        )
        moves, rewards = gamma * (choice @ tables.transitions), choice @ tables.rewards.ravel()
        return float(tables.start @ fixed_point(lambda values: rewards + moves @ values, rewards, 1e-12))
