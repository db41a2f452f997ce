import numpy as np
import pytest
from scipy import stats

from action_gap import DataError, metrics

TRUE = np.array([[3.0, 1, 0], [0, 4, 3], [5, 0, 9], [2, 2, 0]])


def test_a_hand_calculation():
    learned = np.array([[2.5, 1, 0], [0, 3, 4], [0, -9, 4.5], [0, 1, 0]])
    # True gaps 2, 1, 4, 0. Learned differences 1.5, -1, 4.5, -1. The last row's tie makes either action right.
    found = metrics.compare_gaps(learned, TRUE)
    assert (found["agreement"], found["regret"], found["true_gap_median"]) == (0.75, 0.25, 1.5)
    assert found["gap_error"] == pytest.approx(0.75 / 1.5)


def test_kappa_and_quantiles_ignore_an_unseen_action_and_kappa_ignores_ties():
    values = np.array([[0, -1, -np.inf], [0, -100, -np.inf], [0, 0, -np.inf], [0, -np.inf, -np.inf]])
    np.testing.assert_array_equal(metrics.action_gaps(values), [1, 100, 0, np.nan])
    found = metrics.gap_statistics(values)
    assert (found["gap_median"], found["kappa"], found["gap_quantiles"]["0.75"]) == (1, 1, 50.5)


def test_a_true_gap_of_zero_has_no_relative_error():
    found = metrics.compare_gaps([[0, 0.25]], np.ones((1, 2)))
    assert (found["gap_error"], found["gap_absolute_error"], found["agreement"]) == (None, 0.25, 1)


def test_a_known_widening_divides_out():
    shortfall = TRUE.max(axis=1, keepdims=True) - TRUE
    np.testing.assert_allclose(metrics.unwidened(TRUE - 9 * shortfall, 0.9), TRUE, atol=1e-12)
    # With a cap of 3, a shortfall g becomes the G that solves G = g + min(G, 3) / 2.
    np.testing.assert_allclose(metrics.unwidened(TRUE - np.minimum(shortfall, 1.5), 0.5, 3), TRUE)


def test_errors_and_intervals():
    assert metrics.l1_l2([1, -3]) == (2, 5)
    samples = TRUE.ravel()
    assert metrics.mean_interval(samples)[1:] == pytest.approx(stats.ttest_1samp(samples, 0).confidence_interval())
    assert metrics.mean_interval([4]) == (4, None, None)


@pytest.mark.parametrize("values", [[1.0, 2.0], [[np.nan, 1.0]]])
def test_anything_but_a_value_for_each_action_is_refused(values):
    with pytest.raises(DataError, match="each discrete action"):
        metrics.action_gaps(values)
