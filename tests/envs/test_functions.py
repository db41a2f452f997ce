"""Environments that a user's function makes."""

import json
import sys
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import TimeLimit, TransformAction, TransformReward

import action_gap as ag
from action_gap.cli.main import run
from action_gap.envs.oracles import oracle_task
from action_gap.envs.tasks import Task
from action_gap.errors import DataError, UsageError

MODULE = """
import pathlib
import gymnasium as gym

pathlib.Path(__file__).with_suffix(".imported").touch()

def make(pay=1.0):
    lake = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=2)
    return gym.wrappers.TransformReward(lake, lambda reward: pay * {factor})
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    sys.modules.pop("my_lakes", None)


def lake(pay=0.0, **settings):
    return TransformReward(gym.make("FrozenLake-v1", **settings), lambda reward: reward + pay)


def test_wrappers_are_not_bypassed_by_the_fast_pendulum():
    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=5)
        return TransformReward(TransformAction(env, lambda torque: 0 * torque, None), lambda reward: 2 * reward)

    wrapped = ag.generate(make, 2)
    still = ag.generate("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 5, "max_torque": 1e-12})
    assert np.abs(wrapped.actions).max() > 1
    np.testing.assert_allclose(wrapped.observations, still.observations, atol=1e-6)
    np.testing.assert_allclose(wrapped.rewards, 2 * still.rewards, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "kwargs", "steps"),
    [
        (lambda: TimeLimit(FrozenLakeEnv(desc=["SF"]), 1200), None, 1200),
        (lambda: TimeLimit(gym.make("FrozenLake-v1", desc=["SF"]), 300), None, 100),
        (partial(lake, desc=["SF"]), {"max_episode_steps": 130}, 130),
        (FrozenLakeEnv, {"desc": ["SF"]}, 1000),
    ],
)
def test_time_limits(make, kwargs, steps):
    assert len(ag.generate(make, 1, env_kwargs=kwargs)) == Task.named(make, kwargs).time_limit == steps


ONE = gym.make("CartPole-v1")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (ONE, "is an environment, but.*lambda"),
        (3, "of type int"),
        (lambda: None, "returned None, which is no environment"),
        (lambda: "CartPole-v1", "no environment"),
        (lambda: gym.make_vec("CartPole-v1", 2), "Return a single one"),
        (lambda: 1 / 0, "division by zero. Repair the function"),
        (lambda size: ONE, "size.*env_kwargs"),
        (lambda: TimeLimit(ONE, 5), "the same environment each time"),
        (gym.Env, "has no `observation_space`"),
        ("no_such_lakes:make", "Put no_such_lakes.py in the current folder"),
        ("json:make", "has no function 'make'"),
        ("lakes.py:make", "must be MODULE:FUNCTION.*Did you mean lakes:make"),
    ],
)
def test_what_makes_no_environment_is_refused_before_any_work(env, message, folder):
    for job in (ag.generate_dataset, partial(ag.train, "dqn"), ag.oracle):
        with pytest.raises((DataError, UsageError), match=message):
            job(env)
    assert not list(folder.iterdir())


def test_lambdas_are_told_apart_by_what_they_make():
    first, same, other = (Task.named(lambda pay=pay: lake(pay)).id for pay in (1, 1, 2))
    assert first == same != other
    unseeded = Task.named(lambda: TransformReward(lake(), lambda _: np.random.default_rng().random()))
    assert unseeded.id == Task.named(unseeded.function).id


def test_only_an_unchanged_environment_has_its_oracle():
    def steeper():
        env = gym.make("MountainCar-v0")
        env.unwrapped.goal_position = 0.4
        return env

    gym.register("WrappedLake-v0", lambda: TransformReward(FrozenLakeEnv(), abs))
    inventory = partial(gym.make, "actiongap/Inventory-v0")
    for changed in (lake, steeper, "WrappedLake-v0", lambda: TransformReward(inventory(), abs)):
        assert oracle_task(Task.named(changed)) is None
        assert Task.named(changed).known is None
    assert oracle_task(Task.named(inventory)) == Task("actiongap/Inventory-v0")
    assert oracle_task(Task.named(lambda: gym.make("Pendulum-v1", g=3.0))) == Task("Pendulum-v1", {"g": 3.0})


@pytest.mark.filterwarnings("ignore:.*The table has no value")
def test_an_oracle_judges_no_wrapped_task(folder):
    solved = ag.oracle(lambda: gym.make("FrozenLake-v1", is_slippery=False), gamma=0.9)
    assert ag.load_policy(solved).q_values([[0]]).max() == pytest.approx(0.9**5)
    wrapped = partial(lake, -1.0, is_slippery=False)
    fitted = ag.fit(ag.generate(wrapped, 20), algo="tabular", gamma=0.9)
    assert ag.evaluate(fitted, env=wrapped, episodes=2, plots=False)[0]["truth"] is None
    with pytest.raises(DataError, match="came from the function"):
        ag.evaluate(fitted, oracle=solved, plots=False)


def test_a_stored_name_is_imported_only_when_given_again(folder, capsys):
    (folder / "my_lakes.py").write_text(MODULE.format(factor=1))
    assert not run(["gen-dataset", "my_lakes:make", "--episodes", "20", "--env-kwargs", '{"pay": 3}'])
    del sys.modules["my_lakes"]
    (marker := folder / "my_lakes.imported").unlink()
    assert not run(["fit", "--algo", "tabular", "--out", "my run"])

    def evaluated(*arguments):
        capsys.readouterr()
        assert not run([*arguments, "--json", "--no-plots", "--episodes", "2"])
        return json.loads(capsys.readouterr().out)[0]

    alone = evaluated("eval", "my run")
    assert alone["return_mean"] is None and not marker.exists()
    assert "`actiongap eval 'my run' --env my_lakes:make`" in " ".join(alone["notes"])
    assert evaluated("eval", "my run", "--env", "my_lakes:make")["return_mean"] == 6  # with the stored argument


def test_a_function_that_cannot_reach_workers_is_refused(folder):
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to workers"):
        ag.generate_dataset(lambda: lock and lake(), workers=2)


@pytest.mark.ci
def test_workers_play_a_closure_over_an_id_that_only_this_process_has(folder):
    gym.register("LocalLake-v0", FrozenLakeEnv, max_episode_steps=9)
    pay = 0.5

    def make():
        return TransformReward(gym.make("LocalLake-v0"), lambda reward: reward + pay)

    (path,) = ag.generate_dataset(make, episodes=40, eval_episodes=0, workers=2)
    assert ag.Memory.load(path).fingerprint() == ag.generate(make, 40).fingerprint()


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.ci)])
def test_a_study_finds_the_module_beside_it_and_notices_an_edit(folder, workers):
    (home := folder / "study").mkdir()
    (folder / "my_lakes.py").write_text(MODULE.format(factor=100))
    (home / "s.toml").write_text(
        '[datasets.lake]\nenv = "my_lakes:make"\nenv_kwargs = {pay = 3}\nepisodes = 20\n[eval]\nepisodes = 2\n'
        '[[grid]]\ndataset = "lake"\nalgo = "tabular"\nseed = [0, 1]\n'
    )
    for factor in (1, 2)[: 3 - workers]:
        (home / "my_lakes.py").write_text(MODULE.format(factor=factor))
        sys.modules.pop("my_lakes", None)
        assert ag.sweep(home / "s.toml", workers=workers)["return_mean"].tolist() == [6 * factor] * 2


@pytest.mark.slow
def test_resuming_notices_that_a_function_makes_another_environment(folder):
    (folder / "my_lakes.py").write_text(MODULE.format(factor=1))
    train = partial(ag.train, "dqn", "my_lakes:make", steps=40, hidden=(4,), eval_episodes=1, out="run")
    assert train().summary["eval_return"] == train(resume=True).summary["eval_return"] == 2
    (folder / "my_lakes.py").write_text(MODULE.format(factor=2))
    del sys.modules["my_lakes"]
    with pytest.raises(DataError, match="the environment differs"):
        train(resume=True)
