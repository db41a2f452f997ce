import importlib.util
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest

import action_gap
from action_gap import DataError, DivergenceError, Memory, Run, UsageError, train
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task

BRIEF = {"steps": 200, "hidden": (8,), "batch_size": 16, "eval_episodes": 0, "eval_every": 100}


class Counter(gym.Env):
    """It observes and earns its age, and is cut short after 7 steps. After 150 in all, the `fault` strikes."""

    observation_space = gym.spaces.Box(0, 7, (1,))

    def __init__(self, fault=None, limit=None):
        self.action_space = gym.spaces.Discrete(2) if limit is None else gym.spaces.Box(-1, float(limit), (1,))
        self.fault, self.lived = fault, 0

    def reset(self, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age, self.lived = self.age + 1, self.lived + 1
        fault = self.fault if self.lived > 150 else None
        if fault in ("raises", "interrupts"):
            raise OSError("the motor stalled") if fault == "raises" else KeyboardInterrupt
        return np.float32([self.age]), np.nan if fault == "nan" else self.age, False, self.age == 7, {}


gym.register("Counter-v0", Counter)


def test_a_held_decision_is_one_transition_and_no_reset_is_one():
    stream = Stream(Task.named("Counter-v0"), 2, 3, 0.9, 0)
    steps = stream.play(4, lambda features, ages: (np.zeros(2, int), np.zeros(2))).steps
    np.testing.assert_allclose(steps.reward[:, 1], [5.23, 13.36, 7, 5.23])
    np.testing.assert_allclose(steps.discount[:, 1], [0.729, 0.729, 0.9, 0.729])
    assert steps.observation[:, 1, 0].tolist() == [0, 3, 6, 0]
    assert steps.next_observation[:, 1, 0].tolist() == [3, 6, 7, 3]
    assert steps.last[:, 1].tolist() == [False, False, True, False]
    assert (stream.steps, stream.returns) == (20, [28, 28])


@pytest.mark.ci
def test_a_run_is_recorded_evaluated_and_rolled_out(cli):
    flags = ["--steps", 600, "--envs", 2, "--rollout", 50, "--irresolution", 2, "--hidden", 8, "--eval-every", 200]
    more = ["--eval-episodes", 2, "--record", "lived.parquet", "--tensorboard", "--json"]
    summary = cli("train", "ppo", "Pendulum-v1", *flags, *more).json
    run, lived = Run(summary["run"]), Memory.load("lived.parquet")
    assert (summary["steps"], summary["device"], len(lived)) == (600, "/CPU:0", 600)
    assert run.metrics.dropna(subset="eval_return").step.tolist() == [0, 200, 400, 600]
    assert {"kl", "baseline_error_before", "baseline_error_after"} <= set(run.metrics)
    assert (run.path / "plots/learning.png").is_file()
    assert any((run.path / "tensorboard").iterdir())
    assert 2 in lived.exact_irresolutions()
    assert action_gap.check_dataset(lived).ok
    cosine, sine, speed = lived.observations.T
    costs = np.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * lived.actions[:, 0] ** 2
    np.testing.assert_allclose(lived.rewards, -costs, atol=1e-4)

    assert cli("eval", "--episodes", 2, "--json").json[0]["return_mean"] == pytest.approx(summary["eval_return"])
    checkpoint = run.path / "checkpoints/step-200"
    assert cli("gen-dataset", "Pendulum-v1", "--behaviour", checkpoint, "--episodes", 2, "--epsilon", 0).status == 0
    rolled = Memory.load("datasets/Pendulum-v1_train.parquet").downsample(2)
    np.testing.assert_allclose(rolled.actions, action_gap.load_policy(checkpoint).act(rolled.observations), atol=1e-5)


@pytest.mark.slow
def test_evaluation_leaves_training_unchanged(blank_plots):
    quiet, watched = (
        train("dqn", "Blackjack-v1", **BRIEF | options).policy()
        for options in ({"eval_every": 1000}, {"eval_episodes": 3})
    )
    np.testing.assert_array_equal(quiet.q_values([(14, 5, 0)]), watched.q_values([(14, 5, 0)]))


@pytest.mark.slow
def test_the_users_own_networks_and_optimizers_are_trained_and_saved(blank_plots):
    def network(inputs, outputs):
        layers = [keras.layers.Dense(5), keras.layers.LayerNormalization(name="mine"), keras.layers.Dense(outputs)]
        return keras.Sequential([keras.Input((inputs,)), *layers])

    actor, optimizer = network(3, 1), keras.optimizers.RMSprop(0.01)
    run = train("td3", "pendulum", actor_network=actor, critic_network=network, actor_optimizer=optimizer, **BRIEF)
    assert int(optimizer.iterations) == (200 - 56) // 2
    np.testing.assert_array_equal(run.policy().model.network.get_weights()[0], actor.get_weights()[0])
    with pytest.raises(UsageError, match="two would start equal"):
        train("td3", "pendulum", critic_network=network(4, 1), **BRIEF)


@pytest.mark.slow
def test_svg_takes_a_given_reward_and_needs_no_value(blank_plots):
    def reward(states, actions, reached):
        return -((actions[:, 0] - 0.5) ** 2)

    options = BRIEF | {"steps": 600, "horizon": float("inf"), "reward": reward, "lr": 0.02, "model_hidden": (8,)}
    run = train("svg", "Counter-v0", env_kwargs={"limit": 1, "max_episode_steps": 7}, **options)
    assert "critic_loss" not in run.metrics
    np.testing.assert_allclose(run.policy().act([[1], [5]]), 0.5, atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("raises", "the motor stalled"), ("nan", "not finite"), ("interrupts", "Interrupted")]
)
def test_a_failing_environment_leaves_the_last_good_checkpoint(cli, blank_plots, fault, message):
    flags = ["--env-kwargs", f'{{"fault": "{fault}"}}', "--eval-every", 100, "--eval-episodes", 0, "--warmup", 16]
    outcome = cli("train", "dqn", "Counter-v0", *flags, "--hidden", 4, "--out", "run", "--record", "lived.parquet")
    assert outcome.status == 1
    assert message in outcome.err
    assert "checkpoint, from step 112" in outcome.err
    assert np.isfinite(action_gap.load_policy("run").q_values([[1]])).all()
    assert len(Memory.load("run/recorded.parquet")) == 150


def test_divergence_stops_training_and_spares_an_older_run(blank_plots):
    action_gap.oracle("FrozenLake-v1", out="run")
    with pytest.raises(DivergenceError, match="last good checkpoint"):
        train("dqn", "Counter-v0", lr=1e30, out="run", force=True, **BRIEF)
    assert Run("run").config["algo"] == "oracle"


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("sac", "cartpole", {}, "does not take discrete actions.*ppo, trpo, dqn"),
        ("dqn", "Pendulum-v1", {}, "does not take continuous actions"),
        ("td3", "Counter-v0", {"env_kwargs": {"limit": "inf"}}, "finite limits"),
        ("ppo", "Counter-v0", {"env_kwargs": {"limit": "inf"}}, "finite limits"),
        ("td3", "pendulum", {"clip": 0.1}, "clip"),
    ],
)
def test_what_an_agent_cannot_do_is_refused(agent, env, options, message):
    with pytest.raises((DataError, UsageError), match=message):
        train(agent, env, **BRIEF, **options)
    assert not list(Path().glob("runs/*"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(DataError, match="tensorboard extra"):
        train("dqn", "cartpole", tensorboard=True)
