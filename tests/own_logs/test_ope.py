import numpy as np
import pytest
from builders import NEXT, REWARDS, small_logs, table_spec

from action_gap import Memory, Policy
from action_gap.evaluation.ope import estimate_policy
from action_gap.metrics.importance import ImportanceWeights, doubly_robust
from action_gap.metrics.resampling import bootstrap_interval


class Fixed(Policy):
    def __init__(self, spec, actions, irresolution=1):
        self.spec, self.irresolution, self.actions = spec, irresolution, np.array(actions)

    def decide(self, features):
        return self.actions[features[:, 0].astype(int)]


def test_the_logging_policy_has_equal_weights():
    weights = ImportanceWeights(np.ones(5), np.array([0, 0, 1, 2, 0]))
    assert weights.effective_episodes() == 3
    assert weights.total(np.array([1.0, 2, 3, 4, 5])) == pytest.approx(15 / 3)


def test_weights_survive_a_product_that_overflows():
    weights = ImportanceWeights(np.full(4000, 10.0), np.tile(np.arange(2000), 2))
    assert weights.total(np.repeat([1.0, 3.0], 2000)) == pytest.approx(2 * 2000)


def test_doubly_robust_by_hand():
    weights = ImportanceWeights(np.array([2.0, 1.0, 4.0]), np.array([0, 0, 1]))
    # The first episode has ended by the second step, and keeps its weight of 2 there.
    expected = 15 + (2 * 3 + 1 * 6) / 3 + 4 * 9 / 6
    assert doubly_robust(weights, np.array([10.0, 20]), np.array([3.0, 6, 9])) == pytest.approx(expected)
    assert weights.effective_episodes() == pytest.approx(6**2 / (2**2 + 4**2))


def test_the_bootstrap_of_a_mean_is_students_interval():
    from scipy import stats

    values = np.random.default_rng(0).normal(size=30)
    interval = bootstrap_interval(lambda counts: np.average(values, weights=counts), 30, 30, 0)
    assert interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=0.03)


def test_episodes_of_1_3_and_50_steps():
    lengths, gamma = [1, 3, 50], 0.9
    steps, episode = np.concatenate([np.arange(n) for n in lengths]), np.repeat(range(3), lengths)
    chances = np.where(steps == 0, np.array([0.5, 0.25, 0.5])[episode], 1.0)
    logs = Memory.from_arrays(
        np.zeros(54),
        np.zeros(54, int),
        episode + 1.0,
        episode=episode,
        terminated=steps + 1 == np.repeat(lengths, lengths),
        extras={"action_prob": chances},
        spec=table_spec(1, 2),
    )
    returns = np.array([1, 2, 3]) * (1 - gamma ** np.array(lengths)) / (1 - gamma)
    result = estimate_policy(Fixed(logs.spec, [0]), logs, gamma, steps=20)
    assert result["wpdis_value"] == pytest.approx(np.average(returns, weights=[2, 4, 2]))
    assert result["effective_episodes"] == pytest.approx(64 / 24)
    assert result["logged_discounted_return"] == pytest.approx(returns.mean())
    assert not result["fqe_settled"]
    assert any("has not settled" in warning for warning in result["warnings"])


def random_walks(episodes=300, length=12, allowed=None):
    rng = np.random.default_rng(0)
    actions, states = rng.integers(2, size=(episodes, length)), np.zeros((episodes, length + 1), int)
    for step in range(length):
        actions[:, step] *= 1 if allowed is None else allowed[states[:, step], 1]
        states[:, step + 1] = NEXT[states[:, step], actions[:, step]]
    left = states[:, :-1].ravel()
    return Memory.from_arrays(
        left,
        actions.ravel(),
        REWARDS[left, actions.ravel()],
        next_observations=states[:, 1:].ravel(),
        episode=np.repeat(range(episodes), length),
        extras={"action_prob": np.full(len(left), 0.5)},
        spec=table_spec(4, 2),
    )


def test_fitted_q_equals_the_solved_bellman_equation():
    actions, gamma, logs = [1, 0, 1, 1], 0.8, random_walks(5000)
    exact = np.linalg.solve(np.eye(4) - gamma * np.eye(4)[NEXT[range(4), actions]], REWARDS[range(4), actions])
    uniform = np.linalg.solve(np.eye(4) - gamma * np.eye(4)[NEXT].mean(axis=1), REWARDS.mean(axis=1))
    result = estimate_policy(Fixed(logs.spec, actions), logs, gamma)
    assert result["fqe_settled"]
    assert result["fqe_value"] == pytest.approx(exact[0], abs=0.01)
    assert result["behaviour_value"] == pytest.approx(uniform[0], abs=0.03)


def test_a_policy_that_holds_its_action_is_valued_from_logs_that_do_not():
    actions, gamma, logs = [1, 0, 1, 1], 0.5, random_walks(4000, length=6)
    state, exact = 0, []
    for step in range(40):
        action = actions[state] if step % 2 == 0 else action  # noqa: F821
        state, exact = NEXT[state, action], [*exact, gamma**step * REWARDS[state, action]]
    result = estimate_policy(Fixed(logs.spec, actions, 2), logs, gamma)
    assert (result["fqe_value"], result["dr_value"]) == pytest.approx((sum(exact), sum(exact)), abs=0.01)
    assert result["wpdis_value"] == pytest.approx(sum(exact[:6]))


def test_an_action_that_the_logs_never_show_gets_no_estimate():
    logs = small_logs()
    result = estimate_policy(Fixed(logs.spec, [1] * 4), logs.select(logs.actions == 0), 0.5, steps=20)
    assert [result[key] for key in ("fqe_value", "wpdis_value", "dr_value")] == [None] * 3
    assert "never shows" in result["notes"][0]
    assert "the behaviour had no choice" in result["notes"][1]


def test_every_estimate_keeps_to_the_allowed_actions_at_the_next_state_too():
    # The policy always wants action 1, which state 1 forbids: there, even a held action must give way.
    allowed, gamma = np.array([[1, 1], [1, 0], [1, 1], [1, 1]], bool), 0.5
    walks = random_walks(2000, 6, allowed)
    states, reached = (array[:, 0].astype(int) for array in (walks.observations, walks.next_observations))
    logs = Memory.from_arrays(
        states,
        walks.actions,
        walks.rewards,
        next_observations=reached,
        episode=walks.episode_ids,
        allowed=allowed[states],
        next_allowed=allowed[reached],
        extras={"action_prob": 1 / allowed[states].sum(axis=1)},
        spec=walks.spec,
    )
    state, action, exact = 0, 1, []
    for step in range(40):
        if step % 3 == 0 or not allowed[state, action]:
            action = int(allowed[state, 1])
        state, exact = NEXT[state, action], [*exact, gamma**step * REWARDS[state, action]]
    result = estimate_policy(Fixed(logs.spec, [1] * 4, 3), logs, gamma)
    assert (result["fqe_value"], result["dr_value"]) == pytest.approx((sum(exact), sum(exact)), abs=0.005)
    assert result["wpdis_value"] == pytest.approx(sum(exact[:6]))
