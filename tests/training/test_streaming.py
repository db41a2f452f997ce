from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from builders import NEXT, REWARDS, small_mdp, table_spec

from action_gap import DataError, Dataset, Memory, Run, fit, tabular
from action_gap.data import dataset, parquet
from action_gap.offline.configs import FqiConfig
from action_gap.runs.workspace import Workspace
from action_gap.training import streaming
from action_gap.training.preparation import prepare

pytestmark = pytest.mark.usefixtures("blank_plots")

STREAMED = {"max_memory": 1e-6, "hidden": (16,), "batch_size": 64, "gamma": 0.8}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(dataset, "PART_CELLS", 4000)
    monkeypatch.setattr(parquet, "ROW_GROUP", 400)


@pytest.fixture
def sorted_logs():
    """No part holds more than one of the small problem's transitions."""
    state, action = np.divmod(np.repeat(range(8), 1600), 2)
    ends = {"next_observations": NEXT[state, action], "truncated": np.ones(len(state), bool)}
    memory = Memory.from_arrays(state, action, REWARDS[state, action], spec=table_spec(4, 2), **ends)
    memory.save("logs.parquet")
    return memory


@pytest.mark.ci
def test_a_streamed_fit_learns_from_every_part(sorted_logs):
    run = fit("logs.parquet", steps=3000, **STREAMED)
    assert len(list(Dataset("logs.parquet").parts())) == 32
    assert run.summary["streamed"]
    np.testing.assert_allclose(run.policy().q_values(range(4)), tabular.solve(small_mdp(0.8)), atol=0.05)
    assert (run.config["dataset"]["hash"], run.config["dataset"]["rows"]) == (sorted_logs.fingerprint(), 12_800)
    assert len(Memory.load(run.path / "held_out.parquet")) > 100


def test_an_action_taken_once_keeps_its_value_and_its_reward_is_within_the_bounds():
    rare = np.arange(20_000) == 12_345
    Memory.from_arrays(np.zeros(20_000), rare.astype(int), 50.0 * rare, terminated=~rare | rare).save("logs.parquet")
    run = fit("logs.parquet", steps=100, min_support=0, **STREAMED)
    assert np.isfinite(run.policy().q_values([[0]])).all()
    assert not run.summary["warnings"]


@pytest.mark.slow
def test_a_streamed_fit_resumes_exactly(pendulum, monkeypatch):
    pendulum.save("logs.parquet")
    options = STREAMED | {"algo": "regression", "irresolution": 5, "steps": 40, "checkpoint_seconds": 0}
    whole, save = fit("logs.parquet", **options), Workspace.save

    def stop_half_way(space, state):
        save(space, state)
        if state["progress"]["step"] == 21:
            raise KeyboardInterrupt

    monkeypatch.setattr(Workspace, "save", stop_half_way)
    with pytest.raises(KeyboardInterrupt):
        fit("logs.parquet", out="run", **options)
    fit("logs.parquet", out="run", resume=True, **options)
    assert Run("run").irresolution == 5
    np.testing.assert_array_equal(*(run.policy().q_values(pendulum.observations) for run in (whole, Run("run"))))


def test_a_learner_that_cannot_stream_states_its_need(sorted_logs):
    with pytest.raises(DataError, match=r"cannot stream, and needs about 0\.0028 GB for these 12,800 rows"):
        fit("logs.parquet", algo="planner", max_memory=0.001)


def save_episodes(lengths, rewards):
    """One state and one action. Each episode earns its own reward at every step."""
    episode = np.repeat(range(len(lengths)), lengths)
    zeros = np.zeros(len(episode), int)
    Memory.from_arrays(zeros, zeros, np.asarray(rewards, float)[episode], episode=episode).save("logs.parquet")


def streamed(holdout=None, seed=0):
    config = FqiConfig(irresolution=1, gamma=0.8, seed=seed)
    return prepare(Dataset("logs.parquet"), "fqi", config, None, holdout, 1e-9)


