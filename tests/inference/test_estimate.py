import numpy as np
import pytest
from scipy import stats

from action_gap.inference.estimate import (
    UNKNOWN,
    Estimate,
    bootstrapped,
    clustered_mean,
    clustered_ratio,
    guarded,
    interquartile_mean,
    plain_mean,
    rows_per_draw,
    share_bounds,
)

LOGS = 500
# Three standard errors under 95%.
LEAST_COVERAGE = 0.95 - 3 * (0.95 * 0.05 / LOGS) ** 0.5


def coverage(estimates, truth=0.0):
    return np.mean([low <= truth <= high for low, high in (each.interval(0.95) for each in estimates)])


def difference(outcomes, treated, clusters):
    """The difference of two arms' means, as the scores make it."""
    weights = np.where(treated, 1 / treated.sum(), -1 / (~treated).sum())
    residuals = outcomes - outcomes.mean()
    return guarded(clustered_ratio(weights * residuals, np.full(len(weights), 1 / len(weights)), clusters),
                   weights, residuals, treated, clusters)  # fmt: skip


def test_a_plain_mean_has_students_interval_and_p_value():
    samples = np.random.default_rng(0).normal(0.5, size=12)
    theirs = stats.ttest_1samp(samples, 0.1)
    assert plain_mean(samples).interval(0.8) == pytest.approx(tuple(theirs.confidence_interval(0.8)))
    assert plain_mean(samples).p_value(0.1) == pytest.approx(theirs.pvalue)


def test_independent_rows_have_the_sandwich_error():
    values = np.random.default_rng(0).exponential(size=50)
    assert clustered_mean(values, np.arange(50))[:2] == pytest.approx((values.mean(), values.std() / 50**0.5))


def test_a_ratio_has_the_error_of_leaving_out_each_cluster():
    rng = np.random.default_rng(0)
    above, below, clusters = rng.normal(size=80), rng.random(80), rng.choice([-7, 3, 10**15, 4, 5, 6], 80)
    left_out = [above[clusters != each].sum() / below[clusters != each].sum() for each in set(clusters)]
    found = clustered_ratio(above, below, clusters)
    assert found[:2] == pytest.approx((above.sum() / below.sum(), np.sqrt(5 * np.var(left_out) * 79 / 80)))
    assert found.degrees <= 5


@pytest.mark.parametrize("found", [UNKNOWN, clustered_mean(np.arange(9.0), np.zeros(9)), plain_mean(np.ones(1))])
def test_one_cluster_or_none_gives_no_interval_and_no_evidence(found):
    assert (found.interval(0.95), found.p_value()) == (None, 1)


@pytest.mark.parametrize(
    "sizes", [[20] * 4, [5, 10, 20, 40, 80, 160], [300] + [10] * 29], ids=["few", "unequal", "one-dominates"]
)
def test_a_clustered_interval_holds_the_truth(sizes):
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    logs = (rng.normal(size=len(sizes))[clusters] + rng.normal(size=len(clusters)) for _ in range(LOGS))
    assert LEAST_COVERAGE <= coverage(clustered_mean(values, clusters) for values in logs) <= 0.995


@pytest.mark.parametrize("spread", [1, 3])
def test_an_interval_holds_with_three_treated_clusters_of_thirty(spread):
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    levels = rng.normal(size=(LOGS, 30)) * np.where(np.arange(30) < 3, spread, 1)
    found = (difference(each[clusters] + rng.normal(size=300), clusters < 3, clusters) for each in levels)
    assert coverage(found) >= LEAST_COVERAGE


@pytest.mark.parametrize(("rate", "usual"), [(0.05, 0.05), (0.05, 0.01), (0.12, 0.02)])
def test_an_interval_holds_with_few_events_in_a_small_arm(rate, usual):
    rng, treated = np.random.default_rng(0), np.arange(600) < 45
    logs = (1.0 * (rng.random(600) < np.where(treated, rate, usual)) for _ in range(LOGS))
    found = (difference(clicks, treated, np.arange(600)) for clicks in logs if clicks.any())
    assert coverage(found, rate - usual) >= LEAST_COVERAGE


def test_the_guard_leaves_an_ordinary_error_alone():
    residuals, treated = np.random.default_rng(0).normal(size=200), np.arange(200) % 2
    found = Estimate(0.3, 0.14, 150)
    assert guarded(found, (2 * treated - 1) / 100, residuals, treated, np.arange(200)) == found


def test_the_bootstrap_of_a_mean_is_near_students_error():
    samples = np.random.default_rng(0).normal(size=8)
    found = bootstrapped(lambda weights: np.average(samples, weights=weights), np.arange(8), 8, seed=0)
    assert found == pytest.approx(plain_mean(samples), rel=0.1)


def test_copies_of_a_row_count_as_one_draw():
    surprises = np.repeat(np.random.default_rng(0).normal(size=(20, 2)), 6, axis=0)
    assert rows_per_draw(surprises, np.repeat(np.arange(20), 6)) == pytest.approx(6)


@pytest.mark.parametrize("hits", [0, 3, 45])
def test_a_shares_bounds_are_the_exact_ones(hits):
    assert share_bounds(hits, 45, 0.05) == pytest.approx(tuple(stats.binomtest(hits, 45).proportion_ci(0.9)))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10, 24])
@pytest.mark.parametrize("law", [stats.norm(), stats.uniform(-1, 2), stats.t(3)], ids=["normal", "uniform", "heavy"])
def test_a_studys_interval_holds_the_truth_with_few_seeds(seeds, law):
    ends = np.array([interquartile_mean(scores)[1:] for scores in law.rvs((1000, seeds), random_state=0)])
    assert 0.9 <= np.mean((ends[:, 0] <= 0) & (ends[:, 1] >= 0)) <= 0.995
