import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from builders import episode, table_spec

from action_gap import ActionGapWarning, DataError, Memory, Recorder, generate, spec_from_spaces


def two_episodes(**more):
    return Memory.from_arrays(
        [0.0, 1, 2, 100, 101], [5, 7, 7, 5, 5], [1.0, 2, 3, 4, 5], episode=[3, 3, 3, 8, 8], **more
    )


def test_views_line_up_and_never_cross_an_episode():
    memory = two_episodes()
    states, actions = memory.state_actions
    assert states.ravel().tolist() == [0, 1, 2, 100, 101]
    assert memory.spec.actions.decode(actions).tolist() == [5, 7, 7, 5, 5]
    np.testing.assert_array_equal(memory.next_observations.ravel(), [1, 2, np.nan, 101, np.nan])
    assert memory.steps.tolist() == [0, 1, 2, 0, 1]
    assert memory.episode_returns().tolist() == [6, 9]
    assert [len(part) for part in memory.episodes()] == [3, 2]
    assert memory.info()["usable_transitions"] == 3


def test_a_memory_cannot_be_changed_through_its_inputs_or_its_views():
    rewards = np.array([1.0, 2.0])
    memory = episode(rewards)
    rewards[0] = 99
    assert memory.rewards[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        memory.rewards[0] = 5


def test_discount_is_zero_only_at_termination_and_termination_wins():
    memory = Memory.from_arrays(
        [0.0, 1, 2, 3],
        [0] * 4,
        [1.0] * 4,
        next_observations=[1.0, 2, 3, 4],
        terminated=[0, 0, 1, 1],
        truncated=[0, 1, 0, 1],
    )
    batch = memory.transitions(0.9)
    assert batch.discount.tolist() == [0.9, 0.9, 0, 0]
    assert batch.last.tolist() == [False, True, True, True]


@pytest.mark.parametrize("horizon", [1, 2, 3, 7, float("inf")])
def test_returns_equal_a_plain_sum(horizon):
    memory = generate("cartpole", 3)
    memory = Memory.from_pandas(memory.to_pandas().assign(reward=np.random.default_rng(0).normal(size=len(memory))))
    expected = [
        sum(0.9**i * reward for i, reward in enumerate(part.rewards[start:]) if i < horizon)
        for part in memory.episodes()
        for start in range(len(part))
    ]
    np.testing.assert_allclose(memory.returns(0.9, horizon), expected)


def test_returns_do_not_jump_over_rows_that_were_filtered_out():
    memory = episode([1.0, 2, 4, 8, 16], terminated=True).select([0, 1, 3, 4])
    np.testing.assert_array_equal(memory.returns(1, 2), [3, np.nan, 24, 16])


def test_recorder_keeps_extras_and_refuses_a_jump():
    recorder = Recorder()
    recorder.add([0.0], 1, 1.0, [1.0], extras={"cost": 2.5})
    with pytest.raises(DataError, match="does not continue"):
        recorder.add([5.0], 1, 1.0, [6.0])
    recorder.add([1.0], 0, 2.0, [2.0], terminated=True)
    recorder.add([9.0], 0, 3.0, [10.0])
    memory = recorder.memory()
    assert memory.episode_returns().tolist() == [3, 3]
    assert memory.truncated.tolist() == [False, False, True]
    np.testing.assert_array_equal(memory.extras["cost"], [2.5, np.nan, np.nan])


def test_dict_and_tuple_observations_get_named_columns_in_any_key_order():
    spaces = gym.spaces
    space = spaces.Dict(speed=spaces.Box(-1, 1, (2,)), pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)]))
    spec = spec_from_spaces(space, spaces.Box(-1, 1, (2,)))
    recorder = Recorder(spec)
    recorder.add({"speed": [0.5, 0.25], "pair": (2, [1.0])}, [0.5, -1], 0, {"pair": (0, [0.0]), "speed": [0, 1]})
    row = Memory.load(recorder.memory().to_bytes()).to_pandas().iloc[0]
    assert (row.obs_pair_0, row.obs_speed_1, row.next_obs_speed_1, row.action_1) == (2, 0.25, 1, -1)


