import gymnasium as gym
import numpy as np
import pytest
from builders import episode
from hypothesis import given
from hypothesis import strategies as st

from action_gap import ActionGapWarning, DataError, Memory, UsageError, generate
from action_gap.envs.collector import TRAIN_STREAM, episode_seeds

ONE_TO_SEVEN = [1.0, 2, 3, 4, 5, 6, 7]
HELD = [0, 0, 0, 1, 1, 1, 0]


def test_the_worked_example():
    memory = episode(ONE_TO_SEVEN, HELD, terminated=True)
    plain, discounted = memory.downsample(3), memory.downsample(3, gamma=0.9)
    assert plain.rewards.tolist() == [6, 15, 7]
    assert plain.durations.tolist() == [3, 3, 1]
    assert plain.observations.ravel().tolist() == [0, 3, 6]
    assert plain.next_observations.ravel().tolist() == [3, 6, 7]
    assert plain.terminated.tolist() == [False, False, True]
    np.testing.assert_allclose(discounted.rewards, [5.23, 13.36, 7])
    np.testing.assert_allclose(discounted.transitions(0.9).discount, [0.729, 0.729, 0])
    assert memory.returns(0.9)[0] == pytest.approx(18.689527) == discounted.returns(0.9)[0]
    assert discounted.info()["mean_return"] == 28


def test_held_data_downsamples_to_a_rollout_through_repeat_action():
    coarse = generate("CartPole-v1", 4, hold=3, seed=5).downsample(3)
    env = gym.wrappers.RepeatAction(gym.make("CartPole-v1"), 3)
    for part, seed in zip(coarse.episodes(), episode_seeds(5, TRAIN_STREAM, range(4))[0], strict=True):
        env.reset(seed=seed)
        observations, rewards, terminated, _, _ = zip(*(env.step(int(a)) for a in part.actions), strict=True)
        np.testing.assert_array_equal(observations, part.next_observations)
        assert (list(rewards), list(terminated)) == (part.rewards.tolist(), part.terminated.tolist())


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 4), st.integers(1, 4), st.floats(0.1, 1))
def test_two_downsamplings_equal_one_and_conserve_steps_and_returns(lengths, first, second, gamma):
    rng = np.random.default_rng(0)
    memory = Memory.merge([episode(rng.normal(size=length)) for length in lengths])
    once = memory.downsample(first * second, gamma=gamma)
    twice = memory.downsample(first, gamma=gamma).downsample(first * second, gamma=gamma)
    np.testing.assert_allclose(twice.rewards, once.rewards, atol=1e-12)
    assert once.durations.sum() == sum(lengths)
    np.testing.assert_allclose(once.returns(gamma)[once.steps == 0], memory.returns(gamma)[memory.steps == 0])


def test_mixed_windows_give_their_share_and_the_ways_out(pendulum):
    with pytest.raises(DataError, match=r"% of windows.*exactly at 1, 2, 5, 10.*`mixed.*--hold 3.*pfqi"):
        pendulum.downsample(3)
    memory = episode(ONE_TO_SEVEN, HELD)
    with pytest.warns(ActionGapWarning, match="25.0% of windows"):
        assert memory.downsample(2, mixed="first").rewards.tolist() == [3, 7, 11, 7]
    with pytest.warns(ActionGapWarning, match="dropped"):
        assert memory.downsample(2, mixed="drop").rewards.tolist() == [3, 11, 7]


def test_extras_follow_their_reducers():
    extras = dict.fromkeys(("first", "last", "sum", "mean", "max"), ONE_TO_SEVEN) | {"text": list("abcdefg")}
    coarse = episode(ONE_TO_SEVEN, HELD, extras=extras).downsample(3, reducers={n: n for n in list(extras)[1:5]})
    assert [column[1] for column in coarse.extras.values()] == [4, 6, 15, 5, 6, "d"]


def test_probabilities_multiply_over_decisions_and_not_over_held_steps():
    memory = generate("CartPole-v1", 20, hold=2)
    assert set(memory.downsample(2).extras["action_prob"]) == {0.5}
    with pytest.warns(ActionGapWarning):
        coarse = memory.downsample(4, mixed="drop")
    assert set(coarse.extras["action_prob"][coarse.durations > 2]) == {0.25}


def test_impossible_requests(pendulum):
    for irresolution in (0, -1, 2.5):
        with pytest.raises(UsageError, match="`irresolution"):
            pendulum.downsample(irresolution)
    with pytest.raises(DataError, match="multiple"):
        pendulum.downsample(2).downsample(5)
    with pytest.raises(DataError, match=r"summed with gamma 0\.9"):
        pendulum.downsample(2, gamma=0.9).downsample(10, gamma=0.99)
