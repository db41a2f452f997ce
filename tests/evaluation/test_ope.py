from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from builders import NEXT, REWARDS, one_step_logs, small_logs, table_spec

from action_gap import Memory, Policy
from action_gap.evaluation.ope import estimate_policy
from action_gap.evaluation.precedents import Precedents
from action_gap.evaluation.ranking import ranking
from action_gap.results import as_text


class Fixed(Policy):
    def __init__(self, spec, actions, irresolution=1):
        self.spec, self.irresolution, self.actions = spec, irresolution, np.array(actions)

    def decide(self, features):
        return self.actions[features[:, 0].astype(int)]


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


@pytest.mark.ci
def test_fitted_q_equals_the_solved_bellman_equation():
    actions, gamma, logs = [1, 0, 1, 1], 0.8, random_walks(5000)
    exact = np.linalg.solve(np.eye(4) - gamma * np.eye(4)[NEXT[range(4), actions]], REWARDS[range(4), actions])
    uniform = np.linalg.solve(np.eye(4) - gamma * np.eye(4)[NEXT].mean(axis=1), REWARDS.mean(axis=1))
    result = estimate_policy(Fixed(logs.spec, actions), logs, gamma)
    assert result["fqe_settled"]
    assert result["fqe_value"] == pytest.approx(exact[0], abs=0.01)
    assert result["behaviour_value"] == pytest.approx(uniform[0], abs=0.03)


def test_a_brief_fit_that_rests_where_a_longer_one_does_not_has_not_settled(monkeypatch):
    fit = SimpleNamespace(offset=0.0, typical_reward=1.0)
    monkeypatch.setattr("action_gap.offline.fqe.FittedEvaluation", lambda *_: fit)
    monkeypatch.setattr("action_gap.evaluation.ope._traced_fit", lambda _, steps, *__: np.full(20, np.log(steps)))
    logs = random_walks(100, length=3)
    result = estimate_policy(Fixed(logs.spec, [1, 0, 1, 1]), logs, 0.9, steps=50)
    assert result["fqe_value"] is None and any("one of 200 differs by 1.39" in note for note in result["notes"])


def test_a_fit_that_has_not_settled_gives_no_figure_and_no_rank_nor_does_what_is_built_on_it():
    logs = random_walks(2000, length=3)
    result = estimate_policy(Fixed(logs.spec, [1, 0, 1, 1]), logs, 0.9, steps=20)
    assert result["fqe_settled"] is False and result["wpdis_value"] is not None
    assert {result[key] for key in ("fqe_value", "fqe_interval", "dr_value", "behaviour_value")} == {None}
    assert sum("has not settled" in note for note in result["notes"]) == 2
    others = {"early": (None, None), "wild": (5.0, (-90.0, 100.0)), "sure": (2.0, (1.0, 3.0))}
    blocks = ranking(
        [
            result | {"run": run, "gamma": 0.9, "fqe_value": at, "fqe_interval": ends}
            for run, (at, ends) in others.items()
        ]
    )
    ranks = [" ".join(line.split()[:2]) for line in as_text(blocks).split("of rank\n")[1].splitlines()[:3]]
    assert ranks == ["1 sure", "2 wild", "- early"]


class Towards(Policy):
    def __init__(self, spec, goal):
        self.spec, self.irresolution, self.goal = spec, 1, goal

    def decide(self, features):
        return (features[:, 0] < self.goal) * 1


def test_a_policy_that_leaves_the_logs_by_common_actions_gets_no_estimate():
    """Small steps left and right, beside a feature that is noise. The logs take both everywhere, and stay near 0."""
    rng, place, actions = np.random.default_rng(0), np.zeros((60, 41)), np.zeros((60, 40), int)
    for step in range(40):
        actions[:, step] = np.where(rng.random(60) < 0.5, rng.integers(2, size=60), place[:, step] < 0)
        place[:, step + 1] = place[:, step] + 0.6 * actions[:, step] - 0.3 + 0.05 * rng.normal(size=60)
    states = np.dstack([place, rng.normal(size=place.shape)])
    left, reached = states[:, :-1].reshape(-1, 2), states[:, 1:].reshape(-1, 2)
    ends = np.arange(len(left)) % 40 == 39
    logs = Memory.from_arrays(left, actions.ravel(), left[:, 0], next_observations=reached, terminated=ends)
    assert Precedents(logs).unsupported_visits(Towards(logs.spec, 0.3), 0.95) < 0.03
    result = estimate_policy(Towards(logs.spec, np.inf), logs, 0.95, steps=20)
    assert result["unsupported_share"] < 0.03 and result["unsupported_visits"] > 0.5
    assert (result["fqe_value"], result["fqe_steps"], result["improvement"]) == (None, None, None)
    assert "unlike anything in these logs" in result["notes"][0]


def clicks(actions, rewards, cluster=None):
    given = {"terminated": np.ones(len(actions), bool), "spec": table_spec(1, 2), "cluster": cluster}
    chances = np.where(actions, actions.mean(), 1 - actions.mean())
    logs = Memory.from_arrays(0 * actions, actions, rewards, extras={"action_prob": chances}, **given)
    return estimate_policy(Fixed(logs.spec, [1]), logs, 0.9)


@pytest.mark.ci
def test_no_estimate_is_sure_of_an_action_whose_45_rows_had_no_click():
    actions = (np.arange(900) % 20 == 0) * 1
    result = clicks(actions, 1.0 * (np.arange(900) % 40 == 1))
    assert min(result[f"{name}_interval"][1] for name in ("fqe", "dr", "wpdis")) > 0.06
    assert result["improvement_interval"][1] > 0


@pytest.mark.ci
def test_every_interval_follows_the_clusters():
    """Each of 30 people always gets one action and one reward, so 1,200 rows say no more than 30."""
    people = np.repeat(range(30), 40)
    result = clicks(people % 2, np.random.default_rng(0).normal(size=30)[people], people)
    for name in ("fqe", "dr", "wpdis", "improvement", "logged_discounted", "behaviour_value"):
        assert np.ptp(result[f"{name}_interval"]) > 0.4


def test_an_action_that_is_rare_everywhere_is_supported():
    fresh = [one_step_logs(2000, seed, chances=lambda states: 0.04) for seed in range(8)]
    assert np.mean([Precedents(logs).unsupported_visits(Towards(logs.spec, np.inf), 0.9) for logs in fresh]) < 0.03


@pytest.mark.slow
def test_episodes_that_all_end_at_one_step_are_not_valued_as_ending_by_chance():
    actions, walks = [1, 0, 1, 1], random_walks(600, length=4)
    logs = Memory(replace(walks._columns, terminated=walks.truncated, truncated=walks.terminated), walks.spec)
    result = estimate_policy(Fixed(logs.spec, actions), logs, 0.9)
    assert result["fqe_value"] == pytest.approx(np.array([0, 0.5, 1, 0.4]) @ 0.9 ** np.arange(4), abs=0.01)
    assert result["improvement_horizon"] == pytest.approx(1 + 0.9 + 0.81 + 0.729)


@pytest.mark.slow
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


@pytest.mark.slow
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
