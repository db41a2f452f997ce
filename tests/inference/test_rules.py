"""The quick form of benchmarks/small_logs.py."""

import numpy as np
import pytest
from builders import one_step, scored
from scipy import special, stats

from action_gap import Memory
from action_gap.inference.conditions import Condition, splits
from action_gap.inference.groups import Groups, joint_tails
from action_gap.inference.rules import advised, find_rules
from action_gap.spec import DiscreteActions, Feature, Spec


def found(states, actions, rewards, **more):
    return find_rules(scored(one_step(states, actions, rewards, **more)), 0.95)


@pytest.fixture(scope="module")
def clinic():
    """The treatment adds 1 for those over 50 in the second region, and takes 1 from all others."""
    rng = np.random.default_rng(0)
    states = np.c_[rng.uniform(20, 80, 1500), rng.integers(1, 4, 1500), rng.normal(size=1500)]
    treated = rng.random(1500) < special.expit(states[:, 2])
    lift = np.where((states[:, 0] > 50) & (states[:, 1] == 2), 1.0, -1.0)
    spec = Spec((Feature("age"), Feature("region", 3, 1), Feature("need")), DiscreteActions((0, 1)))
    rewards = treated * lift - states[:, 2] + rng.normal(size=1500) / 2
    gains = lift[:, None] * ([0, 1] - special.expit(states[:, 2:]))
    return scored(one_step(states, treated, rewards, spec=spec)), gains


def test_rules_name_the_true_groups_and_bound_their_gains(clinic):
    scores, gains = clinic
    rules, features = find_rules(scores, 0.95), scores.logs.decisions.features
    (treat,) = (rule for rule in rules if rule.action == 1)
    assert sorted(treat.conditions) == [(0, ">", pytest.approx(50, abs=2)), (1, "==", 2)]
    assert (sum(rule.applies(features) for rule in rules) == 1).all()
    for index, rule in enumerate(rules):
        covered = advised(rules, features, scores.shown) == index
        assert 0 < rule.interval[0] < gains[covered, rule.action].mean() < rule.interval[1]
        assert rule.share == pytest.approx(covered.mean())
        alone = scores.mean(np.eye(2)[rule.action], covered)
        assert rule.gain.value == pytest.approx(alone.value, rel=1e-4)
        assert 0.8 < rule.gain.error / alone.error < 1.5


def test_only_the_given_rows_are_looked_at(clinic):
    scores = clinic[0]
    rows = scores.logs.folds != 0
    spoiled = scores._replace(matrix=np.where(rows[:, None], scores.matrix, 0))
    assert [each[:3] for each in find_rules(spoiled, 0.95, rows)] == [
        each[:3] for each in find_rules(scores, 0.95, rows)
    ]


def test_the_joint_tail_is_sidaks_for_independent_tests_and_whole_for_equal_ones(clinic):
    family, rng = Groups(clinic[0], np.arange(1500)).family([], False), np.random.default_rng(0)
    directions = np.linalg.qr(np.c_[np.ones(200), rng.normal(size=(200, 20))])[0].T[1:]
    for tests, expected in ((directions, 1 - 0.9 ** (1 / 20)), (directions[[0] * 20], 0.1)):
        (tail,) = joint_tails([family._replace(directions=tests)], np.ones(1), 0.1, 0)
        assert tail == pytest.approx(expected, rel=0.2)


def test_noise_gives_a_finding_no_more_often_than_the_level_allows():
    rng = np.random.default_rng(0)
    actions = rng.random(400) < 0.5
    scores, hits = scored(one_step(rng.normal(size=(400, 2)), actions, actions, cluster=np.arange(400) % 20)), 0
    for _ in range(40):
        noise = rng.normal(size=400)
        matrix = np.outer(noise * (2 * actions - 1), [-1, 1])
        hits += bool(find_rules(scores._replace(matrix=matrix, residuals=noise, chances=np.full((400, 2), 0.5)), 0.7))
    assert 0 < hits <= stats.binom.ppf(0.95, 40, 0.3)


