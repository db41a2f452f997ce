"""Logs of Gymnasium's tasks as people have them: a simple rule that is sometimes overridden at random."""

from collections.abc import Callable

import gymnasium
import numpy as np

import action_gap

RANDOM_SHARE = 0.3


def _land(env: gymnasium.Env, state: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic  # needs `pip install Box2D pygame-ce`

    return heuristic(env, state)


RULES: dict[str, Callable[[gymnasium.Env, np.ndarray], int]] = {
    "LunarLander-v3": _land,
    "CartPole-v1": lambda env, state: int(state[2] + 0.3 * state[3] > 0),  # push the way the pole is falling
    "Acrobot-v1": lambda env, state: 2 * int(state[5] > 0),  # push the way the lower link turns
    "MountainCar-v0": lambda env, state: 2 * int(state[1] > 0),  # push the way the car moves
}


def rule_logs(env_id: str, seed: int, rows: int = 34_000, random_share: float = RANDOM_SHARE) -> action_gap.Memory:
    """Whole episodes, until there are this many rows."""
    env, random, steps, episode = gymnasium.make(env_id), np.random.default_rng(seed), [], 0
    while len(steps) < rows:
        state, ended = env.reset(seed=int(random.integers(10**6, 2**31)))[0], False
        while not ended:
            is_random = random.random() < random_share
            action = int(random.integers(env.action_space.n)) if is_random else RULES[env_id](env, state)
            reached, reward, terminated, truncated, _ = env.step(action)
            steps.append((state, action, reward, reached, terminated, truncated, episode))
            state, ended = reached, terminated or truncated
        episode += 1
    states, actions, rewards, reached, terminated, truncated, episodes = map(np.array, zip(*steps, strict=True))
    return action_gap.Memory.from_arrays(
        states,
        actions,
        rewards,
        next_observations=reached,
        terminated=terminated,
        truncated=truncated,
        episode=episodes,
    )
