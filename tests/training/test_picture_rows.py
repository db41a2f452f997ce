"""The pictures that a behaviour, an agent and a learner are shown, checked against Gymnasium's own stacking."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TransformObservation

import action_gap as ag
from action_gap.data import dataset as datasets
from action_gap.data import picture_cells
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task
from action_gap.training.choices import learner_config
from action_gap.training.pool import PicturePool
from action_gap.training.preparation import prepare


class Screen(gym.Env):
    """Noise, with the step in its first pixel and the reward to come in its second."""

    observation_space, action_space = gym.spaces.Box(0, 255, (6, 6), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length, self.screen = 0, self.np_random.integers(3, 40), np.zeros((6, 6), np.uint8)
        return self._drawn(), {}

    def step(self, action):
        self.time, reward = self.time + 1, float(self.screen[0, 1])
        return self._drawn(), reward, bool(self.time == self.length), False, {}

    def _drawn(self):
        self.screen[:] = self.np_random.integers(0, 256, (6, 6))  # in place, as emulators do
        self.screen[0, 0] = self.time
        return self.screen


class Watcher(ag.Policy):
    def __init__(self, spec, irresolution=1):
        self.spec, self.irresolution, self.seen = spec, irresolution, []

    def decide(self, features):
        self.seen += list(features)
        return features.reshape(len(features), -1)[:, 5].astype(int) % 2


def stacked_screen():
    return FrameStackObservation(TransformObservation(Screen(), np.copy, None), 3)


def as_set(pictures):
    return {picture.tobytes() for picture in pictures}


def test_an_environment_that_stacks_is_stored_as_one_that_does_not(tmp_path):
    plain = ag.generate(Screen, 5)
    (path,) = ag.generate_dataset(stacked_screen, out=tmp_path, episodes=5, eval_episodes=0)
    stacks = ag.Memory.load(path)
    assert plain.conform(plain.spec.stacked(3)).fingerprint() == stacks.fingerprint()
    assert len(stacks.observations.frames) == len(plain) + 5
    np.testing.assert_array_equal(plain.observations[:, 0, 1], plain.rewards)


@pytest.mark.parametrize("hold", [1, 2])
def test_a_policy_plays_on_the_stacks_that_it_would_learn_from(hold):
    policy = Watcher(Task.named(Screen).spec.stacked(3, hold), hold)
    logs = ag.generate(Screen, 5, behaviour=policy, epsilon=0)
    assert logs.spec.picture == ag.Picture((6, 6), "uint8")
    assert as_set(policy.seen) == as_set(logs.downsample(hold).conform(policy.spec).observations)
    ag.generate(Screen, 2, behaviour=policy, epsilon=0, counterfactual=[3])  # it checks that branches relive the log


def test_a_policy_of_flattened_pictures_still_plays():
    spec = Task.named(Screen).spec
    flat, whole = Watcher(spec.flattened()), Watcher(spec)
    assert ag.measure_returns(flat, Screen, 3).tolist() == ag.measure_returns(whole, Screen, 3).tolist()
    np.testing.assert_array_equal(np.array(flat.seen), np.float32(whole.seen).reshape(-1, 36), strict=True)
    assert ag.generate(Screen, 2, behaviour=flat).spec == ag.generate(Screen, 2, behaviour="random-net").spec == spec
    for policy, env in ((whole, stacked_screen), (whole, "cartpole")):
        with pytest.raises(ag.DataError, match="reads pictures of 6 x 6 uint8, but"):
            ag.measure_returns(policy, env, 1)


def test_an_agent_sees_the_stacks_of_its_record_and_resumes_them():
    def explore(seen, ages):
        return np.zeros(len(seen), int), np.zeros(len(seen))

    stream, resumed = (Stream(Task.named(Screen), 2, 2, 1.0, 0, True, 3) for _ in range(2))
    first = stream.play(15, explore).steps
    assert resumed.restore(stream.state())
    second = resumed.play(15, explore).steps
    logged = resumed.memory("dqn").conform(stream.spec).downsample(2)
    for name, found in (("observation", logged.observations), ("next_observation", logged.next_observations)):
        played = np.concatenate([getattr(first, name), getattr(second, name)])
        assert as_set(played.reshape(-1, 3, 6, 6)) == as_set(found)
    assert Stream(Task.named(stacked_screen), 1, 1, 1.0, 0).stacking.count == 3


@pytest.fixture
def in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "PART_PICTURE_BYTES", 1000)
    monkeypatch.setattr(picture_cells, "GROUP_BYTES", 500)
    logs = ag.generate(Screen, 60, hold=2)
    logs.save(tmp_path / "logs.parquet")
    return logs, ag.Dataset(tmp_path / "logs.parquet")


@pytest.mark.ci
def test_streamed_shards_hold_whole_stacks_of_all_but_the_held_out_episodes(in_parts):
    logs, stored = in_parts
    config = learner_config("fqi", {"frames": 3, "irresolution": 2, "batch_size": 8, "gamma": 1 / 2})
    data = prepare(stored, "fqi", config, None, None, 1e-4)
    assert len(data.traced["train"]) < len(logs) / 5
    assert data.source.hash == logs.fingerprint()

    class Loop:
        rows, batch_size, step, shards = len(data.traced["train"]), 8, 0, []
        load = shards.append

    loop = Loop()
    for _ in range(8):
        loop.step = data.feed.serve(loop, lambda rows: rows.transitions(1 / 2))
    data.feed.close()
    assert max(len(shard.observation.frames) for shard in loop.shards) < len(logs) / 3

    def steps(rows):
        return {
            (a.tobytes(), r, b.tobytes())
            for a, r, b in zip(rows.observation, rows.reward, rows.next_observation, strict=True)
        }

    learned = logs.select(~np.isin(logs.episode_ids, data.held_out.memory.episode_ids))
    wanted = steps(learned.conform(logs.spec.stacked(3, 2)).downsample(2, gamma=1 / 2).transitions(1 / 2))
    served = set().union(*map(steps, loop.shards))
    assert served <= wanted
    assert len(served) > 2 * len(steps(loop.shards[0]))


def test_the_pool_meets_new_rows_from_all_over_a_long_file():
    screens = ag.generate(Screen, 6).observations[:64]

    def read(part):
        return screens, part * 64 + np.arange(64)

    pool = PicturePool(1000, 1 / 125, read, 0)
    shards = [pool.shard(number, 512)[1] for number in range(20)]
    assert all(np.ptp(np.bincount(shard // 16_000, minlength=4)) <= 64 for shard in shards)
    assert len(np.unique(shards)) > 0.2 * np.size(shards)
    np.testing.assert_array_equal(PicturePool(1000, 1 / 125, read, 0).shard(19, 512)[1], shards[19])


def test_what_cannot_be_done_with_pictures_is_said_first(in_parts):
    logs, stored = in_parts
    for data, options, limit, message in (
        (logs, {"batch_size": 1000, "frames": 4}, 5e-4, "batch of 1,000 pictures .* 0.00058 GB.* lower `batch_size`"),
        (stored, {"batch_size": 1}, 1e-6, "An episode of 3. pictures"),
        (logs, {"min_support": 0.1}, 2, "is for features"),
        (ag.generate("cartpole", 2), {"frames": 2}, 2, "stacks pictures, and these observations are features"),
    ):
        with pytest.raises(ag.ActionGapError, match=message):
            prepare(data, "fqi", learner_config("fqi", {"gamma": 0.9, "irresolution": 1} | options), None, None, limit)


@pytest.fixture
def long_episodes(tmp_path, monkeypatch):
    """Each is cut off after 200 steps, and a stream's sample has room for about 10 of those."""
    monkeypatch.setattr(datasets, "PART_PICTURE_BYTES", 400)
    monkeypatch.setattr(picture_cells, "GROUP_BYTES", 500)
    rng, episode = np.random.default_rng(0), np.arange(4000) // 200
    screens, rewards = rng.integers(256, size=(4000, 6, 6), dtype=np.uint8), rng.random(4000)
    rewards[2450] = 1000
    logs = ag.Memory.from_arrays(screens, rng.integers(2, size=4000), rewards, episode=episode)
    logs.save(tmp_path / "logs.parquet")
    return logs, ag.Dataset(tmp_path / "logs.parquet")


