"""No fit overfits, or leaves the range of possible values, in silence."""

import json

import numpy as np
import pytest
from builders import episode, small_logs

from action_gap import ActionGapWarning, Fitted, Learner, Memory, Objective, ValuePolicy, fit, learn
from action_gap.data.value_range import value_range
from action_gap.offline import LEARNERS
from action_gap.runs.workspace import Workspace

MEMORISING = {"steps": 1200, "hidden": (32, 32), "batch_size": 64, "trace_every": 400, "gamma": 0.99, "holdout": 0.5}


def noisy_logs(episodes=40, length=10):
    """States are noise and lead nowhere. Action 1 earns 1 more than action 0, under noise of 1."""
    rng, rows = np.random.default_rng(0), episodes * length
    states, actions = rng.normal(size=(rows + 1, 6)), rng.integers(2, size=rows)
    rewards, ids = actions + rng.normal(size=rows), np.arange(rows) // length
    return Memory.from_arrays(states[:-1], actions, rewards, next_observations=states[1:], episode=ids)


def fresh_values(policy):
    return policy.q_values(np.random.default_rng(1).normal(size=(500, 6)))


@pytest.mark.parametrize(
    ("rewards", "terminated", "gamma", "expected"),
    [
        ([0, 0, 1], True, 1.0, (0, 1)),
        ([0, 0, 1], True, 0.99, (0, 1)),
        ([-1, -1, 5], True, 1.0, (-np.inf, 5)),
        ([-1, 2], False, 0.9, (-10, 20)),
    ],
)
def test_the_range_that_rewards_allow(rewards, terminated, gamma, expected):
    assert value_range(episode(rewards, terminated=terminated).transitions(gamma)) == pytest.approx(expected)


@pytest.mark.slow
def test_a_fit_that_memorises_noise_goes_back_to_better_weights_even_if_it_was_stopped(monkeypatch, blank_plots):
    with pytest.warns(ActionGapWarning, match="has overfitted"):
        last = learn(noisy_logs(), **MEMORISING, guards=False)
    with pytest.warns(ActionGapWarning, match=r"by step 1,200, its L2 on training rows .* keeps the weights of step"):
        kept = learn(noisy_logs(), **MEMORISING)
    assert kept.record.details["kept_step"] < last.record.details["kept_step"] == 1200
    kept_error, last_error = (np.abs(np.diff(fresh_values(policy)) - 1).mean() for policy in (kept, last))
    assert kept_error < 0.7 * last_error
    # The true value is 100, of which those few updates add up under a tenth.
    assert fresh_values(kept).max(axis=1).mean() > 70
    assert ["level is only a guess" in " ".join(each.record.warnings) for each in (kept, last)] == [True, False]

    save = Workspace.save

    def stop_late(space, state):
        save(space, state)
        if state["progress"]["step"] >= 800:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workspace, "save", stop_late)
        fit(noisy_logs(), **MEMORISING, out="run", checkpoint_seconds=0)
    with pytest.warns(ActionGapWarning, match="overfitted"):
        run = fit(noisy_logs(), **MEMORISING, out="run", resume=True)
    np.testing.assert_array_equal(fresh_values(run.policy()), fresh_values(kept))
    assert json.loads((run.path / "config.json").read_text())["details"]["kept_step"] == run.summary["kept_step"] < 800


@pytest.mark.filterwarnings("error::action_gap.ActionGapWarning")
def test_a_healthy_fit_keeps_its_last_weights_though_its_error_grows_at_first():
    policy = learn(small_logs(), eval_dataset=small_logs(), steps=600, hidden=(16,), batch_size=32, trace_every=200)
    assert policy.record.details["kept_step"] == 600


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["bc", "iql"])
def test_learners_without_discrete_values_are_watched_too(algo):
    logs = noisy_logs()
    if algo == "iql":
        actions = np.random.default_rng(2).uniform(-1, 1, len(logs))
    else:
        actions = (logs.observations[:, 0] + logs.rewards > 0.5).astype(int)
    logs = Memory.from_arrays(logs.observations, actions, logs.rewards, episode=logs.episode_ids)
    with pytest.warns(ActionGapWarning, match="overfitted"):
        policy = learn(logs, algo=algo, steps=800, hidden=(32, 32), batch_size=64, lr=0.01, gamma=0.5, holdout=0.5)
    assert policy.record.details["kept_step"] < 800


class Given(ValuePolicy):
    def __init__(self, memory, values):
        self.spec, self.irresolution, self.given = memory.spec, 1, values

    def _values(self, features):
        return self.given(features)


def warnings_about(monkeypatch, logs, values, **options):
    """Of a user's learner with those values, called through another."""

    def inner(config, memory, train):
        return Fitted(Given(memory, lambda states: values(memory, states)), Objective(operator="x", gamma=config.gamma))

    monkeypatch.setitem(LEARNERS.registered, "inner", Learner(inner))
    monkeypatch.setitem(LEARNERS.registered, "outer", Learner(lambda _, memory, train: train.fit("inner", memory)))
    with pytest.warns(ActionGapWarning):
        return learn(logs, algo="outer", **options).record.warnings


def test_a_users_learner_is_told_once_of_impossible_values(monkeypatch):
    logs = Memory.merge([episode([0, 0, reward], [0, 1, 1], terminated=True) for reward in (0, 1)])
    (warning,) = warnings_about(monkeypatch, logs, lambda _, states: np.full((len(states), 2), 1.1), gamma=1.0)
    assert "values run from 1.1 to 1.1, and the rewards allow 0 to 1" in warning


def test_a_users_learner_is_told_once_that_it_memorised(monkeypatch):
    def nearest_reward(memory, states):
        nearest = np.linalg.norm(states[:, None] - memory.observations, axis=2).argmin(axis=1)
        return np.repeat(memory.rewards[nearest, None], 2, axis=1)

    (warning,) = warnings_about(monkeypatch, noisy_logs(), nearest_reward, gamma=0.0)
    assert "against 0 on the training rows" in warning
