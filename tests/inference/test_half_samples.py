import numpy as np
import pytest
from scipy import stats

from action_gap.inference.estimate import clustered_ratio, interquartile_mean
from action_gap.inference.half_samples import Leads, halves, mean_values, deciding_p_value


def test_each_member_has_half_of_the_episodes_and_each_episode_half_of_the_members():
    bags = halves(30, 8, seed=0)
    assert set(bags.sum(axis=1)) == {15}
    assert set(bags.sum(axis=0)) == {4}


def test_the_spread_of_half_sample_means_is_the_whole_means_standard_error():
    rng = np.random.default_rng(0)
    variances = [np.var(halves(100, 8, seed) @ rng.normal(size=100) / 50) for seed in range(1000)]
    assert np.mean(variances) == pytest.approx(1 / 100, rel=0.06)


def test_a_member_that_lacks_an_action_does_not_move_it_by_its_own_level():
    members = np.array([[[1.0, 2, 4]], [[101, 102, -np.inf]]])
    assert mean_values(members).tolist() == [[51, 52, 54]]


def test_leads_by_hand():
    members = np.array([[[5.0, 3, 0]], [[7, 3, 0]], [[5, 1, 0]], [[7, 5, 0]]])
    leads = Leads.of(members.mean(axis=0), members)
    assert (leads.best, leads.runner_up) == (0, 1)
    # The leads over the runner-up are 2, 4, 4 and 2.
    assert np.ravel(leads.interval(3, 0.9)) == pytest.approx(stats.t.interval(0.9, 3, loc=3, scale=1))
    assert leads.doubt(3) == pytest.approx(2 * stats.t.sf(3, 3))
    assert leads.doubt(3, np.array([2])) == pytest.approx(2 * stats.t.sf(6, 3))


def test_the_bar_rises_where_few_states_stand_out():
    flukes = np.linspace(0.001, 1, 1000)
    assert deciding_p_value(flukes, 0.95) < flukes[0]
    assert deciding_p_value(np.sort(np.append(flukes, np.zeros(1000))), 0.95) == pytest.approx(0.05)


def test_repeating_rows_within_episodes_does_not_shrink_an_error():
    values = np.random.default_rng(0).normal(size=40)
    repeated = clustered_ratio(np.repeat(values, 25), np.ones(1000), np.repeat(range(40), 25))
    assert repeated.interval(0.95) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10, 24])
@pytest.mark.parametrize("law", [stats.norm(), stats.uniform(-1, 2), stats.t(3)], ids=["normal", "uniform", "heavy"])
def test_a_studys_interval_holds_the_truth_with_few_seeds(seeds, law):
    ends = np.array([interquartile_mean(scores)[1:] for scores in law.rvs((1000, seeds), random_state=0)])
    assert 0.9 <= np.mean((ends[:, 0] <= 0) & (ends[:, 1] >= 0)) <= 0.995
