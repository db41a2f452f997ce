"""A task of pictures in which the best action shows only in two of them together."""

import gymnasium as gym
import numpy as np

STEPS = 6


class Drift(gym.Env):
    """A bar drifts left or right round a picture, and naming its direction earns 1. The first guess is blind."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape=(5, 7), dtype="uint8"):
        self.observation_space = gym.spaces.Box(0, 1 if dtype == "bool" else 200, shape, np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.direction, self.time = *self.np_random.integers([self.observation_space.shape[1], 2]), 0
        return self.picture(), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * self.direction - 1, self.time + 1
        return self.picture(), float(action == self.direction), False, self.time == STEPS, {}

    def picture(self):
        picture = np.zeros_like(self.observation_space.high)
        picture[:, self.place % picture.shape[1]] = self.observation_space.high.max()
        return picture


def drift():
    return Drift()
