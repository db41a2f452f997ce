"""What the built-in tasks share: a state that can be set, a usual behaviour, and an oracle."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from action_gap.options import real
from action_gap.policy import Policy
from action_gap.spec import Spec

NEEDS_DISCOUNT = "An oracle for this environment needs a gamma below 1."
NOT_NEGATIVE = real(lambda value: 0 <= value <= 1e6, "from 0 to 1,000,000")


class KnownTask(gym.Env, ABC):
    """A noisy environment whose optimal action values are known.

    Assigning to `state` moves an episode there. The random numbers that a step draws from `np_random` do not depend
    on the action, so copies that take different actions meet the same luck.
    """

    # The spread of the usual behaviour's continuous actions, in half ranges.
    usual_noise: ClassVar[float] = 0.0
    # Whether every policy terminates, so that even gamma 1 has an answer.
    always_ends: ClassVar[bool] = False
    # Whether the oracle is solved on a grid, whose size has a limit.
    on_grid: ClassVar[bool] = False
    # The discount that `fit` and `oracle` use unless they are given another.
    gamma: float
    feature_names: list[str] | None = None
    state: Any

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self._first_state()
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, reward, terminated = self._move(action)
        return self._observation(), float(reward), terminated, False, self._info()

    def state_of(self, observation: Any) -> Any:
        """The `state` that gives this observation."""
        return np.array(observation, np.float64)

    @abstractmethod
    def _first_state(self) -> Any: ...

    @abstractmethod
    def _move(self, action: Any) -> tuple[Any, float, bool]:
        """The next state, the reward, and whether the episode terminates."""

    def _observation(self) -> Any:
        return np.array(self.state, self.observation_space.dtype)

    def _info(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def usual(self, features: np.ndarray) -> np.ndarray:
        """The usual behaviour at features [B, D]: each discrete action's chance, or the continuous action's centre."""

    def why_no_oracle(self, gamma: float, irresolution: int) -> str | None:
        return NEEDS_DISCOUNT if gamma == 1 and not self.always_ends else None

    def solve(self, spec: Spec, gamma: float, irresolution: int, grid: int) -> dict[str, np.ndarray]:
        """The arrays that `oracle` takes, which are worth keeping. A closed form has none."""
        return {}

    @abstractmethod
    def oracle(self, spec: Spec, gamma: float, irresolution: int, arrays: dict[str, np.ndarray]) -> Policy:
        """The optimal policy, with its true values."""


def unbounded(features: int) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, (features,), np.float32)


def orthonormal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """A random matrix with orthonormal columns. Fixing the signs makes it the same with any build of LAPACK."""
    basis, triangle = np.linalg.qr(rng.standard_normal((rows, columns)))
    return basis * np.sign(np.diag(triangle))
