"""What boosting leaves unfitted is either made up for or reported."""

import numpy as np
import pytest

from action_gap import ActionGapWarning, Memory, learn


def few_trees(features, actions, rewards):
    memory = Memory.from_arrays(features, actions, rewards, terminated=np.ones(len(rewards), bool))
    return learn(memory, algo="trees", holdout=0, min_support=0, rounds=1, trees=5)


def test_trees_warn_when_they_blur_states_that_a_table_would_tell_apart():
    states, actions = np.divmod(np.arange(1200) % 400, 2)
    rewards = np.random.default_rng(0).normal(size=400)[2 * states + actions]
    with pytest.warns(ActionGapWarning, match="blur states.*`algo='tabular'"):
        few_trees(states, actions, rewards)


@pytest.mark.filterwarnings("error::action_gap.ActionGapWarning")
def test_noise_is_not_taken_for_blur():
    states, actions = np.divmod(np.arange(1200) % 400, 2)
    few_trees(states, actions, np.random.default_rng(0).normal(size=1200))


def test_trees_find_the_whole_cost_of_a_rare_action_under_heavy_noise():
    rng = np.random.default_rng(0)
    features, actions = rng.normal(size=(8000, 2)), 1 * (rng.random(8000) < 0.1)
    rewards = 5 * rng.normal(size=8000) - 4 * actions
    logged = rewards[actions == 1].mean() - rewards[actions == 0].mean()
    assert np.diff(few_trees(features, actions, rewards).q_values(features)).mean() == pytest.approx(logged, rel=0.06)
