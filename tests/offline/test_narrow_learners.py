import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from builders import small_logs, small_mdp, table_spec
from scipy import stats

import action_gap
from action_gap import DataError, Memory, fit, tabular
from action_gap.nn.descent import expectile_loss
from action_gap.offline.iql import advantage_weights

pytestmark = pytest.mark.usefixtures("blank_plots")

QUICK = {"steps": 1500, "hidden": (16,), "holdout": 0}


def bandit(actions, rewards):
    spec = table_spec(1, 2) if np.asarray(actions).dtype.kind == "i" else None
    rows = len(rewards)
    return Memory.from_arrays(np.zeros(rows), actions, rewards, terminated=np.ones(rows, bool), spec=spec)


# The better action, by 0.1, is logged a fifth of the time.
RARELY_BEST = bandit([0, 0, 0, 0, 1], [0, 0, 0, 0, 0.1])


@pytest.mark.ci
@pytest.mark.parametrize(("alpha", "difference"), [(1.0, -0.71), (0.0, 0.1)])
def test_cql_copies_the_behaviour_on_a_small_gap(alpha, difference):
    values = fit(RARELY_BEST, algo="cql", alpha=alpha, guards=False, **QUICK | {"lr": 0.02}).policy().q_values([0])
    assert np.diff(values).item() == pytest.approx(difference, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "action"), [({"algo": "bc"}, 0), ({"algo": "bcq"}, 0)])
def test_cloning_and_a_high_threshold_follow_the_logs(options, action):
    assert fit(RARELY_BEST, **options, **QUICK).policy().act([0]) == [action]


@pytest.mark.slow
def test_bcq_allows_an_action_above_its_threshold():
    assert fit(RARELY_BEST, algo="bcq", threshold=0.2, **QUICK).policy().act([0]) == [1]


def test_bcq_with_no_threshold_is_q_learning():
    values = fit(small_logs(), algo="bcq", threshold=0, gamma=0.8, **QUICK).policy().q_values(range(4))
    np.testing.assert_allclose(values, tabular.solve(small_mdp(0.8)), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"algo": "bc"}, {"algo": "iql", "beta": 0}, {"algo": "td3bc", "alpha": 0}], ids=str
)
def test_continuous_learners_can_clone_alone_while_their_critics_learn_in_reward_units(options):
    logs = bandit([10.0, 20, 60], [0.0, 0, 9000])
    run = fit(logs, **options, **QUICK)
    assert run.policy().act([[0]]).item() == pytest.approx(30, abs=1)
    if options["algo"] != "bc":
        with pytest.warns(action_gap.ActionGapWarning, match="rough estimates"):
            table = action_gap.predict(run, logs)
        np.testing.assert_allclose(table[["q_logged", "shortfall"]], [[0, 9000], [0, 9000], [9000, 0]], atol=600)
        assert table.best_action_0.between(55, 60).all()


@pytest.mark.tensorflow
@pytest.mark.parametrize("expectile", [0.5, 0.7])
def test_the_expectile_loss_is_least_at_the_expectile(expectile):
    targets = np.float32([0, 1, 2, 10])
    value = tf.Variable(stats.expectile(targets, expectile), dtype=tf.float32)
    with tf.GradientTape() as tape:
        loss = expectile_loss(targets - value, expectile)
    assert float(tape.gradient(loss, value)) == pytest.approx(0, abs=1e-5)


def test_advantage_weights_ignore_units_and_are_capped():
    np.testing.assert_allclose(advantage_weights(np.float32([-500, 500]), 3, 100), np.exp([-3, 3]), rtol=1e-5)
    assert float(advantage_weights(np.float32([0, 0, 0, 1]), 3, 100)[-1]) == pytest.approx(100)


def test_a_learner_for_the_other_kind_of_action_is_refused():
    with pytest.raises(DataError, match="needs continuous actions"):
        fit(RARELY_BEST, algo="rebrac")
    with pytest.raises(DataError, match="`bins"):
        fit(bandit([0.5, 1.5], [0.0, 1]), algo="bcq")


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "actions"), [("fqi", ["off", "on"]), ("bcq", [3, 7]), ("iql", [10.5, 90.0])])
def test_a_saved_model_acts_as_the_run_does(cli, algo, actions):
    states = np.float32([[1000, -3], [1002, 5]])
    logs = Memory.from_arrays(states, actions, [1.0, 2], terminated=[True] * 2)
    run = fit(logs, algo=algo, **QUICK | {"steps": 50})
    assert cli("export-policy", run, "model").status == 0
    served, policy = tf.saved_model.load("model").signatures["serving_default"](tf.constant(states)), run.policy()
    if algo == "iql":
        np.testing.assert_allclose(served["action"], policy.act(states), rtol=1e-5)
    else:
        np.testing.assert_allclose(served["q_values"], policy.q_values(states), atol=1e-5)
        assert served["action"].numpy().astype(type(actions[0])).tolist() == policy.act(states).tolist()
    assert json.loads(Path("model/assets.extra/policy.json").read_text())["features"] == ["0", "1"]


def test_a_table_is_no_saved_model():
    with pytest.raises(DataError, match=r"tabular policy .* not a network.*load_policy"):
        action_gap.export_policy(fit(RARELY_BEST, algo="tabular", holdout=0), "model")
