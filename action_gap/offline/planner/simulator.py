"""The learned model, stepped from NumPy. States are standardised throughout."""

import numpy as np
from scipy.special import expit

from action_gap.nn.dynamics import DynamicsModel
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of


class Simulator:
    """Predictions stay within `bounds` [2, D], the logged range: past it, a model goes through walls."""

    def __init__(self, model: DynamicsModel, bounds: np.ndarray) -> None:
        self.model, self.bounds = model, bounds
        widest = max(max(layer.kernel.shape) for layer in model.dense)
        self._predict = numpy_function(model, bounds.shape[1], widest, device_of(model))

    def expect(self, states: np.ndarray, actions: np.ndarray | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mean next states [B, D], which may be out of bounds, rewards [B], and the chances of going on."""
        outcome = self._predict(states)[np.arange(len(states)), actions].astype(np.float64)
        return states + outcome[:, :-2], outcome[:, -2], expit(-outcome[:, -1])

    def step(self, states: np.ndarray, actions: np.ndarray | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Next states [B, D], rewards [B], and whether each episode goes on, were there no noise."""
        reached, rewards, survival = self.expect(states, actions)
        return np.clip(reached, *self.bounds), rewards, survival > 0.5

    def hold(
        self, states: np.ndarray, action: int, repeats: int, discount: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """End states, discounted rewards, and the discount on what follows, which is 0 after an ending."""
        total, remaining = np.zeros(len(states)), np.ones(len(states))
        for _ in range(repeats):
            states, reward, goes_on = self.step(states, action)
            total += remaining * reward
            remaining *= discount * goes_on
        return states, total, remaining