@pytest.mark.parametrize("horizon", [30, np.inf])
def test_a_streamed_regression_knows_the_returns_of_each_stretch_of_its_sample(long_episodes, horizon):
    logs, stored = long_episodes
    config = learner_config("regression", {"irresolution": 1, "batch_size": 8, "gamma": 0.9, "horizon": horizon})
    sample = prepare(stored, "regression", config, None, 0, 5e-4).traced["train"]
    returns, places = sample.returns(0.9, horizon), 200 * sample.episode_ids + sample.steps
    known = ~np.isnan(returns)
    assert set(sample.episode_ids[known]) == set(sample.episode_ids)
    np.testing.assert_allclose(returns[known], logs.returns(0.9, horizon)[places[known]])
    assert 2450 in places[known]
    with pytest.raises(ag.DataError, match=r"Regression on episodes .* lower `horizon`"):
        prepare(stored, "regression", config, None, 0, 2.4e-5)


def test_a_sample_of_held_out_pictures_has_real_stacks_and_no_episode_for_being_extreme(long_episodes):
    logs, stored = long_episodes
    config = learner_config("fqi", {"irresolution": 1, "frames": 3, "batch_size": 8, "gamma": 0.9})
    sample = prepare(logs, "fqi", config, stored.path, None, 5e-4).traced["held_out"]
    assert len(sample) < 200 and sample.rewards.max() < 1
    whole = logs.conform(sample.spec).observations
    np.testing.assert_array_equal(sample.observations, whole[200 * sample.episode_ids + sample.steps])