@pytest.mark.parametrize("cause", [lambda x: x[0] * x[1], lambda x: x[0] ** 2 - 1, lambda x: 2.0 * (x[0] > 0.7) - 0.5])
def test_a_common_cause_that_is_not_linear_is_no_finding(cause):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(600, 6))
    treated = rng.random(600) < 0.1 + 0.8 * special.expit(2 * cause(states.T))
    rewards = cause(states.T) + rng.normal(size=600)
    assert stats.ttest_ind(rewards[treated], rewards[~treated]).pvalue < 1e-6
    assert not found(states, treated, rewards)


def test_no_clicks_in_a_few_rows_are_no_loss():
    shown_new = np.arange(1000) < 45
    clicks = ~shown_new & (np.arange(1000) % 20 == 0)
    assert stats.ttest_ind(clicks[shown_new] * 1.0, clicks[~shown_new] * 1.0, equal_var=False).pvalue < 1e-6
    assert not found(np.random.default_rng(0).normal(size=(1000, 2)), shown_new, clicks)


@pytest.mark.parametrize("treated", [1, 3, 15])
def test_a_few_lucky_clusters_are_no_finding(treated):
    rng, people = np.random.default_rng(0), np.arange(900) % 30
    levels = np.full(30, 1.5 / treated**0.5)
    levels[treated:] = stats.norm.ppf(np.linspace(0.03, 0.97, 30 - treated))
    states, rewards = rng.normal(size=(900, 2)), levels[people] + rng.normal(size=900) / 4
    assert not found(states, people < treated, rewards, cluster=people)


def test_an_arm_is_judged_only_where_it_is_offered():
    rng, stage = np.random.default_rng(0), np.arange(600) % 2
    arms = 2 * stage + rng.integers(2, size=600)
    rewards, allowed = stage * (2 * (np.roll(arms, 1) == 1) + rng.normal(size=600)), np.arange(4) // 2 == stage[:, None]
    scores = scored(Memory.from_arrays(stage, arms, rewards, terminated=stage == 1, allowed=allowed))
    (rule,) = rules = find_rules(scores, 0.95)
    assert (rule.action, rule.share) == (1, 0.5) and rule.interval[0] < 1 < rule.interval[1]
    assert (advised(rules, scores.logs.decisions.features, scores.shown) == -stage).all()


@pytest.mark.parametrize(("rows", "features", "actions"), [(1, 1, 1), (3, 2, 2), (40, 120, 2), (90, 2, 30)])
def test_too_little_to_go_on_gives_finite_scores_and_no_finding(rows, features, actions):
    rng = np.random.default_rng(0)
    scores = scored(one_step(rng.normal(size=(rows, features)), np.arange(rows) % actions, rng.normal(size=rows)))
    assert np.isfinite(scores.matrix).all() and not find_rules(scores, 0.95)


def test_cuts_are_round_in_the_columns_own_units():
    even = np.linspace(0, 1, 1001)
    features = np.float32(np.c_[3_333 + 93_000 * even, even / 997, np.where(even < 0.95, 0.1, 0.3), 0 * even])
    cuts = [first for first, _ in splits(features, np.zeros(4, bool), 2)]
    assert cuts == [Condition(0, "<=", 50_000), Condition(1, "<=", 0.0005), Condition(2, "<=", 0.1)]
    assert cuts[2].holds(features).sum() == 950


def test_a_group_that_missed_the_smallest_logged_chances_is_no_finding(monkeypatch):
    """No action matters. Rows that explore little earn less, and with a high state none of those took action 1."""
    rng = np.random.default_rng(0)
    states, explores = rng.normal(size=(600, 1)), rng.random(600) < 0.5
    chances = np.where(explores[:, None], [0.6, 0.2, 0.2], [0.96, 0.02, 0.02])
    actions = (rng.random((600, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    actions[~explores & (actions == 1) & (states[:, 0] > 0)] = 0
    extras = {"action_prob": chances[np.arange(600), actions]}
    scores = scored(one_step(states, actions, 2 * explores + rng.normal(size=600), extras=extras))
    assert not find_rules(scores, 0.95)
    monkeypatch.setattr("action_gap.inference.groups._shortfalls", lambda scores: 1)
    assert find_rules(scores, 0.95)
