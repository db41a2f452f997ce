"""Values that the logs cannot bear out are caught, and values that they can are left alone."""

import keras
import numpy as np
import pytest
from builders import episode, table_spec

from action_gap import (
    ActionGapWarning,
    DivergenceError,
    Fitted,
    Learner,
    Memory,
    Objective,
    ValuePolicy,
    evaluate,
    fit,
    learn,
)
from action_gap.offline import LEARNERS
from action_gap.offline.configs import FitConfig
from action_gap.offline.earnings import Earnings
from action_gap.offline.habits import Habits
from action_gap.runs.workspace import Workspace
from action_gap.training.supporting import overlap_of

BELLMAN = Objective(operator="bellman", gamma=0.95)


class Table(ValuePolicy):
    def __init__(self, memory, values):
        self.spec, self.irresolution, self.table = memory.spec, 1, np.array(values, float)

    def _values(self, features):
        return self.table[features[:, 0].astype(int)]


def lever_logs(rewards, chances, noise=0.0, episodes=40, length=60, states=1, seed=0):
    """Each action has its mean reward, and leads to a random state."""
    rng, rows = np.random.default_rng(seed), episodes * length
    actions, visited = rng.choice(len(rewards), rows, p=chances), rng.integers(states, size=rows + 1)
    return Memory.from_arrays(
        visited[:-1],
        actions,
        np.array(rewards)[actions] + noise * rng.normal(size=rows),
        next_observations=visited[1:],
        episode=np.arange(rows) // length,
        spec=table_spec(max(states, 2), len(rewards)),
    )


def true_values(rewards, states=2):
    return np.tile(np.array(rewards) + 0.95 * max(rewards) / 0.05, (states, 1))


def test_a_cut_episode_is_taken_to_go_on_as_it_did():
    logs = Memory.merge([episode([1, 2, 4], terminated=True), episode([3, 3, 0])])
    rows, returns = Earnings(logs, 0.5).starts
    assert rows.tolist() == [0, 3]
    assert returns == pytest.approx([1 + 2 / 2 + 4 / 4, (3 + 3 / 2) / (1 - 1 / 8)])


@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize("level", [0.0, -3.0, 50.0])
def test_true_values_far_above_every_episode_pass_and_inflated_ones_do_not(noise, level):
    rewards = level + np.eye(10)[3]
    logs = lever_logs(rewards, np.full(10, 0.1), noise, episodes=100)
    earnings, truth = Earnings(logs, 0.95), true_values(rewards)
    assert truth.max() > earnings.of_rows.max()
    assert not earnings.claim(Table(logs, truth)).has_run_away
    assert earnings.claim(Table(logs, truth + 200)).has_run_away


def test_any_learner_whose_values_ran_away_fails(monkeypatch):
    inflated = Learner(lambda _, memory, train: Fitted(Table(memory, [[400, 401]] * 2), BELLMAN))
    monkeypatch.setitem(LEARNERS.registered, "inflated", inflated)
    logs = lever_logs([0.0, 1.0], [0.5, 0.5], noise=8.0)  # one lucky reward, repeated for ever, would be worth more
    with pytest.raises(DivergenceError, match="has run away: a tenth of its values are 401 or more"):
        learn(logs, algo="inflated", gamma=0.95)
    with pytest.warns(ActionGapWarning, match="has run away"):
        learn(logs, algo="inflated", gamma=0.95, guards=False)


def habits_of(logs):
    return Habits(
        Earnings(logs, 0.95), overlap_of(logs, FitConfig(gamma=0.9, min_support=0)).support.probabilities, lookahead=20
    )


@pytest.mark.parametrize(
    ("rewards", "chances", "is_empty"),
    [([1, 0], [0.85, 0.15], True), ([0, 2], [0.85, 0.15], False), ([1, 0], [0.5, 0.5], False)],
    ids=["a good rule", "a bad rule", "no rule"],
)
def test_a_promise_to_beat_the_best_episode_needs_departures_that_paid(rewards, chances, is_empty):
    logs = lever_logs(rewards, chances, noise=0.1, episodes=100)
    assert habits_of(logs).promises_too_much(Table(logs, true_values([0, 2])), 0.0) == is_empty


def test_a_rule_is_worth_more_than_its_best_episode_once_its_slips_are_gone():
    logs = lever_logs([1, -1], [0.7, 0.3], length=200)
    habits = Habits(
        Earnings(logs, 0.99), overlap_of(logs, FitConfig(gamma=0.9, min_support=0)).support.probabilities, lookahead=100
    )
    assert Earnings(logs, 0.99).of_rows.max() < 70 and 90 < habits.ceiling() < 130  # it is worth 100
    assert not habits.promises_too_much(Table(logs, [[100, 98]] * 2), 0.0)


def test_rounding_is_no_runaway_where_nothing_was_earned():
    logs = lever_logs([0, 0], [0.9, 0.1])
    policy = Table(logs, [[1e-4, 2e-4]] * 2)
    assert not Earnings(logs, 0.95).claim(policy).has_run_away
    assert not habits_of(logs).promises_too_much(policy, 0.0)


