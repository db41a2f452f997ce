from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import noisy_walks, one_step_logs, small_values

import action_gap
from action_gap import ActionGapWarning, DataError, UsageError

STATES, GAMMA = np.arange(4), 0.7
TREES = {"algo": "trees", "members": 4, "rounds": 1}
pytestmark = pytest.mark.usefixtures("blank_plots")


def table_members(logs, **options):
    return action_gap.learn(logs, **{"algo": "tabular", "members": 8, "gamma": GAMMA, "holdout": 0} | options)


@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_intervals_hold_the_true_gap_over_fresh_logs_and_decided_states_are_right():
    truth, held, decided, wrong = small_values(GAMMA), [], [], []
    for seed in range(40):
        found = table_members(noisy_walks(60, seed), seed=seed).gap_intervals(STATES)
        true = truth[STATES, found.best] - truth[STATES, found.runner_up]
        held += list((found.low <= true) & (true <= found.high))
        decided += list(found.verdict == "decided")
        wrong += list(true[found.verdict == "decided"] < 0)
        assert (found.high - found.low < 1.5).all()
    assert np.mean(held) >= 0.92
    assert np.mean(decided) > 0.3
    assert np.mean(wrong) <= 0.05


def test_nothing_is_decided_where_no_action_matters():
    for seed in range(8):
        with pytest.warns(ActionGapWarning, match="could not be told from noise"):
            policy = table_members(noisy_walks(60, seed, effect=0))
        assert set(policy.gap_intervals(STATES).verdict) == {"undecided"}


@pytest.fixture(scope="module")
def half_explored():
    """Above a y of 1, the logs only ever take the first action."""
    return action_gap.learn(
        one_step_logs(4000, chances=lambda states: 0.5 * (states[:, 1] < 1)), **TREES | {"members": 8}
    )


def test_verdicts_support_and_level(half_explored):
    states = [[1, 0], [-1, 0], [1, 1.8], [40, 0]]
    found, surer = (half_explored.gap_intervals(states, level=level) for level in (0.95, 0.999))
    assert list(found.verdict) == ["decided", "decided", "unsupported", "unsupported"]
    assert list(found.best[:2]) == [1, 0]
    assert found.support[:3] == pytest.approx([0.5, 0.5, 0], abs=0.12)
    assert (surer.low[:2] < found.low[:2]).all() and (found.low[:2] < 2).all() and (found.high[:2] > 2).all()
    assert np.isinf([found.low[2:], found.high[2:]]).all()
    assert np.array_equal(found.values, half_explored.q_values(states))
    assert list(half_explored.gap_intervals(states[:1], [1, 0]).verdict) == ["unsupported"]


def test_the_cautious_policy_departs_only_where_decided(half_explored):
    cautious, states = half_explored.cautious(), [[1, 0], [-1, 0], [40, 0], [40, 0]]
    assert list(cautious.act(states, usual=[0, 1, 0, 1])) == [1, 0, 0, 1]
    assert cautious.act(np.tile([40, 0], (400, 1))).mean() == pytest.approx(0.5, abs=0.2)
    assert not cautious.act(np.tile([1, 1.8], (50, 1))).any()
    with pytest.raises(DataError, match="usual needs an action's index"):
        cautious.act(states, usual=[0, 1, 2, 1])


def test_an_action_that_is_a_fixed_function_of_the_state_supports_nothing():
    logs = one_step_logs(300, chances=lambda states: states.sum(axis=1) > 0)
    with pytest.warns(ActionGapWarning) as caught:
        policy = action_gap.learn(logs, **TREES)
    assert any("fixed function of the state" in str(each.message) for each in caught)
    assert set(policy.gap_intervals(logs.observations).verdict) == {"unsupported"}


def test_a_stored_run_gives_the_same_verdicts_through_predict(cli):
    logs = noisy_walks(200)
    logs.save("logs.parquet")
    fit = "fit", "logs.parquet", "--algo", "tabular", "--gamma", GAMMA, "--holdout", 0
    assert "decided" in cli(*fit, "--members", 8, "--out", "run").out
    assert cli("predict", "run", "logs.parquet", "out.csv", "--level", 0.9, "--json").json["level"] == 0.9
    table, expected = pd.read_csv("out.csv"), table_members(logs).gap_intervals(logs.observations, level=0.9)
    assert list(table.verdict) == list(expected.verdict)
    ends = np.column_stack([expected.low, expected.high, expected.support])
    assert table[["gap_low", "gap_high", "support"]].to_numpy() == pytest.approx(ends)
    assert ((table.gap_low <= table.gap) & (table.gap <= table.gap_high)).all()
    assert "made of members" in cli("export-policy", "run", "model").err
    assert cli("eval", "run", "--dataset", "logs.parquet", "--cautious", "--json").json[0]["algo"] == "cautious tabular"
    cli(*fit, "--out", "plain")
    assert "--level needs members" in cli("predict", "plain", "logs.parquet", "other.csv", "--level", 0.9).err
    Path("run/members/3/values.npz").unlink()
    assert "missing or damaged" in cli("predict", "run", "logs.parquet", "other.csv").err


@pytest.mark.ci
def test_workers_give_the_members_that_one_process_does():
    logs = noisy_walks(100)
    runs = [action_gap.fit(logs, algo="tabular", members=4, gamma=GAMMA, workers=count) for count in (1, 2)]
    first, second = (run.policy().gap_intervals(STATES) for run in runs)
    assert np.array_equal(first.low, second.low)


@pytest.mark.ci
@pytest.mark.filterwarnings("ignore::action_gap.ActionGapWarning")
def test_neural_members_are_stored_and_averaged():
    run = action_gap.fit(noisy_walks(40), algo="fqi", members=2, steps=30, hidden=[4], gamma=GAMMA, workers=1)
    policy = run.policy()
    first, second = (member.q_values(STATES) for member in policy.members)
    assert not np.allclose(first, second, atol=1e-3)
    assert policy.q_values(STATES) == pytest.approx((first + second) / 2, abs=1e-6)
    assert run.summary["steps"] == 60


def test_what_members_cannot_do_is_refused_before_any_fit():
    with pytest.raises(DataError, match="too few episodes"):
        table_members(noisy_walks(9))
    with pytest.raises(DataError, match="`bins"):
        action_gap.learn(action_gap.generate("lqr", 12), algo="model", members=4)
    with pytest.raises(UsageError, match="share one irresolution"):
        action_gap.learn(noisy_walks(20), algo="pfqi", irresolution="auto", members=4)
    with pytest.raises(UsageError, match="needs `members"):
        action_gap.fit(noisy_walks(20), workers=2)
