"""Returns in Gymnasium itself. Both sides of a comparison use this, so they start from the same states."""

from collections.abc import Callable

import gymnasium
import numpy as np

Act = Callable[[np.ndarray], np.ndarray]


def episode_returns(act: Act, env_id: str, episodes: int, gamma: float = 1.0) -> tuple[np.ndarray, ...]:
    """Each episode's first observation, return and discounted return. `act` takes a batch. Episode i has seed i."""
    envs = [gymnasium.make(env_id, disable_env_checker=True) for _ in range(episodes)]
    starts = np.stack([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    states, playing, discount = starts.copy(), np.ones(episodes, bool), 1.0
    returns, discounted = np.zeros((2, episodes))
    while playing.any():
        for index, action in zip(np.flatnonzero(playing), act(states[playing]), strict=True):
            states[index], reward, ended, cut, _ = envs[index].step(action)
            returns[index] += reward
            discounted[index] += discount * reward
            playing[index] = not (ended or cut)
        discount *= gamma
    return starts, returns, discounted


def mean_return(act: Act, env_id: str, episodes: int) -> float:
    return float(episode_returns(act, env_id, episodes)[1].mean())


def saved_actor(path: str) -> Act:
    """The actor that `d3rlpy_continuous.py` wrote, once it has been seen to act as it did in d3rlpy."""
    saved = dict(np.load(path))
    layers, (low, high) = [array for name, array in saved.items() if name.startswith("arr_")], saved["bounds"]

    def act(states: np.ndarray) -> np.ndarray:
        values = (states - saved["mean"]) / saved["spread"]
        for kernel, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values = np.maximum(values @ kernel.T + bias, 0)
        return (low + (high - low) * (np.tanh(values @ layers[-2].T + layers[-1]) + 1) / 2).astype(np.float32)

    np.testing.assert_allclose(act(saved["states"]), saved["actions"], atol=1e-4)
    return act
