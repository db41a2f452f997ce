"""A task built backward from its answer, so that its action values have a closed form in any dimension."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.special import softmax

from action_gap.envs.stored_oracle import StoredOracle
from action_gap.envs.tasks.known import NOT_NEGATIVE, KnownTask, orthonormal, unbounded
from action_gap.options import BELOW_ONE, SEED, whole
from action_gap.policy import ValuePolicy
from action_gap.spec import Spec

_RELEVANT = 6
_WAVES = 4
_RANDOM_ACTIONS = 0.15


class Converse(KnownTask):
    """The optimal value V is chosen first: a bowl with waves on it. The reward is whatever makes V optimal.

    That is V here, less `gamma` times the best action's expected V at the next state, plus Gaussian `reward_noise`.
    It is the same for every action, so each gap comes from the future. The state drifts, each action pushes it its own
    way by about `effect`, and Gaussian `noise` is added. With an `effect` of 0, every gap is 0. `variant` seeds the
    system's random constants. The usual behaviour leans on a linear rule that has nothing to do with the rewards.
    """

    gamma = 0.9

    def __init__(
        self,
        features: int = 20,
        actions: int = 3,
        noise: float = 0.3,
        reward_noise: float = 0.5,
        effect: float = 0.25,
        gamma: float = gamma,
        variant: int = 0,
    ) -> None:
        self.observation_space = unbounded(whole(1, 256).check("features", features))
        self.action_space = gym.spaces.Discrete(whole(2, 256).check("actions", actions))
        self.gamma = float(BELOW_ONE.check("gamma", gamma))
        self._noise = NOT_NEGATIVE.check("noise", noise)
        self._reward_noise = NOT_NEGATIVE.check("reward_noise", reward_noise)
        rng = np.random.default_rng(SEED.check("variant", variant))

        def projection(outputs: int) -> np.ndarray:
            return rng.normal(scale=features**-0.5, size=(features, outputs))

        self._linear = 0.8 * np.eye(features) + 0.1 * projection(features)
        self._curved, self._strength, self._leaning = (
            2 * projection(features),
            2 * projection(actions),
            projection(actions),
        )
        # The pushes, the waves and the steep sides of the bowl all lie in a few directions.
        relevant = orthonormal(rng, features, min(_RELEVANT, features)).T
        side = max(actions, len(relevant))
        pushes = orthonormal(rng, side, side)[:actions, : len(relevant)] @ relevant
        self._pushes = NOT_NEGATIVE.check("effect", effect) * pushes
        self._bowl = 0.3 * np.eye(features) + relevant.T * rng.uniform(1, 3, len(relevant)) @ relevant
        self._frequencies = relevant.T @ rng.standard_normal((len(relevant), _WAVES))
        self._heights, self._phases = rng.standard_normal(_WAVES), rng.uniform(0, 2 * np.pi, _WAVES)

    def _first_state(self) -> np.ndarray:
        return self.np_random.normal(scale=0.7, size=len(self._bowl))

    def _move(self, action: Any) -> tuple[np.ndarray, float, bool]:
        centres = self._centres(self.state)
        reward = self._mean_value(self.state, 0.0) - self.gamma * self._mean_value(centres, self._noise).max()
        reached = self.np_random.normal(centres[action], self._noise)
        return reached, self.np_random.normal(reward, self._reward_noise), False

    def _centres(self, states: np.ndarray) -> np.ndarray:
        """The expected next state [..., A, D] after each action."""
        drifted = states @ self._linear + 0.2 * np.tanh(states @ self._curved)
        return drifted[..., None, :] + (1 + 0.7 * np.tanh(states @ self._strength))[..., None] * self._pushes

    def _mean_value(self, centres: np.ndarray, spread: float) -> np.ndarray:
        """The mean of V over a Gaussian around each centre, which lowers the bowl and flattens the waves."""
        depth = np.vecdot(centres @ self._bowl, centres) + spread**2 * self._bowl.trace()
        heights = self._heights * np.exp(-((spread * np.linalg.norm(self._frequencies, axis=0)) ** 2) / 2)
        return np.cos(centres @ self._frequencies + self._phases) @ heights - depth

    def optimal_q(self, states: np.ndarray) -> np.ndarray:
        ahead = self._mean_value(self._centres(states), self._noise)
        return self._mean_value(states, 0.0)[:, None] - self.gamma * (ahead.max(axis=1, keepdims=True) - ahead)

    def usual(self, features: np.ndarray) -> np.ndarray:
        leaning = softmax(1.5 * features @ self._leaning, axis=1)
        return (1 - _RANDOM_ACTIONS) * leaning + _RANDOM_ACTIONS / leaning.shape[1]

    def why_no_oracle(self, gamma: float, irresolution: int) -> str | None:
        if irresolution != 1:
            return f"The values of converse are known only at irresolution 1, not {irresolution}."
        if gamma != self.gamma:
            return (
                f"The rewards of converse were built for gamma {self.gamma:g}, so its values at gamma {gamma:g} are "
                f"not known. Use --gamma {self.gamma:g}, or build it for another with the gamma in --env-kwargs."
            )
        return None

    def oracle(self, spec: Spec, gamma: float, irresolution: int, arrays: dict[str, np.ndarray]) -> "ConverseOracle":
        return ConverseOracle(spec, self)


class ConverseOracle(StoredOracle, ValuePolicy):
    kind = "converse-oracle"
    irresolution = 1

    def __init__(self, spec: Spec, task: Converse) -> None:
        self.spec, self._task = spec, task

    def _values(self, features: np.ndarray) -> np.ndarray:
        return self._task.optimal_q(features.astype(np.float64))
