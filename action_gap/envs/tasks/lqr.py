"""The linear-quadratic regulator, whose values for continuous actions have a closed form."""

from typing import Any

import gymnasium as gym
import numpy as np

from action_gap.envs.stored_oracle import StoredOracle
from action_gap.envs.tasks.known import KnownTask, orthonormal, unbounded
from action_gap.options import FRACTION, POSITIVE, SEED, whole
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import Spec
from action_gap.tabular.solving import fixed_point

_ACTION_BOUND = 4.0


class Lqr(KnownTask):
    """The next state is A s + B a plus Gaussian `noise`, and the reward is -(s's + `action_cost` a'a).

    A is stable, and `variant` seeds A and B. The actions' bounds lie far beyond what a good policy needs, and the task
    does not clip to them, which keeps the closed form exact. The usual behaviour is a linear rule that pushes too
    timidly, with Gaussian noise of spread 0.8.
    """

    usual_noise = 0.2
    gamma = 0.9

    def __init__(
        self, features: int = 4, actions: int = 2, noise: float = 0.3, action_cost: float = 0.5, variant: int = 0
    ) -> None:
        self.observation_space = unbounded(whole(1, 256).check("features", features))
        self.action_space = gym.spaces.Box(
            -_ACTION_BOUND, _ACTION_BOUND, (whole(1, features).check("actions", actions),)
        )
        self.noise = FRACTION.check("noise", noise)
        self.action_cost = POSITIVE.check("action_cost", action_cost)
        rng = np.random.default_rng(SEED.check("variant", variant))
        self.a = orthonormal(rng, features, features) * rng.uniform(0.7, 0.95, features)
        self.b = orthonormal(rng, features, actions) * rng.uniform(0.4, 0.8, actions)

    def _first_state(self) -> np.ndarray:
        return self.np_random.standard_normal(len(self.a))

    def _move(self, action: Any) -> tuple[np.ndarray, float, bool]:
        state, action = np.asarray(self.state, np.float64), np.asarray(action, np.float64)
        reward = -(state @ state + self.action_cost * action @ action)
        return self.np_random.normal(self.a @ state + self.b @ action, self.noise), reward, False

    def usual(self, features: np.ndarray) -> np.ndarray:
        return np.clip(-0.3 * features @ self.a.T @ self.b, -_ACTION_BOUND, _ACTION_BOUND).astype(np.float32)

    def solve(self, spec: Spec, gamma: float, irresolution: int, grid: int) -> dict[str, np.ndarray]:
        """Q(s, a) is -(z' curvature z + offset), where z joins s and a."""
        size, actions = self.b.shape
        step_cost = np.diag([1.0] * size + [self.action_cost] * actions)
        step = np.block([[self.a, self.b], [np.zeros((actions, size)), np.eye(actions)]])
        # While an action is held: the mean state as a map of z, the noise's covariance, and what each has cost.
        reach, covariance = np.eye(size + actions), np.zeros((size, size))
        held_cost, noise_cost = np.zeros_like(step_cost), 0.0
        for time in range(irresolution):
            held_cost += gamma**time * reach.T @ step_cost @ reach
            noise_cost += gamma**time * covariance.trace()
            reach, covariance = step @ reach, self.a @ covariance @ self.a.T + self.noise**2 * np.eye(size)
        discount = gamma**irresolution

        def at_best_action(form: np.ndarray) -> np.ndarray:
            return form[:size, :size] - form[:size, size:] @ np.linalg.solve(form[size:, size:], form[size:, :size])

        def riccati(form: np.ndarray) -> np.ndarray:
            return held_cost + discount * reach[:size].T @ at_best_action(form) @ reach[:size]

        curvature = fixed_point(riccati, held_cost, 1e-12)
        offset = (noise_cost + discount * (at_best_action(curvature) @ covariance).trace()) / (1 - discount)
        return {"curvature": curvature, "offset": np.array(offset)}

    def oracle(self, spec: Spec, gamma: float, irresolution: int, arrays: dict[str, np.ndarray]) -> "LqrOracle":
        return LqrOracle(spec, irresolution, arrays["curvature"], arrays["offset"])


class LqrOracle(StoredOracle, ContinuousValuePolicy):
    kind = "lqr-oracle"
    solution = ("curvature", "offset")

    def __init__(self, spec: Spec, irresolution: int, curvature: np.ndarray, offset: np.ndarray) -> None:
        self.spec, self.irresolution, self.curvature, self.offset = spec, irresolution, curvature, offset
        size = len(spec.features)
        bound = np.full(len(curvature) - size, _ACTION_BOUND, np.float32)
        self.action_range = -bound, bound
        self._gain = -np.linalg.solve(curvature[size:, size:], curvature[size:, :size])

    def decide(self, features: np.ndarray) -> np.ndarray:
        return (features @ self._gain.T).astype(np.float32)

    def _action_values(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        joined = np.hstack([features, actions], dtype=np.float64)
        return -np.vecdot(joined @ self.curvature, joined) - self.offset