def test_values_below_zero_are_not_borne_out_but_have_not_run_away():
    logs = lever_logs([-10, -9], [0.5, 0.5])
    claim = Earnings(logs, 0.95).claim(Table(logs, [[-20, -20]] * 2))
    assert not claim.is_borne_out and not claim.has_run_away


def test_those_who_left_do_not_speak_for_those_who_stayed():
    logs = Memory.merge([episode([1] * 8, terminated=True)] * 3 + [episode([1] * 12)])
    assert Earnings(logs, 0.99).starts[1].max() == pytest.approx(100)
    assert Earnings(logs, 1.0).claim(Table(logs, np.full((13, 1), 50))) is None


def test_undiscounted_values_are_held_to_the_episodes_lengths():
    logs = episode([1] * 200, terminated=True)
    assert Earnings(logs, 1.0).claim(Table(logs, np.full((201, 1), 1e6))).has_run_away


def test_only_a_good_rules_ties_are_broken():
    # The actions differ in half of the states. In the others, the fit's errors decide.
    errors = np.random.default_rng(0).normal(0, 0.01, (40, 2))
    values = 19 + errors + np.outer(np.arange(40) < 20, [1, 0])

    def leaning(chances, values):
        logs = lever_logs([1, 0.5], chances, noise=1.0, states=40)
        return habits_of(logs).leaning(Table(logs, values), BELLMAN, None)

    needed = leaning([0.85, 0.15], values)
    # Three standard errors of a mean return, for errors of a little over 1.
    assert not needed.is_guessing and 1 < needed.strength / (3 * np.sqrt(20 / 2400)) < 1.3
    assert leaning([0.5, 0.5], values) is None
    assert leaning([0.15, 0.85], values) is None
    assert leaning([0.85, 0.15], true_values([1, 0.5], 40)) is None


def doubling_logs():
    """Tsitsiklis and Van Roy's trap for a linear value: x = 1 leads to x = 2, which is never left in the logs.

    One swing in the rewards puts the range that they allow far out of the way.
    """
    rng, ones = np.random.default_rng(0), np.ones(200)
    actions = (rng.random(200) < 0.2).astype(int)
    trap = Memory.from_arrays(ones, actions, 0.1 * ones, next_observations=2 * ones, truncated=ones > 0)
    swing = Memory.from_arrays([0.0, 0.0], [0, 1], [2.0, -2.0], next_observations=[0.0, 0.0], truncated=[False, True])
    return Memory.merge([trap, swing])


def line(inputs, outputs):
    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs, None, False, "ones")])


TRAPPED = {"network": line, "embedding": "none", "steps": 600, "lr": 2.0, "polyak": 0.5, "gamma": 0.9, "holdout": 0}


@pytest.mark.ci
def test_a_fit_that_runs_away_is_redone_and_claims_no_true_gaps(monkeypatch, blank_plots):
    options, logs = TRAPPED | {"trace_every": 100, "batch_size": 32}, doubling_logs()
    with pytest.warns(ActionGapWarning, match="has run away"):
        assert learn(logs, **options, guards=False).q_values([[1.0]]).max() > 15
    with pytest.warns(ActionGapWarning, match="Fitted again"):
        policy = learn(logs, **options)
    # The next state is worth the ceiling, which is about 0.1 a step for ever. The rare action pays a penalty.
    usual, rare = policy.q_values([[1.0]])[0]
    assert 0.9 < usual < 1.5 and rare < usual - 0.1
    assert policy.q_values([[1.0]], allowed=[False, True])[0, 1] == pytest.approx(usual, abs=0.05)
    with pytest.warns(ActionGapWarning):
        (scores,) = evaluate(policy, dataset=logs, truth=lambda states: np.tile([1.0, 0.9], (len(states), 1)))
    assert scores["agreement"] > 0.98 and scores.get("gap_error") is None

    save = Workspace.save

    def stop_while_firm(space, state):
        save(space, state)
        if state["progress"]["phase"] == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workspace, "save", stop_while_firm)
        fit(logs, **options, out="run", checkpoint_seconds=0)
    with pytest.warns(ActionGapWarning, match="Fitted again"):
        run = fit(logs, **options, out="run", resume=True)
    assert run.summary["penalised_for"] == "runaway"
    np.testing.assert_array_equal(run.policy().q_values([[1.0], [0.5]]), policy.q_values([[1.0], [0.5]]))


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_the_prior_finds_a_gap_in_few_noisy_rows():
    rng = np.random.default_rng(0)
    states, actions, fresh = rng.normal(size=(300, 8)), rng.integers(2, size=300), rng.normal(size=(500, 8))
    rewards = states[:, 0] + actions * states[:, 1] + rng.normal(size=300)
    logs = Memory.from_arrays(states, actions, rewards, terminated=np.ones(300, bool))
    policy = learn(logs, holdout=0, steps=2000, batch_size=64, hidden=(32, 32))
    # Least squares on the true form would err by sqrt(4 * 9 / 300), which is 0.35.
    assert np.sqrt(np.mean((np.diff(policy.q_values(fresh))[:, 0] - fresh[:, 1]) ** 2)) < 0.55
