"""Value iteration on a regular grid, for known two-dimensional dynamics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from action_gap.envs.stored_oracle import StoredOracle
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec
from action_gap.tabular.solving import optimal_values

# Of the largest reward. Interpolation is a far larger error.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    periodic: bool = False

    def nodes(self, cells: int) -> np.ndarray:
        edges = np.linspace(self.low, self.high, cells + 1)
        return edges[:-1] if self.periodic else edges

    def bracket(self, points: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes on either side of each point, and the weight of the upper one."""
        position = (points - self.low) / (self.high - self.low) * cells
        position = position % cells if self.periodic else np.clip(position, 0, cells)
        lower = np.minimum(position.astype(np.int32), cells - 1)
        return lower, (lower + 1) % cells if self.periodic else lower + 1, position - lower


@dataclass(frozen=True)
class GridProblem:
    """`step` takes states [B, 2] and an action's index to next states, rewards and terminations."""

    spec: Spec
    axes: tuple[Axis, Axis]
    step: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, np.ndarray]]
    state_of: Callable[[np.ndarray], np.ndarray]
    gamma: float
    irresolution: int

    def solve(self, cells: int, coarser: np.ndarray | None = None) -> np.ndarray:
        """V at every node, starting from a coarser grid's if there is one."""
        nodes = self._nodes(cells)
        rewards, moves = zip(*(self._decision(nodes, action, cells) for action in self._actions), strict=True)
        start = (
            np.zeros(len(nodes)) if coarser is None else self._weights(nodes, self._cells(coarser)) @ coarser.ravel()
        )
        discount = self.gamma**self.irresolution
        transitions = sparse.vstack(moves, format="csr")
        values = optimal_values(transitions, np.stack(rewards), discount, start, _TOLERANCE, hurry=True)
        return values.reshape(len(self.axes[0].nodes(cells)), -1)

    def q_values(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        """One exact decision from each state [B, 2], then the interpolated value."""
        decisions = [self._decision(states, action, self._cells(values)) for action in self._actions]
        discount = self.gamma**self.irresolution
        return np.stack([reward + discount * (moves @ values.ravel()) for reward, moves in decisions], axis=1)

    @property
    def _actions(self) -> range:
        return range(self.spec.discrete_actions("An oracle").count)

    @staticmethod
    def _cells(values: np.ndarray) -> int:
        return max(values.shape) - 1

    def _nodes(self, cells: int) -> np.ndarray:
        return np.stack(np.meshgrid(*(axis.nodes(cells) for axis in self.axes), indexing="ij"), axis=-1).reshape(-1, 2)

    def _decision(self, states: np.ndarray, action: int, cells: int) -> tuple[np.ndarray, sparse.csr_array]:
        total, alive = np.zeros(len(states)), np.ones(len(states))
        for time in range(self.irresolution):
            states, reward, terminated = self.step(states, action)
            total += self.gamma**time * alive * reward
            alive *= ~terminated
        return total, self._weights(states, cells, alive)

    def _weights(self, states: np.ndarray, cells: int, mass: np.ndarray | float = 1.0) -> sparse.csr_array:
        """Bilinear weights [B, nodes], each row summing to `mass`."""
        (x0, x1, x), (y0, y1, y) = (axis.bracket(states[:, i], cells) for i, axis in enumerate(self.axes))
        height, width = (len(axis.nodes(cells)) for axis in self.axes)
        corners = np.stack([x0 * width + y0, x0 * width + y1, x1 * width + y0, x1 * width + y1], axis=1)
        weights = np.stack([mass * w for w in ((1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y)], axis=1)
        row_starts = np.arange(0, corners.size + 1, 4, dtype=np.int32)
        return sparse.csr_array((weights.ravel(), corners.ravel(), row_starts), shape=(len(states), height * width))


class GridPolicy(StoredOracle, ValuePolicy):
    """Acts on `values`. `finer` holds the same problem solved with cells of half the size, to measure the error."""

    kind = "grid"
    solution = ("values", "finer")

    def __init__(self, problem: GridProblem, values: np.ndarray, finer: np.ndarray) -> None:
        self.spec = problem.spec
        self.irresolution = problem.irresolution
        self.problem, self.values, self.finer = problem, values, finer

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self.problem.q_values(self.problem.state_of(features), self.values)
