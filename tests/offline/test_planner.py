import numpy as np
import pytest
from builders import risky_walk, risky_walk_values
from scipy.spatial import KDTree

from action_gap import ActionGapWarning, DataError, Memory, fit, generate, learn, load_policy
from action_gap.metrics import compare_gaps
from action_gap.offline.planner.mesh import interpolation, thin

pytestmark = pytest.mark.usefixtures("blank_plots")

GAMMA, STRIDE = 0.9, 0.1
QUICK = {"algo": "planner", "gamma": GAMMA, "steps": 4000, "hidden": (32, 32), "support": 4000, "holdout": 0}


def corridor():
    """A walk on [0, 1] with a wall at 0, which ends at 1 and costs 1 a step. Its features are in awkward units."""
    rng = np.random.default_rng(0)
    position, action = rng.random(3000), rng.integers(2, size=3000)
    reached = np.maximum(position + STRIDE * (2 * action - 1), 0)
    return Memory.from_arrays(
        observe(position),
        action,
        -np.ones(3000),
        next_observations=observe(reached),
        terminated=reached >= 1,
        truncated=reached < 1,
    )


def observe(position):
    return np.stack([np.full_like(position, 7.0), 1000 - 50 * position], axis=1)


def exact_values(position, hold):
    def steps_left(start):
        return np.ceil((1 - start) / STRIDE)

    steps = np.stack([hold + steps_left(np.maximum(position - hold * STRIDE, 0) + 1e-9), steps_left(position)], axis=1)
    return -(1 - GAMMA**steps) / (1 - GAMMA)


POSITIONS = np.arange(0.25, 1, STRIDE)  # between the steps of the value function


def test_values_with_termination_and_held_actions_after_saving_and_loading():
    run = fit(corridor(), irresolution=2, **QUICK)
    np.testing.assert_allclose(load_policy(run).q_values(observe(POSITIONS)), exact_values(POSITIONS, 2), atol=0.1)
    assert run.irresolution == 2
    assert not run.summary["warnings"]


@pytest.mark.slow
def test_the_distilled_network_keeps_the_gap():
    policy = fit(corridor(), distill=True, **QUICK).policy()
    assert type(policy.model).__name__ == "CategoricalValuePolicy"
    found = compare_gaps(policy.q_values(observe(POSITIONS)), exact_values(POSITIONS, 1))
    assert found["agreement"] == 1
    assert found["gap_error"] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("hold", [1, 3])
def test_a_gap_that_comes_only_from_an_actions_noise(hold):
    run, position = fit(risky_walk(), irresolution=hold, **QUICK | {"support": 1000}), np.linspace(-1, 1, 9)
    values, exact = load_policy(run).q_values(position[:, None]), risky_walk_values(position, GAMMA, hold)
    assert np.mean(np.diff(values) / np.diff(exact)) == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(values, exact, rtol=0.15)
    assert run.summary["noisy"]
    assert not run.summary["warnings"]


@pytest.mark.ci
def test_an_action_that_is_forbidden_later_is_not_counted_on():
    position, action = np.tile([0.0, 0, 1, 1], 200), np.tile([0, 1, 0, 0], 200)
    reached = np.maximum(position, action)  # action 1 pays once, and leads to where it is forbidden
    logs = Memory.from_arrays(
        position[:, None],
        action,
        action * 1.0,
        next_observations=reached[:, None],
        truncated=position >= 0,
        allowed=np.column_stack([position >= 0, position == 0]),
        next_allowed=np.column_stack([reached >= 0, reached == 0]),
    )
    values = learn(logs, **QUICK | {"steps": 1000, "support": 10}).q_values([[0.0]])
    np.testing.assert_allclose(values, [[GAMMA, 1]], atol=0.03)


@pytest.mark.slow
def test_a_hidden_push_earns_a_warning_that_stays_with_the_run(cli):
    rng = np.random.default_rng(0)
    action, push = rng.integers(2, size=(100, 30)), 0.3 * rng.normal(size=(100, 1))
    path = np.cumsum(np.column_stack([20 * rng.random(100), action - 0.5 + push]), axis=1)
    logs = Memory.from_arrays(
        path[:, :-1].reshape(-1, 1),
        action.ravel(),
        path[:, :-1].ravel(),
        next_observations=path[:, 1:].reshape(-1, 1),
        episode=np.arange(3000) // 30,
    )
    with pytest.warns(ActionGapWarning, match="Do not trust.*errors persist"):
        run = fit(logs, **QUICK | {"steps": 300, "support": 500})
    assert "Do not trust" in cli("eval", run).err


def still(position, action, reward):
    """Rows that leave the state where it was."""
    states = position[:, None]
    return Memory.from_arrays(states, action, reward, next_observations=states, truncated=np.ones(len(states), bool))


@pytest.mark.ci
def test_a_rare_loss_that_a_median_would_omit_is_counted():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=8000)
    reward = np.where(action == 0, -100.0 * (rng.random(8000) < 0.005), -0.1)
    policy = learn(still(rng.random(8000), action, reward), **QUICK | {"steps": 1500, "support": 500})
    gaps = np.diff(policy.q_values(np.linspace(0, 1, 50)[:, None]))
    assert gaps.mean() == pytest.approx(-0.1 - reward[action == 0].mean(), rel=0.3)


@pytest.mark.slow
def test_logs_of_a_deterministic_controller_earn_a_warning():
    position = np.random.default_rng(0).random(4000)
    with pytest.warns(ActionGapWarning, match="Do not trust.*untried near 0.9"):
        learn(still(position, (position > 0.5).astype(int), position), min_support=0, **QUICK | {"steps": 10})


@pytest.mark.slow
def test_categories_and_gaps_too_small_to_resolve_earn_warnings():
    logs = generate("FrozenLake-v1", episodes=1)
    assert not logs.rewards.any()
    with pytest.warns(ActionGapWarning) as caught:
        fit(logs, **QUICK | {"steps": 10})
    said = " ".join(str(warning.message) for warning in caught)
    assert "between categories" in said
    assert "100% of the planner's gaps are below" in said


def test_decisions_of_unequal_length_are_refused():
    frame = Memory.from_arrays(np.arange(6.0)[:, None], np.arange(6) % 2, np.ones(6), episode=[0] * 6).to_pandas()
    frame.attrs.clear()
    with pytest.raises(DataError, match="3 rows inside episodes"):
        fit(Memory.from_pandas(frame.assign(duration=[1, 3] * 3)), **QUICK)


def test_too_many_features_are_refused():
    wide = Memory.from_arrays(np.eye(7), np.arange(7) % 2, np.zeros(7), truncated=np.arange(7) == 6)
    with pytest.raises(DataError, match=r"at most 6 features.*needs 1,000 rows.*`algo='model'"):
        fit(wide, algo="planner")


def test_interpolation_is_a_probability_that_is_centred_on_the_query():
    rng = np.random.default_rng(0)
    support, queries = thin(rng.random((20_000, 2)), 2000, rng), rng.uniform(0.1, 0.9, (200, 2))
    weights = interpolation(KDTree(support), queries)
    assert 1500 < len(support) <= 2000
    assert weights.data.min() >= 0
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    spacing = len(support) ** -0.5
    assert np.linalg.norm(weights @ support - queries, axis=1).mean() < spacing / 100
