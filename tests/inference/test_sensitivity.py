import numpy as np
import pytest
from builders import one_step, scored
from scipy.special import expit

from action_gap.inference.effects import average_effects
from action_gap.inference.sensitivity import effect_robustness, gain_robustness


def confounded(rows, lift):
    """Feature 0 drives the outcome, 1 the action, and 2 both."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(rows, 3))
    treated = rng.random(rows) < expit(0.6 * states[:, 1] + 0.6 * states[:, 2])
    return states, treated, 2 * states[:, 0] + 0.6 * states[:, 2] + lift * treated + rng.normal(size=rows)


def robustness(scores, columns):
    return effect_robustness(scores, np.array(columns), average_effects(scores, 0)[0], 0.95)


def test_the_strongest_feature_drives_both_and_has_its_true_strength():
    found = robustness(scored(one_step(*confounded(3000, lift=1))), range(3))
    # The representer's variance is the mean of 1 / (b (1 - b)), with b given both causes of the action or only one.
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    chances, weights = expit(0.6 * nodes[:, None] + 0.6 * nodes), weights / weights.sum()
    both, one = (1 / (each * (1 - each)) for each in (chances, chances @ weights))
    squared_bias = 0.6**2 * (weights @ both @ weights / (weights @ one) - 1)
    assert found.feature == 2
    assert found.strongest / (1 - found.strongest) ** 0.5 == pytest.approx(squared_bias**0.5, rel=0.2)


def test_a_cause_is_seen_though_it_is_spread_over_flags_or_logged_twice():
    rng = np.random.default_rng(0)
    sites = rng.integers(3, size=240)
    treated = rng.random(240) < np.array([0.25, 0.5, 0.75])[sites]
    states = np.column_stack([rng.normal(size=240), np.eye(3)[sites], np.eye(3)[sites]])
    found = robustness(scored(one_step(states, treated, sites + treated + rng.normal(size=240))), [0, 1, 1, 1, 4, 4, 4])
    assert found.feature in (1, 4) and found.strongest > 0.1


def test_in_an_even_trial_a_finding_for_everyone_is_as_robust_as_the_effect():
    rng, treated = np.random.default_rng(0), np.arange(200) % 2
    scores = scored(one_step(np.zeros((200, 1)), treated, treated + rng.normal(size=200)))
    interval = average_effects(scores, 0)[0].overall.estimate.times(0.5).interval(0.95)
    found = gain_robustness(scores, np.arange(1), 1, np.ones(200, bool), interval)
    assert found == (pytest.approx(robustness(scores, [0]).needed, rel=0.02), None, 0)


@pytest.mark.parametrize(("lift", "extras"), [(0, None), (3, {"action_prob": np.full(90, 0.5)})])
def test_there_is_nothing_to_undo_without_an_effect_or_with_logged_chances(lift, extras):
    assert robustness(scored(one_step(*confounded(90, lift), extras=extras)), range(3)) is None
