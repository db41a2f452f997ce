import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from action_gap import DataError, Memory, UsageError, generate, generate_dataset
from action_gap.envs.batch import GymnasiumBatch
from action_gap.envs.tasks import Task


class Faulty(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    clock = itertools.count()  # shared by every copy

    def __init__(self, fault):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.fault == "raises":
            raise RuntimeError("the motor burnt out")
        return np.zeros(1, np.float32), np.nan if self.fault == "nan" else next(self.clock), False, False, {}


gym.register("Faulty-v0", Faulty, max_episode_steps=5)


def test_the_reference_recipe(pendulum, pendulum_files):
    assert np.ravel(pendulum.spec.actions.values).tolist() == [-2, 2]
    actions = pendulum.actions.reshape(12, 20, 10)
    assert (actions == actions[..., :1]).all()
    assert ((actions.mean(axis=(1, 2)) >= 0.33) & (actions.mean(axis=(1, 2)) <= 0.66)).all()
    assert pendulum.truncated.reshape(12, 200).sum(axis=0).tolist() == [0] * 199 + [12]
    assert set(pendulum.extras["action_prob"]) == {1}
    held_out = Memory.load(pendulum_files[1])
    assert not set(held_out.observations[::200, 2]) & set(pendulum.observations[::200, 2])


def test_about_a_fifth_of_random_networks_are_balanced():
    share = generate("pendulum", 300, balance=False, counterfactual=()).actions.reshape(300, -1).mean(axis=1)
    assert 0.12 < ((share >= 0.33) & (share <= 0.66)).mean() < 0.3


@pytest.mark.parametrize("options", [{"counterfactual": (2,)}, {"continuous": True, "behaviour": "uniform"}])
def test_batched_pendulum_equals_gymnasium(options, monkeypatch):
    options |= {"balance": False, "env_kwargs": {"g": 7.0, "dt": 0.04, "max_episode_steps": 60}}
    batched = generate("pendulum", 3, **options)
    monkeypatch.setattr(Task, "batch", lambda task: GymnasiumBatch(task.make, task.spec))
    pd.testing.assert_frame_equal(batched.to_pandas(), generate("pendulum", 3, **options).to_pandas(), atol=1e-5)


@pytest.mark.parametrize("env", ["cartpole", "Blackjack-v1", "FrozenLake-v1", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("behaviour", ["uniform", "random-net"])
def test_a_seed_fixes_the_table_and_rows_continue_each_other(env, behaviour):
    options = {"behaviour": behaviour, "epsilon": 0.3, "env_kwargs": {"max_episode_steps": 30}}
    memory, again, other = (generate(env, 4, seed=seed, **options) for seed in (1, 1, 2))
    assert memory.to_bytes() == again.to_bytes()
    assert memory.fingerprint() != other.fingerprint()
    inside = ~(memory.terminated | memory.truncated)
    np.testing.assert_array_equal(memory.next_observations[inside], memory.observations[np.roll(inside, 1)])
    assert (~inside).sum() == 4


def test_recorded_probabilities_match_how_often_actions_are_taken():
    memory = generate("pendulum", 30, bins=4, epsilon=0.4, hold=1, balance=False, counterfactual=())
    probability = memory.extras["action_prob"]
    assert sorted(set(probability.round(9))) == [0.1, 0.7]
    assert (probability > 0.5).mean() == pytest.approx(0.7, abs=0.02)


def test_counterfactuals_match_a_replay_in_gymnasium_and_survive_downsampling(pendulum):
    coarse = pendulum.select(pendulum.episode_ids == 3).downsample(10)
    env = gym.make("Pendulum-v1").unwrapped
    for action, torque in enumerate(np.float32([[-2], [2]])):
        for (cosine, sine, speed), stored in zip(
            coarse.observations, coarse.extras[f"return_h1_a{action}"], strict=True
        ):
            env.state = np.array([np.arctan2(sine, cosine), speed], np.float64)
            assert sum(env.step(torque)[1] for _ in range(10)) == pytest.approx(stored, abs=1e-3)
    logged = np.where(coarse.actions == 0, coarse.extras["return_h5_a0"], coarse.extras["return_h5_a1"])
    np.testing.assert_allclose(logged, coarse.returns(1, 5))
    assert np.isnan(pendulum.extras["return_h5_a0"][pendulum.steps % 10 > 0]).all()


def test_one_step_counterfactuals_have_no_gap_as_both_torques_cost_the_same():
    extras = generate("pendulum", 2, hold=1, balance=False, counterfactual=(1,)).extras
    np.testing.assert_array_equal(extras["return_h1_a0"], extras["return_h1_a1"])


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        ("pendulm", {}, UsageError, "Did you mean Pendulum-v1"),
        ("cartpole", {"bins": 3}, UsageError, "discrete actions"),
        ("cartpole", {"env_kwargs": {"wind": 1}}, DataError, "wind"),
        ("pendulum", {"hold": 0}, UsageError, "`hold`"),
        ("pendulum", {"name": "../up"}, UsageError, "`name`"),
        ("Faulty-v0", {"env_kwargs": {"fault": "raises"}}, DataError, "motor burnt out"),
        ("Faulty-v0", {"env_kwargs": {"fault": "nan"}}, DataError, "not finite"),
        ("Faulty-v0", {"env_kwargs": {"fault": "shared"}, "counterfactual": (2,)}, DataError, "cannot be copied"),
    ],
)
def test_bad_requests_write_nothing(env, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        generate_dataset(env, episodes=2, eval_episodes=1, **options)
    assert not list(tmp_path.iterdir())


def test_an_id_stored_in_a_file_never_imports_code():
    assert Task.recorded("antigravity:Unheard-v0", {}) is None