def test_a_frame_without_metadata_is_enough():
    frame = pd.DataFrame({"episode": [1, 0, 0], "step": [0, 1, 0], "obs_x": [5.0, 1, 0], "action": ["up", "up", "no"]})
    frame = frame.assign(reward=[3.0, 2, 1], next_obs_x=frame.obs_x + 1, terminated=False, truncated=[1, 1, 0])
    memory = Memory.from_pandas(frame.assign(who=["c", "b", "a"]))
    assert memory.spec.actions.decode(memory.actions).tolist() == ["no", "up", "up"]
    assert memory.extras["who"].tolist() == ["a", "b", "c"]


def test_split_and_merge_keep_whole_episodes(pendulum):
    first, second = pendulum.split(0.25, seed=1)
    assert (first.episode_count, second.episode_count) == (9, 3)
    assert not set(first.episode_ids) & set(second.episode_ids)
    merged = Memory.merge([first, second, second])
    assert merged.episode_count == 15
    expected = np.concatenate([part.episode_returns() for part in (first, second, second)])
    np.testing.assert_array_equal(merged.episode_returns(), expected)


def test_merge_refuses_unlike_datasets_and_forgets_what_differs(pendulum):
    with pytest.raises(DataError, match="different spaces"):
        Memory.merge([pendulum, two_episodes()])
    with pytest.raises(DataError, match="downsampled differently"):
        Memory.merge([pendulum, pendulum.downsample(2)])
    with pytest.warns(ActionGapWarning, match="different environments"):
        merged = Memory.merge([pendulum, generate("pendulum", 1, env_kwargs={"g": 5}, balance=False)])
    assert merged.metadata.environment is None


def test_bins_move_actions_to_the_nearest_level():
    binned = episode([0.0] * 4, [0.0, 24.0, 26.0, 100.0]).discretize(3)
    assert binned.spec.actions.decode(binned.actions).ravel().tolist() == [0, 0, 50, 100]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, np.nan]}, "reward has NaN or null at row 1"),
        ({"rewards": [1e300, 0]}, "reward has 1e.300 at row 0"),
        ({"observations": [0, np.inf]}, "obs_state has inf at row 1"),
        ({"observations": [0, 4]}, "obs_state has 4.0 at row 1"),
        ({"actions": [0, 2]}, "action has 2 at row 1"),
        ({"actions": [0]}, "differ in length"),
        ({"terminated": [0, 2]}, "terminated has 2 at row 1"),
        ({"terminated": None}, "Nothing marks the episodes"),
        ({"extras": {"reward": [1, 2]}}, "name of a standard column"),
    ],
)
def test_bad_values_are_named_by_column_and_row(change, message):
    arrays = {"observations": [0, 1], "actions": [0, 1], "rewards": [0, 0], "terminated": [0, 1]}
    with pytest.raises(DataError, match=message):
        Memory.from_arrays(**arrays | change, spec=table_spec(3, 2))


def test_limits_on_features_and_actions():
    assert len(Memory.from_arrays(np.zeros((1, 4096)), [0], [0], terminated=[1]).spec.features) == 4096
    assert Memory.from_arrays(np.zeros((1, 4097)), [0], [0], terminated=[1]).spec.picture.shape == (4097,)
    with pytest.raises(DataError, match="5,000 discrete actions"):
        episode(np.zeros(5000), np.arange(5000))


def test_observations_that_are_no_batch_are_refused_with_the_way_out():
    spec = Memory.from_arrays([[0.5, 1]], [0], [0], terminated=[True]).spec
    with pytest.raises(DataError, match=r"shape is \(2,\), so put one observation in a list"):
        spec.flatten_batch([0.5, 1])
    with pytest.raises(DataError, match=r"lacks the columns obs_1\.$"):
        spec.flatten_batch(pd.DataFrame({"obs_0": [0.5], "1": [1]}))
