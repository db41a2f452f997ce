"""Gaps follow the rewards' units, and ignore a constant added to rewards that never stop."""

from dataclasses import replace

import numpy as np
import pytest

from action_gap import ActionGapWarning, Memory, evaluate, export_policy, fit, learn, predict
from action_gap.metrics.gaps import compare_gaps
from action_gap.offline.fqe import FittedEvaluation, Problem

TINY = {"steps": 400, "hidden": (8,), "batch_size": 32, "lr": 0.03, "gamma": 0.5, "holdout": 0}
FAR = 1e9
STATES = np.array([[0], [1]])


def logs(constant=0.0, unit=1.0, continuous=False):
    """Two states take turns whatever is done, and each reward is the action. So at gamma 0.5, Q is 1 + the action."""
    rows = np.arange(200)
    actions = np.random.default_rng(0).random(200) if continuous else rows // 2 % 2
    rewards = unit * actions + constant
    return Memory.from_arrays(rows % 2, actions, rewards, next_observations=(rows + 1) % 2, episode=rows // 20)


def gaps(policy):
    return np.diff(policy.q_values(STATES))[:, 0]


def test_a_constant_reaches_every_value_and_no_gap(blank_plots):
    import tensorflow as tf

    run = fit(logs(FAR), **TINY, trace_every=400)
    expected = 2 * FAR + np.array([[1.0, 2.0]] * 2)
    np.testing.assert_allclose(run.policy().q_values(STATES), expected, rtol=0, atol=0.02)
    np.testing.assert_allclose(run.policy().model(STATES), expected, rtol=1e-6)
    np.testing.assert_allclose(predict(run, logs(FAR))["gap"], 1, atol=0.02)
    with pytest.warns(ActionGapWarning, match="not held-out"):
        (result,) = evaluate(run, dataset=logs(FAR), truth=lambda states: np.tile(expected[0], (len(states), 1)))
    assert result["l1"] < 0.02 and result["gap_error"] < 0.02
    export_policy(run, "served")
    loaded = tf.saved_model.load("served")
    served = loaded.serve(STATES.astype(np.float32))
    np.testing.assert_allclose(served["q_values"], expected, rtol=0, atol=0.02)
    assert served["action"].numpy().tolist() == [1, 1]


@pytest.mark.ci
@pytest.mark.parametrize(("algo", "gap"), [("al", 2), ("bcq", 1), ("tabular", 1)])
def test_other_learners_keep_their_gaps(algo, gap):
    policy = learn(logs(FAR), algo=algo, **({"gamma": 0.5} if algo == "tabular" else TINY | {"trace_every": 400}))
    np.testing.assert_allclose(gaps(policy), gap, atol=0.05)
    np.testing.assert_allclose(policy.q_values(STATES)[:, 1] - 2 * FAR, 2, atol=0.05)


def test_cqls_default_penalty_follows_the_units_and_not_the_constant():
    rare = logs().select(np.flatnonzero((logs().actions == 0) | (logs().steps < 4)))

    def gaps_for(unit, constant):
        memory = Memory(replace(rare._columns, reward=unit * rare.rewards + constant), rare.spec)
        return gaps(learn(memory, algo="cql", **TINY, trace_every=400)) / unit

    np.testing.assert_allclose(gaps_for(1e-6, 0), gaps_for(1e3, FAR), atol=0.02)


def test_sums_that_are_cut_short_count_the_constant_evenly():
    with pytest.warns(ActionGapWarning, match="average of 1.475 discounted steps"):  # (19 * 1.5 + 1) / 20
        policy = learn(logs(FAR), algo="regression", horizon=2, **TINY, trace_every=400)
    # In state 0 the next action is the same one, which adds half of the gap.
    assert gaps(policy)[0] == pytest.approx(1.5, abs=0.1)


def test_a_constant_per_step_is_taken_out_of_rows_of_any_duration():
    def windows(constant):
        actions = np.tile([0, 0, 1, 1, 1], 8) ^ np.repeat([0, 1] * 4, 5)  # the last window has one step
        memory = Memory.from_arrays(
            np.zeros(40, int),
            actions,
            actions + constant,
            next_observations=np.zeros(40, int),
            episode=np.arange(40) // 5,
        )
        return memory.downsample(2, gamma=0.5)

    near, far = (learn(windows(c), algo="tabular", holdout=0).q_values([[0]]) for c in (0.0, FAR))
    np.testing.assert_allclose(far - 2 * FAR, near, atol=1e-4)


def test_a_streamed_dataset_is_centered_too(blank_plots):
    logs(FAR).save("logs.parquet")
    run = fit("logs.parquet", **TINY | {"batch_size": 2, "steps": 300}, trace_every=300, max_memory=1e-9)
    assert run.summary["streamed"]
    np.testing.assert_allclose(gaps(run.policy()), 1, atol=0.2)


def test_critics():
    policy = learn(logs(FAR, continuous=True), algo="td3bc", **TINY)
    low, high = (policy.action_values(STATES, [action] * 2) for action in (0.25, 0.75))
    np.testing.assert_allclose(high - low, 0.5, atol=0.05)
    np.testing.assert_allclose(low - 2 * FAR, 1, atol=0.4)  # the actor takes an action from 0.5 to 1


def test_fitted_q_evaluation():
    policy = learn(logs(), algo="tabular", gamma=0.5)
    evaluation = FittedEvaluation(Problem(logs(FAR), 0.5, policy), 400, 0, 0)
    evaluation.loop.run(400)
    np.testing.assert_allclose(evaluation.values(STATES, np.array([0, 1]))[:, 0] - 2 * FAR, [1, 2], atol=0.03)


@pytest.mark.ci
def test_a_users_operator_sees_the_rewards_as_they_are_and_is_warned():
    with pytest.warns(ActionGapWarning, match="lost in rounding"):
        policy = learn(logs(FAR), operator=lambda values, _, batch: batch.reward, **TINY, trace_every=400)
    np.testing.assert_allclose(policy.q_values(STATES), FAR, rtol=0.01)


def test_a_temperature_that_outweighs_the_rewards_is_reported():
    with pytest.warns(ActionGapWarning, match="Try `tau=1.5e-05` `l0=-0.0005"):
        learn(logs(unit=1e-3), algo="munchausen", **TINY | {"steps": 1})


def test_a_constant_makes_no_ties():
    true = 1e11 + np.array([[0.0, 1.0]])
    assert compare_gaps(true[:, ::-1], true)["agreement"] == 0
