"""The noisy tasks, and their oracles against what the environments really do."""

import copy
import subprocess
import sys
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.linalg import solve_discrete_are

import action_gap
from action_gap.envs.exact_values import exact_value
from action_gap.envs.oracles import OracleProblem
from action_gap.envs.tasks import Task, usual_gamma

SETTINGS = {
    "converse": {"features": 5, "actions": 4},
    "gusty-pendulum": {"features": 5, "rotate": True, "gust": 0.5},
    "inventory": {"max_order": 4, "demand": 2.0, "capacity": 7, "level": 6},
    "lqr": {},
    "icu-sepsis": {},
}


@cache
def solved(name, gamma, irresolution=1):
    task = Task.named(name, SETTINGS[name])
    problem = OracleProblem(task, task.spec, gamma, irresolution, 64)
    return task, problem.policy(problem.solve())


def logs(name, episodes=3, **options):
    return action_gap.generate(name, episodes, env_kwargs=SETTINGS[name], **options)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", SETTINGS)
def test_tasks_pass_gymnasiums_checker_and_replay_a_logged_row_from_its_observation(name):
    env = gym.make(Task.named(name).id, **SETTINGS[name]).unwrapped
    check_env(env)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=1)
    twin = copy.deepcopy(env)
    twin.state = twin.state_of(observation)
    action = env.action_space.sample()
    for mine, theirs in zip(env.step(action)[:2], twin.step(action)[:2], strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)
    env.step(env.action_space.sample()), twin.step(env.action_space.sample())
    assert env.np_random.random() == twin.np_random.random()


@pytest.mark.parametrize(
    ("name", "gamma", "irresolution"),
    [
        ("converse", 0.9, 1),
        ("gusty-pendulum", 0.8, 1),
        ("gusty-pendulum", 0.8, 3),
        ("inventory", 0.9, 1),
        ("icu-sepsis", 1.0, 1),
        ("lqr", 0.9, 1),
        ("lqr", 0.8, 3),
    ],
)
def test_oracles_satisfy_bellmans_equation_in_the_environment(name, gamma, irresolution):
    task, oracle = solved(name, gamma, irresolution)
    memory, env, repeats = logs(name), task.make().unwrapped, 500
    env.reset(seed=0)

    def value(observations, actions):
        if task.spec.discrete:
            return oracle.q_values(observations)[np.arange(len(observations)), actions]
        return oracle.action_values(observations, actions)

    for row in np.linspace(1, len(memory) - 1, 4).astype(int):
        earned, reached, goes_on = np.zeros(repeats), [], np.ones(repeats)
        for repeat in range(repeats):
            env.state = env.state_of(memory.observations[row])
            for time in range(irresolution):
                observation, reward, terminated, _, _ = env.step(memory.actions[row])
                earned[repeat] += gamma**time * reward
            reached.append(observation)
            goes_on[repeat] = not terminated
        targets = earned + gamma**irresolution * goes_on * value(reached, oracle.act(reached))
        error = value(memory.observations[[row]], memory.actions[[row]])[0] - targets.mean()
        assert abs(error) < 4 * targets.std() / repeats**0.5 + 1e-9


def test_lqr_shortfall_is_the_closed_form_of_scipys_riccati_solution():
    task, oracle = solved("lqr", 0.9)
    a, b, cost = task.known.a, task.known.b, 0.5 * np.eye(2)
    p = solve_discrete_are(0.9**0.5 * a, 0.9**0.5 * b, np.eye(4), cost)
    curvature, memory = cost + 0.9 * b.T @ p @ b, logs("lqr")
    best = -memory.observations @ np.linalg.solve(curvature, 0.9 * b.T @ p @ a).T
    np.testing.assert_allclose(oracle.act(memory.observations), best, atol=1e-5)
    shortfall = oracle.action_values(memory.observations, best) - oracle.action_values(
        memory.observations, memory.actions
    )
    miss = memory.actions - best
    np.testing.assert_allclose(shortfall, np.einsum("bi,ij,bj->b", miss, curvature, miss), atol=1e-5)


def test_icu_sepsis_has_its_published_values():
    assert exact_value(None, "icu-sepsis") == pytest.approx(0.782, abs=5e-4)
    assert exact_value(solved("icu-sepsis", 1.0)[1], "icu-sepsis") == pytest.approx(0.875, abs=5e-4)


