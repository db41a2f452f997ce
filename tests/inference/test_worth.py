import numpy as np
import pytest
from builders import one_step_logs, table_spec

from action_gap import Memory
from action_gap.data.decisions import decisions_of
from action_gap.data.stages import with_stage
from action_gap.evaluation.improvement import Baseline
from action_gap.inference.budget import Budget
from action_gap.inference.estimate import Estimate
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import find_rules
from action_gap.inference.scores import Scores
from action_gap.inference.worth import KEEP, Advice, by_scores, following, ratios


def fitted(rows, gamma=1.0):
    overlap = Overlap(Nuisances.of(decisions_of(rows, gamma), 0))
    scores = Scores.of(overlap)
    return scores, Baseline(rows, gamma, overlap, scores=scores)


def trial(rows, seed, lift, features=2, cluster=None):
    rng = np.random.default_rng(seed)
    states, actions = rng.normal(size=(rows, features)), rng.integers(2, size=rows)
    rewards = states[:, 0] + lift * actions + rng.normal(size=rows)
    return Memory.from_arrays(states, actions, rewards, terminated=np.ones(rows, bool), cluster=cluster)


def test_intervals_hold_the_worth_of_the_findings_that_are_kept_where_folds_find_less():
    holds, folds_found_less = [], 0
    for seed in range(12):
        scores, baseline = fitted(trial(90, seed, lift=0.6, features=1))
        advice = following(Overlap(scores.logs), scores, find_rules(scores, 0.95), 0.95)
        low, high = baseline.improvement(advice, 0.95).interval
        holds.append(low <= 0.3 * np.mean(advice.kept == 1) <= high)
        folds_found_less += (advice.unseen == KEEP).sum() > (advice.kept == KEEP).sum()
    assert sum(holds) >= 11 and folds_found_less >= 3


def test_a_finding_that_new_cases_cannot_follow_adds_nothing_to_the_worth():
    rng = np.random.default_rng(0)
    chance = rng.choice([0.0, 0.5], 800)  # for a reason that is not logged
    actions = (rng.random(800) < chance) * 1
    logged = {"action_prob": np.where(actions, chance, 1 - chance)}
    rewards = 2 * actions + rng.normal(size=800)
    scores, _ = fitted(Memory.from_arrays(rng.normal(size=800), actions, rewards, terminated=chance < 1, extras=logged))
    rules = find_rules(scores, 0.95)
    assert [rule.action for rule in rules] == [1]
    assert (following(Overlap(scores.logs), scores, rules, 0.95).kept == KEEP).all()


def test_advice_that_learned_the_noise_is_worth_nothing():
    rows = trial(600, 0, lift=0, features=60)
    scores, baseline = fitted(rows)
    leads, folds = scores.matrix[:, 1] - scores.matrix[:, 0], scores.logs.folds

    def learned(seen):
        return (rows.observations @ (leads[seen] @ rows.observations[seen]) > 0) * 1

    kept = learned(folds >= 0)
    found = baseline.improvement(Advice.cross_fitted(kept, [learned(folds != k) for k in range(5)], folds), 0.95)
    assert baseline.improvement(Advice.of(kept), 0.95).interval[0] > 0.1
    assert found.interval[0] < 0 and abs(found.value) < 0.1


def test_verdicts_come_before_findings_and_fixed_advice_has_no_optimism():
    first, second = Advice.of(np.array([1, KEEP, KEEP])), Advice.of(np.array([0, 0, KEEP]))
    both = first.otherwise(second)
    assert both.kept.tolist() == [1, 0, KEEP]
    assert both.worth(lambda actions: Estimate(actions[0], 1, 9)).optimism == 0


def two_stages(units, seed):
    """Only those treated twice earn 4, so one stage's gain under the practice says little of the two together."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(units, 2))
    states, rewards = actions[:, :1] * [0, 1], 4 * actions.prod(axis=1)[:, None] * [0, 1] + rng.normal(size=(units, 2))
    given = {"terminated": np.tile([False, True], units), "spec": table_spec(2, 2)}
    return with_stage(Memory.from_arrays(states.ravel(), actions.ravel(), rewards.ravel(), **given))


def test_later_stages_count_at_the_states_that_the_advice_leads_to():
    rows = two_stages(1000, 0)
    scores, baseline = fitted(rows, gamma=0.5)
    for actions, truth in (([1, 1], 0.5 * (4 - 1)), ([1, KEEP], 0.5 * (2 - 1)), ([0, 1], 0.5 * (0 - 1))):
        advice = np.tile(actions, 1000)
        found = by_scores(scores, advice, ratios(Overlap(scores.logs), advice))
        assert abs(found.value - truth) < 3 * found.error < 0.3
        assert baseline.improvement(Advice.of(advice), 0.95).value == pytest.approx(found.value)


def test_no_click_in_45_rows_is_no_clear_loss():
    rng, actions = np.random.default_rng(0), (np.arange(900) % 20 == 0) * 1
    clicks = (rng.random(900) < 0.03) & (actions == 0)
    rows = Memory.from_arrays(rng.normal(size=900), actions, 1.0 * clicks, terminated=np.ones(900, bool))
    assert fitted(rows)[1].improvement(Advice.of(np.ones(900, int)), 0.95).interval[1] > 0.02


def test_a_constant_outcome_and_a_single_cluster_get_a_reason():
    rows, always = trial(90, 0, lift=1, cluster=np.zeros(90, int)), Advice.of(np.ones(90, int))
    assert "too few independent" in fitted(rows)[1].improvement(always, 0.95).withheld
    flat = Memory.from_arrays(rows.observations, rows.actions, 0 * rows.rewards, terminated=rows.terminated)
    assert "is the same" in fitted(flat)[1].improvement(always, 0.95).withheld


def test_a_budget_goes_to_those_who_gain_and_is_not_spent_on_those_who_lose():
    """The action gains 2 in half of the rows, and loses 2 in the others."""
    rows = one_step_logs(2000)
    scores, baseline = fitted(rows)
    small, large = (Budget.of(scores, 1, 0, share) for share in (0.2, 0.9))
    assert {(each.feature, each.relation) for each in small.tiers[0].conditions} == {(0, ">")}
    assert (small.used, large.used) == pytest.approx((0.2, 0.5), abs=0.03)
    against_practice = baseline.improvement(small.advice, 0.95).interval
    for low, high in (small.gain.interval(0.99), small.over_random.interval(0.99), against_practice):
        assert 0.2 < low < 0.4 < high < 0.6
    assert [each.by_tiers.value for each in small.curve] == pytest.approx(
        [2 * min(each.share, 1 - each.share) for each in small.curve], abs=0.15
    )
    assert small.curve[-1].by_tiers.value == pytest.approx(small.curve[-1].at_random.value)


def test_rows_that_always_get_the_action_come_off_the_budget():
    rows = one_step_logs(2000, chances=lambda states: np.where(states[:, 1] > 1, 1.0, 0.5))
    budget = Budget.of(fitted(rows)[0], 1, 0, 0.3)
    assert budget.committed == pytest.approx(0.16, abs=0.05) and budget.used == pytest.approx(0.3)
    assert np.where(budget.advice.kept == KEEP, rows.actions, budget.advice.kept).mean() == pytest.approx(0.3, abs=0.02)
