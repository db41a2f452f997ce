import numpy as np
import pytest
from builders import one_step, scored
from scipy import stats

from action_gap import Memory
from action_gap.data.decisions import decisions_of
from action_gap.inference.descriptions import described
from action_gap.inference.effects import Obstacle, average_effects, detectable
from action_gap.inference.estimate import UNKNOWN, Estimate


def effect_of(*arrays, versus=0, **more):
    (effect,) = average_effects(scored(one_step(*arrays, **more)), versus)
    return effect


def holds(average, truth):
    low, high = average.estimate.interval(0.99)
    return low < truth < high


def test_the_effect_on_the_treated_is_theirs_and_not_everyones():
    rng = np.random.default_rng(0)
    sick = rng.random(600) < 0.5
    treated = rng.random(600) < np.where(sick, 0.8, 0.2)
    effect = effect_of(1.0 * sick[:, None], treated, 2 * sick * treated - 3 * sick + 0.3 * rng.normal(size=600))
    assert holds(effect.overall, 1.0) and holds(effect.on_treated, 1.6)
    assert effect.overall.estimate.error < 0.06
    assert (effect.times, effect.overall.share, effect.overall.who) == (treated.sum(), 1, None)


@pytest.mark.parametrize("eligible", [0.5, 0.1])
def test_partial_overlap_is_answered_for_those_who_have_it_unless_they_are_few(eligible):
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.normal(size=1000), np.arange(1000) < 1000 * eligible])
    treated = rng.random(1000) < 0.5 * states[:, 1]
    effect = effect_of(states, treated, 5 * states[:, 1] + treated + 0.3 * rng.normal(size=1000))
    assert effect.overall.share == pytest.approx(eligible, abs=0.005)
    assert effect.overall.who[:2] == (((1, "==", 1.0),), False)
    assert holds(effect.on_treated, 1.0) and effect.on_treated.share == 1
    assert holds(effect.overall, 1.0) if eligible == 0.5 else effect.overall.obstacle == Obstacle.LITTLE_OVERLAP


def test_rows_that_had_no_choice_do_not_count_against_the_overlap():
    rng = np.random.default_rng(0)
    allowed = np.column_stack([np.ones(600, bool), np.arange(600) < 60])
    treated = rng.random(600) < 0.5 * allowed[:, 1]
    effect = effect_of(rng.normal(size=(600, 1)), treated, treated + rng.normal(size=600), allowed=allowed)
    assert holds(effect.overall, 1.0) and effect.overall.share == 0.1


def test_each_stage_has_its_own_arms_and_baseline():
    rng, stages = np.random.default_rng(0), np.tile([0, 1], 120)
    actions = 2 * stages + np.tile([0, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 1], 20)
    rewards = np.array([0, 1, 0, 2])[actions] + 0.3 * rng.normal(size=240)
    rows = Memory.from_arrays(1.0 * stages[:, None], actions, rewards, terminated=stages == 1)
    first, second = average_effects(scored(rows), 1, stages)
    assert (first[:3], second[:3]) == ((0, 1, 0), (2, 3, 1))
    assert holds(first.overall, -1) and holds(second.overall, -2)


@pytest.mark.parametrize(
    ("treated", "clusters", "noise", "obstacle"),
    [
        (np.arange(120) % 2, np.arange(120) // 30, 1, Obstacle.FEW_CLUSTERS),
        (np.arange(120) < 4, None, 1, Obstacle.RARE_ACTION),
        (np.arange(120) < 12, np.arange(120) // 4, 1, Obstacle.RARE_ACTION),
        (np.arange(120) >= 4, None, 1, Obstacle.RARE_BASELINE),
        (np.arange(120) % 2, None, 0, Obstacle.CONSTANT_OUTCOME),
    ],
)
def test_an_unknown_figure_says_why(treated, clusters, noise, obstacle):
    rng = np.random.default_rng(0)
    effect = effect_of(rng.normal(size=(120, 2)), treated, 3 + noise * rng.normal(size=120), cluster=clusters)
    assert effect.overall[:2] == effect.on_treated[:2] == (UNKNOWN, obstacle)


def test_more_features_than_rows_still_give_a_trials_effect():
    rng, treated = np.random.default_rng(0), np.arange(60) % 2
    assert holds(effect_of(rng.normal(size=(60, 80)), treated, 2 * treated + rng.normal(size=60)).overall, 2)


def test_no_clicks_in_45_rows_is_no_clear_loss():
    treated, clicked = np.arange(945) < 45, np.arange(945) >= 900
    effect = effect_of(np.zeros((945, 1)), treated, 1.0 * clicked)
    exact = stats.binomtest(0, 45).proportion_ci().high - 0.05
    assert exact < effect.overall.estimate.interval(0.95)[1] < exact + 0.03
    assert effect.on_treated.estimate.p_value() > 0.1


def test_a_detectable_size_has_the_power_that_it_claims():
    def power(size, units):
        return stats.nct.sf(stats.t.isf(0.025, units - 1), units - 1, size * units**0.5)

    found = detectable(Estimate(0.1, 20**-0.5, 19), 20, 0.95)
    assert power(found.size, 20) == pytest.approx(0.8, abs=0.01)
    assert power(found.size / 2, found.units_for_half) == pytest.approx(0.8, abs=0.01)
    assert detectable(UNKNOWN, 20, 0.95) is None


def test_rows_are_described_by_exact_round_cuts_or_not_at_all():
    rng, everyone = np.random.default_rng(0), np.ones(2000, bool)
    states = np.column_stack([rng.integers(18, 90, 2000), rng.normal(size=2000)])
    rows = decisions_of(one_step(states, np.arange(2000) % 2, np.zeros(2000)), 1)
    found = described(rows, everyone, ~((states[:, 0] >= 65) & (states[:, 1] <= 0.5)))
    assert (sorted(found.conditions), found.all_but, found.accuracy) == ([(0, ">", 64), (1, "<=", 0.5)], True, 1)
    assert described(rows, everyone, rng.random(2000) < 0.5) is None
