"""Pendulum in gusts, among sensors that make the values vary widely and leave the gaps alone."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from action_gap.envs.grid import Axis, GridPolicy, GridProblem
from action_gap.envs.pendulum import Physics
from action_gap.envs.tasks.known import KnownTask, orthonormal, unbounded
from action_gap.errors import DivergenceError
from action_gap.options import FLAG, SEED, real, whole
from action_gap.spec import Spec

_TORQUES = (-2.0, 2.0)
_MAX_SPEED = 8.0
# Brings the speed to about the size of the other features, so that a rotation mixes like with like.
_SPEED_SCALE = 0.3
_SENSOR_MEMORY = 0.9
_PRICED_SENSORS = 3
# In reward units. Interpolation is a far larger error.
_TOLERANCE = 1e-3


class GustyPendulum(KnownTask):
    """Gymnasium's Pendulum with a torque of -2 or 2, whose speed gains Gaussian noise of spread `gust` at each step.

    The first three `features` are the angle's cosine and sine, and 0.3 times the speed. The rest are sensors that
    drift whatever the action, and the first three of those add to the reward. With `rotate`, a random rotation mixes
    all features. `variant` seeds it and the sensors' weights. The usual behaviour tends to push along with a slow swing
    and against a fast one. The state is the angle, the speed, and the sensors.
    """

    gamma = 0.99
    on_grid = True

    def __init__(
        self, features: int = 20, rotate: bool = False, gust: float = 0.15, g: float = 10.0, variant: int = 0
    ) -> None:
        self.observation_space = unbounded(whole(3, 256).check("features", features))
        self.action_space = gym.spaces.Discrete(len(_TORQUES))
        self._gust = real(lambda spread: 0.001 <= spread <= 2, "from 0.001 to 2").check("gust", gust)
        gravity = real(lambda pull: 0 <= pull <= 30, "from 0 to 30").check("g", g)
        self._physics = Physics(g=gravity, dt=0.05, m=1.0, l=1.0, max_speed=np.inf, max_torque=max(_TORQUES))
        rng = np.random.default_rng(SEED.check("variant", variant))
        self._prices = np.append(rng.standard_normal(_PRICED_SENSORS), np.zeros(features))[: features - 3]
        if FLAG.check("rotate", rotate):
            self._rotation = orthonormal(rng, features, features)
        else:
            self._rotation = np.eye(features)
            self.feature_names = ["cos_theta", "sin_theta", "speed", *(f"sensor_{n}" for n in range(features - 3))]

    def _first_state(self) -> np.ndarray:
        swing = self.np_random.uniform([-np.pi, -1], [np.pi, 1])
        return np.append(swing, self.np_random.standard_normal(len(self._prices)))

    def _move(self, action: Any) -> tuple[np.ndarray, float, bool]:
        state, luck = np.asarray(self.state), self.np_random.standard_normal(1 + len(self._prices))
        pushed, reward, _ = self._push(state[None, :2], action)
        pushed[:, 1] += self._gust * luck[0]
        sensors = _SENSOR_MEMORY * state[2:] + np.sqrt(1 - _SENSOR_MEMORY**2) * luck[1:]
        return np.append(_turn(pushed, self._physics.dt), sensors), reward[0] + state[2:] @ self._prices, False

    def _push(self, swings: np.ndarray, action: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first half of a step: gravity and the torque change the speed, and the angle waits for the gust."""
        moved, reward = self._physics.step(swings, _TORQUES[action])
        return np.column_stack([swings[:, 0], moved[:, 1]]), reward, np.zeros(len(swings), bool)

    def _observation(self) -> np.ndarray:
        angle, speed, *sensors = self.state
        return ([np.cos(angle), np.sin(angle), _SPEED_SCALE * speed, *sensors] @ self._rotation).astype(np.float32)

    def state_of(self, observation: Any) -> np.ndarray:
        plain = np.asarray(observation, np.float64) @ self._rotation.T
        angle = np.arctan2(plain[..., 1:2], plain[..., :1])
        return np.concatenate([angle, plain[..., 2:3] / _SPEED_SCALE, plain[..., 3:]], axis=-1)

    def usual(self, features: np.ndarray) -> np.ndarray:
        speed = self.state_of(features)[:, 1]
        lean = 0.2 * np.tanh(2 * speed) * np.tanh(9 - 2 * np.abs(speed))
        return 0.5 + np.outer(lean, [-1, 1])

    def solve(self, spec: Spec, gamma: float, irresolution: int, grid: int) -> dict[str, np.ndarray]:
        problem = self._problem(spec, gamma, irresolution)
        values = problem.solve(grid, problem.solve(max(grid // 4, 2)))
        return {"values": values, "finer": problem.solve(2 * grid, values)}

    def oracle(self, spec: Spec, gamma: float, irresolution: int, arrays: dict[str, np.ndarray]) -> GridPolicy:
        return GridPolicy(self._problem(spec, gamma, irresolution), arrays["values"], arrays["finer"])

    def _problem(self, spec: Spec, gamma: float, irresolution: int) -> "_GustyProblem":
        def swing_and_sensors_worth(features: np.ndarray) -> np.ndarray:
            states = self.state_of(features)
            return np.column_stack([states[:, :2], states[:, 2:] @ self._prices / (1 - gamma * _SENSOR_MEMORY)])

        # The grid also holds speeds that have been pushed and not yet clipped.
        fastest = self._push(np.array([[np.pi / 2, _MAX_SPEED]]), 1)[0][0, 1]
        axes = Axis(-np.pi, np.pi, periodic=True), Axis(-fastest, fastest)
        return _GustyProblem(
            spec, axes, self._push, swing_and_sensors_worth, gamma, irresolution, self._gust, self._physics.dt
        )


def _turn(swings: np.ndarray, dt: float) -> np.ndarray:
    """The second half of a step: clip the speed, and move the angle by it."""
    speed = np.clip(swings[:, 1], -_MAX_SPEED, _MAX_SPEED)
    return np.column_stack([swings[:, 0] + dt * speed, speed])


@dataclass(frozen=True)
class _GustyProblem(GridProblem):
    """Here `step` is only the push. The gust is then a blur of the values along the speed, and the turn follows it."""

    gust: float
    dt: float
    _ahead_by_cells: dict[int, list[np.ndarray]] = field(default_factory=dict)

    def solve(self, cells: int, coarser: np.ndarray | None = None) -> np.ndarray:
        nodes = self._nodes(cells)
        values = np.zeros(len(nodes))
        if coarser is not None:
            values = self._weights(nodes, self._cells(coarser)) @ coarser.ravel()
        turn, pushes = self._on_grid(cells)
        discount = self.gamma**self.irresolution
        reach = discount / (1 - discount)
        for _ in range(100_000):
            held = [self._hold(values, turn, push, self.irresolution) for push in pushes]
            values, before = np.maximum(*held), values
            low, high = (values - before).min(), (values - before).max()
            if reach * (high - low) <= _TOLERANCE:  # MacQueen's bounds, as in `optimal_values`
                return (values + reach * (high + low) / 2).reshape(cells, -1)
        raise DivergenceError("Value iteration did not settle. Lower --gamma.")

    def q_values(self, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A third column of `states`, if there is one, is what the sensors add to every action's value."""
        cells = self._cells(values)
        if cells not in self._ahead_by_cells:
            turn, pushes = self._on_grid(cells)
            rests = [self._hold(values.ravel(), turn, push, self.irresolution - 1) for push in pushes]
            self._ahead_by_cells[cells] = [self._before_gust(rest, turn) for rest in rests]
        q = [
            reward + self.gamma * (moves @ ahead)
            for (reward, moves), ahead in zip(
                self._pushes(states[:, :2], cells), self._ahead_by_cells[cells], strict=True
            )
        ]
        return np.column_stack(q) + states[:, 2:].sum(axis=1, keepdims=True)

    def _on_grid(self, cells: int) -> tuple[sparse.csr_array, list[tuple[np.ndarray, sparse.csr_array]]]:
        nodes = self._nodes(cells)
        return self._weights(_turn(nodes, self.dt), cells), self._pushes(nodes, cells)

    def _pushes(self, swings: np.ndarray, cells: int) -> list[tuple[np.ndarray, sparse.csr_array]]:
        outcomes = [self.step(swings, action) for action in range(len(_TORQUES))]
        return [(reward, self._weights(pushed, cells)) for pushed, reward, _ in outcomes]

    def _hold(self, values: np.ndarray, turn: sparse.csr_array, push: tuple[Any, Any], steps: int) -> np.ndarray:
        """Each node's value if one torque is held for `steps`, and `values` follow."""
        reward, moves = push
        for _ in range(steps):
            values = reward + self.gamma * (moves @ self._before_gust(values, turn))
        return values

    def _before_gust(self, values: np.ndarray, turn: sparse.csr_array) -> np.ndarray:
        from scipy.ndimage import gaussian_filter1d  # slow to import, and only the oracle needs it

        cells, speed = int(np.sqrt(len(values))), self.axes[1]
        spread = self.gust / (speed.high - speed.low) * cells
        return gaussian_filter1d((turn @ values).reshape(cells, -1), spread, mode="nearest").ravel()
