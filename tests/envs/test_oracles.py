import gymnasium as gym
import numpy as np
import pytest

from action_gap import DataError, UsageError, load_policy, measure_returns, oracle
from action_gap.envs.oracles import OracleProblem
from action_gap.metrics import action_gaps


def discounted_returns(policy, env, gamma, episodes, steps):
    """What Gymnasium pays the policy, and the value that the policy expected."""
    paid, expected = np.zeros(episodes), np.zeros(episodes)
    for episode in range(episodes):
        observation = env.reset(seed=episode)[0]
        expected[episode] = policy.q_values([observation]).max()
        for step in range(steps):
            if step % policy.irresolution == 0:
                action = policy.act([observation])[0]
            observation, reward, terminated, _, _ = env.step(action)
            paid[episode] += gamma**step * reward
            if terminated:
                break
    return paid, expected


def test_cliff_walking_takes_thirteen_steps():
    policy = load_policy(oracle("CliffWalking"))
    assert policy.q_values([36]).max() == pytest.approx(-(1 - 0.99**13) / 0.01)
    assert measure_returns(policy, "CliffWalking", 2).tolist() == [-13, -13]


@pytest.mark.parametrize(
    ("env", "options", "episodes", "tolerance"),
    [
        ("Taxi", {}, 5, 1e-9),
        ("FrozenLake", {"irresolution": 2}, 3000, 0.02),  # four standard errors
        ("MountainCar", {"grid": 128, "irresolution": 4, "gamma": 0.98}, 2, 0.5),
        ("Pendulum", {"grid": 128, "gamma": 0.9, "torques": [-1, 0, 2], "env_kwargs": {"g": 4.0}}, 3, 0.1),
    ],
)
def test_values_are_what_gymnasium_pays(env, options, episodes, tolerance):
    run = oracle(env, **options)
    real = gym.make(run.config["environment"], **options.get("env_kwargs", {})).unwrapped
    paid, expected = discounted_returns(run.policy(), real, run.config["gamma"], episodes, 150)
    assert expected.mean() != 0
    assert paid.mean() == pytest.approx(expected.mean(), abs=tolerance)


def test_the_gap_falls_in_proportion_to_the_time_step(pendulum):
    def median_gap(dt):
        # The same discount per second. Rewards are per step, so times dt they are per second too.
        run = oracle("pendulum", gamma=0.95 ** (dt / 0.05), grid=128, env_kwargs={"dt": dt})
        return np.median(action_gaps(run.policy().q_values(pendulum.observations))) * dt

    assert median_gap(0.05) / median_gap(0.025) == pytest.approx(2, rel=0.15)


def test_a_grid_reports_an_error_that_shrinks_as_it_is_refined():
    coarse, fine = (oracle("pendulum", gamma=0.9, grid=grid).summary["oracle_error"] for grid in (16, 64))
    assert fine["finer_grid"] == [128, 129]
    assert 0 < fine["value_error"] < coarse["value_error"] / 3


def test_the_cache_is_used_only_for_the_same_problem_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTIONGAP_CACHE", str(tmp_path / "cache"))
    first = oracle("FrozenLake")
    with monkeypatch.context() as patch:
        patch.delattr(OracleProblem, "solve")
        assert oracle("FrozenLake").summary["cached"]
    next((tmp_path / "cache").iterdir()).write_bytes(b"PK damaged")
    for options in ({}, {"gamma": 0.9}, {"irresolution": 2}, {"env_kwargs": {"is_slippery": False}}):
        run = oracle("FrozenLake", **options)
        assert not run.summary["cached"]
        assert np.array_equal(run.policy().values, first.policy().values) == (not options)


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        ("cartpole", {}, DataError, "no oracle"),
        ("Taxi", {"env_kwargs": {"fickle_passenger": True}}, DataError, "no oracle"),
        ("FrozenLake", {"env_kwargs": {"map_name": None}}, DataError, "no oracle"),
        ("pendulum", {"gamma": 1}, UsageError, "`gamma`"),
        ("pendulum", {"torques": [-3, 3]}, DataError, "does not take"),
        ("pendulum", {"bins": 100}, DataError, "Lower `grid`"),
        ("Taxi", {"bins": 3}, UsageError, "discrete actions"),
    ],
)
def test_bad_requests(env, options, error, message):
    with pytest.raises(error, match=message):
        oracle(env, **options)
