import numpy as np
import pytest
from scipy import stats

from action_gap.inference.folds import halves
from action_gap.inference.half_samples import Leads, deciding_p_value, mean_values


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
    assert leads.p_values(3) == pytest.approx(2 * stats.t.sf(3, 3))
    assert leads.p_values(3, np.array([2])) == pytest.approx(2 * stats.t.sf(6, 3))


def test_the_bar_rises_where_few_states_stand_out():
    flukes = np.linspace(0.001, 1, 1000)
    assert deciding_p_value(flukes, 0.95) < flukes[0]
    assert deciding_p_value(np.sort(np.append(flukes, np.zeros(1000))), 0.95) == pytest.approx(0.05)
