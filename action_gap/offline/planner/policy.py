"""The planner's policy: one held decision in the model, then the interpolated value."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from action_gap.nn.archives import load_model, save_model
from action_gap.nn.dynamics import DynamicsModel
from action_gap.nn.runtime.devices import device_of
from action_gap.offline.planner.simulator import Simulator
from action_gap.offline.planner.support import interpolation
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec
from action_gap.tabular.solving import optimal_values

TOLERANCE = 1e-3  # of the values, as a share of the largest reward


class Plan(NamedTuple):
    """All that a planner keeps besides its network. States are (features - mean) / spread."""

    mean: np.ndarray
    spread: np.ndarray
    bounds: np.ndarray
    actions: np.ndarray  # those that the logs took
    model_steps: int  # environment steps in one step of the model
    gamma: float
    support: np.ndarray
    values: np.ndarray


class PlannerPolicy(ValuePolicy):
    kind, neural = "planner", True

    def __init__(self, spec: Spec, irresolution: int, model: DynamicsModel, plan: Plan) -> None:
        self.spec, self.irresolution, self.model, self.plan = spec, irresolution, model, plan
        self.simulator = Simulator(model, plan.bounds)
        self.device = device_of(model)
        self.tree = KDTree(plan.support)

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        np.savez(folder / "values.npz", **self.plan._asdict())

    @classmethod
    def load(cls, folder: Path, spec: Spec, irresolution: int) -> Self:
        with np.load(folder / "values.npz", allow_pickle=False) as arrays:
            return cls(spec, irresolution, load_model(folder), Plan(**arrays))

    def solve(self) -> None:
        """Value iteration on the support."""
        decisions = [self._decision(self.plan.support, action) for action in self.plan.actions]
        moves = sparse.vstack([moves for _, moves in decisions], format="csr")
        moves.eliminate_zeros()
        rewards = np.stack([reward for reward, _ in decisions])
        values = optimal_values(moves, rewards, self._discount, np.zeros(self.tree.n), TOLERANCE)
        self.plan = self.plan._replace(values=values)

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self.action_values((features - self.plan.mean) / self.plan.spread)

    def action_values(self, states: np.ndarray) -> np.ndarray:
        """Q [B, A] at standardised states."""
        values = np.full((len(states), self.model.action_count), -np.inf)
        for action in self.plan.actions:
            reward, moves = self._decision(states, action)
            values[:, action] = reward + self._discount * (moves @ self.plan.values)
        return values

    @property
    def _discount(self) -> float:
        return float(self.plan.gamma) ** self.irresolution

    def _decision(self, states: np.ndarray, action: int) -> tuple[np.ndarray, sparse.csr_array]:
        """The reward for holding an action, and the weights of where it leads: none if the episode ends."""
        steps = int(self.plan.model_steps)
        reached, reward, remaining = self.simulator.hold(
            states, action, self.irresolution // steps, float(self.plan.gamma) ** steps
        )
        moves = interpolation(self.tree, reached)
        moves.data *= np.repeat(remaining > 0, np.diff(moves.indptr))
        return reward, moves
