import numpy as np
import pytest
from builders import noisy_walks

import action_gap
from action_gap import DataError, Memory


def test_effects_are_found_under_a_baseline_that_also_drives_the_choice():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(6000, 3))
    actions = np.where(rng.random(6000) < 0.5, states[:, 0] > 0, rng.integers(3, size=6000))
    truth = 5 * states[:, :1] + np.column_stack([0 * actions, np.sign(states[:, 1]), 0 * actions - 0.5]) + 100
    rewards = truth[np.arange(6000), actions] + rng.normal(size=6000)
    logs = Memory.from_arrays(states, actions, rewards, terminated=np.ones(6000, bool))
    values = action_gap.fit(logs, algo="effects").policy().q_values(states)
    assert np.median(np.abs(np.diff(values) - np.diff(truth))) < 0.1
    assert np.median(np.abs(values - truth)) < 0.3


def test_a_feature_that_can_hardly_be_split_leaves_the_mean_effect():
    actions = np.arange(200) % 2
    logs = Memory.from_arrays(1.0 * (np.arange(200) < 6), actions, 3.0 * actions, terminated=np.ones(200, bool))
    assert np.diff(action_gap.learn(logs, algo="effects").q_values([0.0])) == pytest.approx(3, abs=0.2)


def test_longer_episodes_are_refused():
    with pytest.raises(DataError, match="needs one-step logs"):
        action_gap.learn(noisy_walks(20), algo="effects")
