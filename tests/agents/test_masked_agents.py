import gymnasium as gym
import numpy as np
import pytest

import action_gap
from action_gap.agents import AGENTS
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task

TAXI = max(name for name in gym.registry if name.startswith("Taxi"))


class Locked(gym.Env):
    """Action 0 leads to a locked fork and action 1 to an open one. There the actions pay 0, 1 and, if open, 10."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place, self.mask = 0, np.array([1, 1, 0])
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        if self.place:
            return 0, (0, 1, 10)[action], True, False, {}
        self.place, self.mask = 1, np.array([1, 1, action])
        return 1, 0, False, False, {"action_mask": self.mask}


gym.register("Locked-v0", Locked)
QUICK = {"gamma": 0.5, "hidden": (16,), "eval_episodes": 1, "eval_every": 10_000}


def test_dqn_takes_its_maximum_over_the_allowed_actions(tmp_path, blank_plots):
    options = {"steps": 1000, "warmup": 200, "lr": 0.02, "polyak": 0.1, "batch_size": 32, "value_scale": 1.0}
    run = action_gap.train(
        "dqn", "Locked-v0", out=tmp_path / "run", record=tmp_path / "log.parquet", **QUICK, **options
    )
    np.testing.assert_allclose(run.policy().q_values([0])[0, :2], [0.5, 5], atol=0.3)
    log = action_gap.Memory.load(tmp_path / "log.parquet")
    np.testing.assert_array_equal(log.next_allowed[log.steps == 0, 2], log.actions[log.steps == 0])
    np.testing.assert_allclose(log.extras["action_prob"][:100], 1 / log.allowed[:100].sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "trpo"])
def test_policy_gradient_agents_draw_among_the_allowed_actions(agent):
    config = AGENTS[agent].config(steps=64, rollout=32, envs=2, **QUICK)
    losses = AGENTS[agent].start(config, Stream(Task.named("Locked-v0"), 2, 1, 0.5, 0)).advance()
    # A new actor is uniform, over 2 actions on at least half of the steps.
    assert np.log(2) - 0.05 < losses["entropy"] < np.log(6) / 2


def test_a_stream_ends_a_hold_at_a_forbidden_action_and_resumes_there():
    def first_allowed(features, ages, allowed):
        return allowed.argmax(axis=1), np.full(len(allowed), -1.0)

    stream, resumed = (Stream(Task.named(TAXI), 2, 3, 0.9, 0, record=True) for _ in range(2))
    stream.play(6, first_allowed)
    log = stream.memory("scripted")
    assert len(log) < 2 * 6 * 3 and (log.extras["action_prob"] < 1).sum() == 2 * 6
    assert resumed.restore(stream.state())
