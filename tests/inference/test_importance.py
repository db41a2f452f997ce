import numpy as np
import pytest

from action_gap.inference.estimate import bootstrapped
from action_gap.inference.importance import ImportanceWeights, doubly_robust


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
    interval = bootstrapped(lambda counts: np.average(values, weights=counts), np.arange(30), 30, 0).interval(0.95)
    assert interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=0.03)
