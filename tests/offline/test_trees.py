"""`trees`, and the shrinkage of `tabular`, on problems that can be solved by hand."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import action_gap
from action_gap import DataError, DiscreteActions, Feature, Memory, Spec, tabular

pytestmark = pytest.mark.filterwarnings("error::action_gap.ActionGapWarning", "error::RuntimeWarning")
FEW = {"rounds": 2, "trees": 20}
LEARNERS = {"trees": FEW, "tabular": {}}


def learn(memory, algo="trees", **options):
    return action_gap.learn(memory, algo=algo, holdout=0, min_support=0, **options)


def machine(noise=0.0, rows=1500, scale=1.0, offset=0.0, ending=0.0, slow=1):
    """Wear goes from -2 to 3. Action 0 earns less as it wears, and action 1 pays to renew, over `slow` steps."""
    rng = np.random.default_rng(0)
    wear, action = np.divmod(np.arange(rows) % 12, 2)
    reached = np.where(action, 0, np.minimum(wear + 1, 5))
    rewards = np.where(action, -1.0, 1 - 0.3 * wear)
    ends = np.arange(rows) // 12 % 25 < 25 * ending
    moves = np.eye(6)[reached[:12]].reshape(6, 2, 6) * (1 - ending)
    true = tabular.solve(tabular.MDP(moves, rewards[:12].reshape(6, 2), 0.99, [1, slow]))
    memory = Memory.from_arrays(
        wear - 2,
        action,
        scale * (rewards + noise * rng.standard_normal(rows)) + offset,
        next_observations=reached - 2,
        episode=np.arange(rows),
        terminated=ends,
        spec=Spec((Feature("wear", 6, -2),), DiscreteActions((0, 1))),
    )
    return Memory(replace(memory._columns, duration=np.where(action, slow, 1)), memory.spec, memory.metadata), true


def gaps(policy):
    return np.diff(policy.q_values(np.arange(-2, 4)))[:, 0]


@pytest.mark.parametrize("settings", [{}, {"slow": 4}, {"ending": 0.04, "rows": 15_000}])
def test_trees_reach_a_long_horizon_with_categories_durations_and_terminations(settings):
    memory, true = machine(**settings)
    policy = learn(memory, rounds=3)
    np.testing.assert_allclose(policy.q_values(np.arange(-2, 4)), true, rtol=0.05)
    np.testing.assert_allclose(gaps(policy), np.diff(true)[:, 0], atol=0.05)


def test_trees_pass_the_check_of_learners():
    action_gap.check_learner("trees", **FEW)


def test_a_table_of_deterministic_cells_is_exact():
    memory, true = machine(rows=36, slow=4)
    np.testing.assert_allclose(learn(memory, "tabular").q_values(np.arange(-2, 4)), true, rtol=1e-9)


@pytest.mark.parametrize("algo", LEARNERS)
def test_gaps_depend_on_neither_the_rewards_units_nor_a_constant(algo):
    plain, tiny, raised = (
        gaps(learn(machine(noise=0.5, **change)[0], algo, **LEARNERS[algo]))
        for change in ({}, {"scale": 1e-9}, {"offset": 1e9})
    )
    np.testing.assert_allclose(tiny * 1e9, plain, atol=1e-3)
    np.testing.assert_allclose(raised, plain, atol=1e-3)


def test_trees_take_the_maximum_over_what_the_next_state_allows():
    # The prize of 10 in state 1 is out of reach after action 0, and within reach after action 1.
    state, action = np.tile([0, 0, 1, 1], 100), np.tile([0, 1, 0, 1], 100)
    memory = Memory.from_arrays(
        state,
        action,
        10.0 * state * action,
        next_observations=np.ones(400),
        episode=np.arange(400),
        terminated=state == 1,
        allowed=np.ones((400, 2), bool),
        next_allowed=np.c_[np.ones(400), action],
    )
    np.testing.assert_allclose(learn(memory, gamma=0.5, rounds=1).q_values([0, 1]), [[0, 5], [0, 10]], atol=0.05)


def bandit(features, actions, rewards, spec=None):
    return Memory.from_arrays(features, actions, rewards, terminated=np.ones(len(rewards), bool), spec=spec)


def test_trees_find_a_small_gap_under_a_large_shared_part_and_do_not_memorise_noise():
    rng = np.random.default_rng(0)
    features, actions = rng.normal(size=(4000, 4)), rng.integers(2, size=4000)
    shared, better = 5 * (features[:, 0] > 0), np.sign(features[:, 1:].sum(axis=1))
    policy = learn(bandit(features, actions, shared + 0.5 * actions * better + rng.normal(size=4000)), rounds=1)
    assert np.mean(policy.act(features) == (better > 0)) > 0.85
    fitted = policy.q_values(features)[np.arange(4000), actions]
    assert np.std(fitted - shared - 0.5 * actions * better) < 0.45


def test_values_stay_in_the_range_of_the_rewards_and_an_unlogged_action_has_none():
    features = np.random.default_rng(0).normal(size=(1000, 2))
    spec = Spec((Feature("x"), Feature("y")), DiscreteActions((0, 1, 2)))
    memory = bandit(features, np.arange(1000) % 2 * 2, 1.0 * (features**2).sum(axis=1).round().clip(0, 1), spec)
    values = learn(memory, gamma=1, **FEW).q_values(3 * features)
    assert np.isneginf(values[:, 1]).all()
    assert (values[:, [0, 2]].min(), values.max()) == (0, 1)


def test_a_table_distrusts_lucky_thin_cells_and_keeps_clear_differences():
    # In each of 60 states, action 0 is best by 0.5 and is taken 40 times. Eight others are tried once.
    rng = np.random.default_rng(0)
    states, actions = np.arange(60).repeat(48), np.tile(np.r_[[0] * 40, 1:9], 60)
    rewards = 0.5 * (actions == 0) + rng.normal(size=len(states))
    memory = bandit(np.r_[states, [60] * 200], np.r_[actions, [0, 1] * 100], np.r_[rewards, [0, 2] * 100])
    shrunken, plain = learn(memory, "tabular"), learn(memory, "tabular", guards=False)
    np.testing.assert_array_equal(plain.q_values(range(61)), tabular.max_q_iteration(memory).q_values(range(61)))
    true = np.r_[0.5, np.zeros(8)]
    errors = [np.mean((policy.q_values(range(60)) - true) ** 2) for policy in (shrunken, plain)]
    assert errors[0] < errors[1] / 2
    np.testing.assert_allclose(shrunken.q_values([60])[0, :2], [0, 2], atol=5e-3)


def test_a_state_that_was_never_left_is_no_escape_from_costs():
    memory = Memory.from_arrays([0, 0], [0, 1], [-1.0, -2.0], next_observations=[0, 1], episode=[0, 1])
    with pytest.warns(action_gap.ActionGapWarning, match="taken as the average"):
        assert learn(memory, "tabular").act([0]) == 0


def test_trees_warn_when_their_values_have_not_settled(monkeypatch):
    monkeypatch.setattr("action_gap.offline.trees.backups._MOST_BACKUPS", 1)
    with pytest.warns(action_gap.ActionGapWarning, match="have not settled"):
        learn(machine()[0], rounds=1)


def test_trees_refuse_what_they_cannot_fit_and_bear_constant_data():
    with pytest.raises(DataError, match="only 12 have"):
        learn(machine(rows=12)[0])
    with pytest.raises(DataError, match="unbounded"):
        learn(machine()[0], gamma=1)
    np.testing.assert_allclose(learn(bandit(np.zeros(20), np.zeros(20, int), np.ones(20)), **FEW).q_values([5]), 1)


@pytest.mark.slow
def test_stored_trees_repeat_by_seed_never_load_tensorflow_and_report_damage(tmp_path):
    memory = action_gap.generate("converse", 10, env_kwargs={"features": 3})
    memory.save(tmp_path / "logs.parquet")
    code = (
        f"import sys, action_gap; run = action_gap.fit('logs.parquet', algo='trees', out='run', holdout=0, **{FEW}); "
        "action_gap.predict(run, 'logs.parquet'); assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    stored = action_gap.load_policy(tmp_path / "run").q_values(memory.observations)
    np.testing.assert_array_equal(stored, learn(memory, **FEW).q_values(memory.observations))
    assert (stored != learn(memory, seed=1, **FEW).q_values(memory.observations)).any()
    whole = (tmp_path / "run" / "trees.npz").read_bytes()
    for damaged in (whole[:-200], whole[:1500] + bytes(20) + whole[1520:]):
        (tmp_path / "run" / "trees.npz").write_bytes(damaged)
        with pytest.raises(DataError, match="damaged model"):
            action_gap.load_policy(tmp_path / "run")