def shards(data, numbers, rows=lambda part: (part.episode_ids, part.steps, part.rewards)):
    """What a loop is given as it goes through these shards."""
    loaded, size = [], len(data.traced["train"])
    loop = SimpleNamespace(rows=size, batch_size=size, load=loaded.append)
    with closing(data.feed):
        for loop.step in numbers:
            data.feed.serve(loop, rows)
    assert [len(shard[0]) for shard in loaded] == [size] * len(numbers)
    return loaded


@pytest.mark.parametrize("episodes", [50, 100, 1000])
def test_a_shard_mixes_all_steps_and_both_ends_of_the_file(episodes):
    save_episodes([8] * episodes, np.arange(episodes) >= episodes / 2)
    for _, steps, rewards in shards(streamed(holdout=0), range(5)):
        assert np.bincount(steps, minlength=8).min() > len(steps) / 12
        assert rewards.mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.ci
@pytest.mark.parametrize("seed", [0, 1])
def test_a_behaviour_at_the_end_of_the_file_has_its_share_of_the_fitted_value(seed, monkeypatch):
    """It fills 4 of 64 parts, so any 8 parts would give it either no weight or too much."""
    monkeypatch.setattr(dataset, "PART_CELLS", 40_000)  # so that a shard outlasts most of the fit, as large ones do
    monkeypatch.setattr(parquet, "ROW_GROUP", 4000)
    rewards = 1.0 * (np.arange(256_000) >= 240_000)
    Memory.from_arrays(rewards * 0, np.zeros(256_000, int), rewards, terminated=rewards >= 0).save("logs.parquet")
    run = fit("logs.parquet", steps=300, lr=0.02, seed=seed, **STREAMED)
    assert run.policy().q_values([[0]])[0, 0] == pytest.approx(1 / 16, abs=0.015)


def test_every_shard_gives_long_episodes_their_share_of_the_rows():
    """A part has two of the long ones, and the sample takes one, which is four times their share."""
    save_episodes([4] * 5800 + [200] * 12, [0] * 5800 + [1] * 12)
    for _, _, rewards in shards(streamed(holdout=0), range(12)):
        assert rewards.mean() == pytest.approx(6 / 64, abs=0.002)


def test_the_sample_and_the_held_out_episodes_come_from_the_whole_file():
    save_episodes([1] * 25_600, np.arange(25_600) // 6400)
    data = streamed()
    for episodes, tolerance in ((data.traced["train"], 0.02), (data.held_out.memory, 0.07)):
        np.testing.assert_allclose(np.bincount(episodes.rewards.astype(int)) / len(episodes), 0.25, atol=tolerance)


def test_shards_come_to_hold_every_episode_but_the_held_out_ones():
    save_episodes([8] * 1600, range(1600))
    data = streamed()
    seen = np.concatenate([episodes for episodes, _, _ in shards(data, range(40))])
    np.testing.assert_array_equal(np.setdiff1d(range(1600), seen), np.unique(data.held_out.memory.episode_ids))


def test_a_shard_does_not_depend_on_those_before_it():
    save_episodes([8] * 1600, range(1600))
    in_turn, numbers = shards(streamed(), range(12)), [11, 2, 3, 0, 7]
    for number, shard in zip(numbers, shards(streamed(), numbers), strict=True):
        np.testing.assert_array_equal(shard, in_turn[number])
    assert not np.array_equal(shards(streamed(seed=1), [7])[0], in_turn[7])


def test_the_first_shard_reads_nothing_and_each_later_one_a_few_parts(monkeypatch):
    save_episodes([8] * 1600, range(1600))
    data, read = streamed(), []
    monkeypatch.setattr(streaming, "read_part", lambda logs, part: read.append(part) or dataset.read_part(logs, part))
    monkeypatch.setattr(data.feed, "close", data.feed._reader.shutdown)  # which lets it finish the shard after
    shards(data, range(3))
    assert len(read) == len(set(read)) == 24


def test_parts_with_nothing_to_learn_from_take_no_share():
    save_episodes([8] * 1600, np.arange(1600) // 400)
    for (rewards,) in shards(streamed(holdout=0), range(6), lambda part: (part.rewards[part.rewards > 1],)):
        assert rewards.mean() == pytest.approx(2.5, abs=0.01)
