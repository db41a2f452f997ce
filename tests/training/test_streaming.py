from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from builders import NEXT, REWARDS, small_mdp, table_spec

from action_gap import DataError, Dataset, Memory, Run, fit, tabular
from action_gap.data import dataset, parquet
from action_gap.runs.workspace import Workspace
from action_gap.training.streaming import ShardFeed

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
    with pytest.raises(DataError, match=r"planner cannot stream, and needs about 0\.0028 GB for these 12,800 rows"):
        fit("logs.parquet", algo="planner", max_memory=0.001)


@pytest.mark.parametrize("episodes", [50, 100, 1000])
def test_a_shard_mixes_all_steps_and_both_ends_of_the_file(episodes):
    episode, step = np.divmod(np.arange(8 * episodes), 8)
    Memory.from_arrays(step, step * 0, 1.0 * (episode >= episodes / 2), episode=episode).save("logs.parquet")
    loaded = []
    loop = SimpleNamespace(rows=400, batch_size=8, step=0, load=loaded.append)
    with closing(ShardFeed(Dataset("logs.parquet"), lambda part: part, 0)) as feed:
        for _ in range(5):
            loop.step = feed.serve(loop, lambda part: (part.steps, part.rewards))
    assert len(loaded) == 5
    for steps, rewards in loaded:
        assert np.bincount(steps, minlength=8).min() > 25
        assert rewards.mean() == pytest.approx(0.5, abs=0.01)
