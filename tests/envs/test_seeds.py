"""Other people's environments, which may take only small seeds, and may declare no time limit."""

import copy
import struct

import gymnasium as gym
import numpy as np
import pytest

from action_gap import ActionGapWarning, generate
from action_gap.envs.collector import TRAIN_STREAM, episode_seeds
from action_gap.envs.returns import measure_returns
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task
from action_gap.policy import Policy


class LikeMinAtar(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.random = np.random.RandomState(seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.random.rand(1).astype(np.float32), self.random.rand() + action, False, False, {}


class ThroughC(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        struct.pack("i", seed)
        return super().reset(seed=seed)


class First(Policy):
    def __init__(self, spec):
        self.spec, self.irresolution = spec, 1

    def decide(self, features):
        return np.zeros(len(features), np.int64)


gym.register("LikeMinAtar-v0", LikeMinAtar, max_episode_steps=5)
gym.register("Endless-v0", LikeMinAtar)
gym.register("ThroughC-v0", lambda: ThroughC(gym.make("CartPole-v1").unwrapped), max_episode_steps=5)


def explore(features, ages):
    return np.zeros(len(features), np.int64), np.zeros(len(features))


@pytest.mark.parametrize("env", ["LikeMinAtar-v0", "ThroughC-v0"])
def test_every_job_can_seed_it_and_no_start_repeats(env):
    task, seed = Task(env), 2**32 - 1
    logs = generate(env, 20, counterfactual=(2,), seed=seed)
    assert len(set(measure_returns(First(task.spec), env, 20, seed=seed))) == (20 if "Min" in env else 1)
    stream, resumed = (Stream(task, 4, 1, 0.9, seed) for _ in range(2))
    played = stream.play(12, explore)
    starts = [*logs.observations[::5, 0], *played.steps.observation[played.age == 0][:, 0]]
    assert len(set(starts)) == 32
    assert resumed.restore(copy.deepcopy(stream.state()))
    np.testing.assert_array_equal(*(each.play(9, explore).steps.observation for each in (stream, resumed)))


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi", "converse"])
def test_our_tasks_and_gymnasiums_get_the_whole_seed(env):
    task, (seed,) = Task.named(env), episode_seeds(3, TRAIN_STREAM, [0])[0]
    start = task.spec.flatten(task.make().reset(seed=seed)[0])
    assert seed > 2**32 and (generate(env, 1, seed=3).observations[0] == np.float32(start)).all()


def test_a_return_that_our_own_time_limit_cut_short_says_so(recwarn):
    policy = First(Task("Endless-v0").spec)
    declared = measure_returns(policy, "Endless-v0", 1, env_kwargs={"max_episode_steps": 1000})
    assert not recwarn
    with pytest.warns(ActionGapWarning, match="count only 1,000 steps"):
        assert measure_returns(policy, "Endless-v0", 1) == declared
    assert Task("MountainCarContinuous-v0").declares_limit