@pytest.mark.ci
def test_icu_sepsis_plays_in_silence_without_the_retired_gym():
    code = "import sys, action_gap; action_gap.generate('icu-sepsis', 1); assert 'gym' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stderr == b""


def test_an_inventory_day_by_hand():
    env = Task.named("inventory").make().unwrapped
    env.reset(seed=3)
    demand = copy.deepcopy(env.np_random).poisson(4.0)
    assert demand == 2
    env.state = np.array([5, 2, 4, 3])
    observation, reward, _, _, info = env.step(8)
    # Three old units spoil and six are kept. The order is cut to 18 - 14, which leaves room for 18 - 13.
    assert (observation.tolist(), reward) == ([2, 4, 3, 4], -(3 * 4 + 6 * 0.25))
    assert info["action_mask"].tolist() == [1] * 6 + [0] * 3


def test_the_usual_behaviours_exact_value_is_what_its_logs_earn():
    memory = logs("inventory", 200, seed=1)
    returns = memory.returns(0.9, np.inf)[memory.steps == 0]
    value = exact_value(None, "inventory", gamma=0.9, env_kwargs=SETTINGS["inventory"])
    assert abs(value - returns.mean()) < 4 * returns.std() / len(returns) ** 0.5
    best = exact_value(solved("inventory", 0.9)[1], "inventory", gamma=0.9, env_kwargs=SETTINGS["inventory"])
    assert best == pytest.approx(solved("inventory", 0.9)[1].q_values([[0, 0, 0, 0]]).max())
    assert best > value


@pytest.mark.parametrize("name", SETTINGS)
def test_logged_probabilities_are_those_of_the_draws(name):
    memory = logs(name, 100 if name == "icu-sepsis" else 10, epsilon=0.3)
    if not memory.spec.discrete:
        uniform = 1 / 8**2
    else:
        uniform = 1 / (memory.spec.actions.count if memory.allowed is None else memory.allowed.sum(axis=1))
    weights = uniform / memory.extras["action_prob"]
    assert abs(weights.mean() - 1) < 4 * weights.std() / len(weights) ** 0.5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("converse", {"gamma": 0.99}, "built for gamma 0.9"),
        ("converse", {"irresolution": 2}, "only at irresolution 1"),
        ("inventory", {"irresolution": 2}, "only at irresolution 1"),
        ("inventory", {"env_kwargs": {"shelf_life": 10}}, "too many states"),
        ("inventory", {"gamma": 1}, "`gamma`"),
        ("lqr", {"bins": 3}, "continuous actions"),
        ("lqr", {"env_kwargs": {"features": 0}}, "features must be"),
    ],
)
def test_an_oracle_says_what_it_cannot_give(name, options, message, tmp_path):
    with pytest.raises(action_gap.ActionGapError, match=message):
        action_gap.oracle(name, out=tmp_path / "run", **options)


def test_a_task_goes_on_from_the_state_that_is_set():
    env = gym.make("action_gap.envs.tasks:actiongap/Inventory-v0", capacity=12)
    env.reset(seed=0)
    env.unwrapped.state = env.unwrapped.state_of([0, 2, 4, 4])
    assert env.step(2)[0][2:].tolist() == [4, 2]


def test_only_the_noisy_tasks_have_a_usual_behaviour():
    with pytest.raises(action_gap.UsageError, match="no usual behaviour"):
        action_gap.generate("cartpole", 1, behaviour="usual")


@pytest.mark.parametrize(("name", "gamma"), list(zip(SETTINGS, [0.9, 0.99, 0.99, 0.9, 1.0], strict=True)))
def test_an_oracle_is_a_run_with_the_tasks_gamma(name, gamma, tmp_path):
    run = action_gap.oracle(name, env_kwargs=SETTINGS[name], grid=64, out=tmp_path / "run")
    observations = logs(name).observations
    assert run.config["gamma"] == gamma
    np.testing.assert_array_equal(run.policy().act(observations), solved(name, gamma)[1].act(observations))


def test_fit_takes_the_tasks_gamma_unless_given_another(tmp_path):
    memory = logs("icu-sepsis", 30)
    assert action_gap.fit(memory, algo="tabular", out=tmp_path / "usual").config["gamma"] == 1
    assert action_gap.fit(memory, algo="tabular", gamma=0.5, out=tmp_path / "given").config["gamma"] == 0.5
    assert usual_gamma("actiongap/Converse-v0", {"gamma": 0.7}) == 0.7
