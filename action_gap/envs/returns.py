"""A policy's returns in an environment."""

from contextlib import closing
from typing import Any

import numpy as np

from action_gap.envs.collector import RETURN_STREAM, episode_seeds, play
from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import Environment, Task
from action_gap.errors import warn
from action_gap.options import COUNT, SEED
from action_gap.policy import Policy
from action_gap.progress import progress_bar


def measure_returns(
    policy: Policy,
    env: Environment | Task,
    episodes: int = 1000,
    *,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
) -> np.ndarray:
    """Play a policy in an environment, and return each episode's undiscounted return.

    Each action is held for the policy's irresolution. The policy picks among the actions that `info["action_mask"]`
    allows, if the environment gives one. A policy that reads the stage is given it.

    Args:
        policy: The policy to play.
        env: A short name such as "pendulum", any Gymnasium id, a function that makes one, or "module:function".
        episodes: How many episodes to play.
        seed: One seed gives every policy the same start states, and none of them is a dataset's.
        env_kwargs: Arguments of the environment.
    """
    task = Task.named(env, env_kwargs)
    order, stages = check_fit(policy.spec.without_stage(), task), policy.spec.stages
    returns, is_cut = np.zeros(COUNT.check("--episodes", episodes)), False
    SEED.check("--seed", seed)

    def choose(
        rows: np.ndarray, decision: int, features: np.ndarray, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        features = features[:, order]
        if stages:
            time = decision * policy.irresolution if allowed is None else decision
            features = np.insert(features, len(order), stages.values[min(time, len(stages.values) - 1)], axis=1)
        return policy.choose(features, allowed), np.ones(len(rows))

    with closing(task.batch()) as batch, progress_bar(f"Playing {task.id}", episodes) as advance:
        for first in range(0, episodes, batch.capacity):
            seeds, _ = episode_seeds(seed, RETURN_STREAM, range(first, min(first + batch.capacity, episodes)))
            for step in play(batch, batch.reset(seeds), policy.spec, choose, policy.irresolution):
                returns[first + step.row] += step.reward
                advance(int((step.terminated | step.truncated).sum()))
            is_cut |= step.time[0] + 1 == task.time_limit and not step.terminated.all()
    if is_cut and not task.declares_limit:
        warn(
            f"{task.id} declares no time limit, so its returns count only {task.time_limit:,} steps. "
            "If its episodes should run longer, give max_episode_steps in --env-kwargs."
        )
    return returns
