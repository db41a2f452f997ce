import csv
import tempfile
from pathlib import Path

import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import action_gap
from action_gap import DataError, Memory, export_dataset, import_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EPISODES = st.lists(
    st.tuples(
        st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=7),
        st.sampled_from([(True, False), (False, True), (True, True)]),
        st.booleans(),
    ),
    min_size=1,
    max_size=4,
)


def log_of(episodes, hold):
    """Each episode is its rewards, its last flags, and whether its end state was logged."""
    rows = []
    for number, (rewards, flags, has_end_state) in enumerate(episodes):
        for step, reward in enumerate(rewards):
            is_last, state = step == len(rewards) - 1, 100 * number + step / 3
            reached = 100 * number + (step + 1) / 3 if has_end_state or not is_last else np.nan
            rows.append((number, step, state, step // hold % 2, reward, reached, *np.logical_and(flags, is_last)))
    return pd.DataFrame(rows, columns=["episode", "step", "x", "action", "reward", "y", "terminated", "truncated"])


@given(EPISODES, st.integers(1, 3), st.sampled_from(["minari", "d4rl", "csv"]))
def test_import_export_and_downsampling_conserve_rows_and_discounted_returns(episodes, hold, kind):
    frame = log_of(episodes, hold)
    memory = import_dataset(frame.sample(frac=1, random_state=0), obs="x", next_obs="y")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, {"minari": "log-v0", "d4rl": "log.h5", "csv": "log.csv"}[kind])
        export_dataset(memory, path, format=kind)
        back = import_dataset(path)
    assert len(back) == len(frame)
    pd.testing.assert_frame_equal(back.to_pandas(), memory.to_pandas())
    coarse = back.downsample(hold, gamma=0.9)
    assert coarse.durations.sum() == len(frame)
    expected = [np.polyval(rewards[::-1], 0.9) for rewards, *_ in episodes]
    np.testing.assert_allclose(coarse.returns(0.9)[coarse.steps == 0], expected, atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_real_minari_loads_an_export(cli, monkeypatch, env):
    memory = action_gap.generate(env, 3, behaviour="uniform")
    memory.save("log.parquet")
    assert cli("export", "log.parquet", "store/log-v0", "--format", "minari").status == 0
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    dataset = minari.load_dataset("log-v0")
    assert dataset.total_steps == len(memory)
    for mine, theirs in zip(memory.episodes(), dataset, strict=True):
        states = memory.spec.flatten_batch(theirs.observations)
        np.testing.assert_array_equal(states, np.vstack([mine.observations[:1], mine.next_observations]))
        np.testing.assert_array_equal(theirs.actions, mine.actions)
        np.testing.assert_array_equal(theirs.rewards, mine.rewards)
        np.testing.assert_array_equal([theirs.terminations, theirs.truncations], [mine.terminated, mine.truncated])
        assert theirs.actions[0] in dataset.action_space
    back = import_dataset("store/log-v0")
    assert (back.fingerprint(), back.spec) == (memory.fingerprint(), memory.spec)


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_what_real_minari_writes_is_imported_without_its_padding(monkeypatch, tmp_path, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pair = spaces.Tuple([spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (1,))])
    buffers = [
        EpisodeBuffer(
            observations={"place": np.float32([[n, 0], [n, 1], [n, 2]]), "pair": ([0, 1, 2], np.ones((3, 1), "f4"))},
            actions=[5, 6],
            rewards=[float(n), 0.5],
            terminations=[False, n % 2 == 0],
            truncations=[False, n % 2 == 1],
        )
        for n in range(12)
    ]
    minari.create_dataset_from_buffers(
        "theirs-v0",
        buffers,
        observation_space=spaces.Dict(place=spaces.Box(0, 20, (2,)), pair=pair),
        action_space=spaces.Discrete(2, start=5),
        data_format=storage,
    )
    frame = (memory := import_dataset("theirs-v0")).to_pandas()
    assert memory.episode_returns().tolist() == [n + 0.5 for n in range(12)]
    assert memory.spec.actions.decode(memory.actions).tolist() == [5, 6] * 12
    assert frame.next_obs_place_1.tolist() == frame.next_obs_pair_0.tolist() == [1, 2] * 12
    assert memory.terminated.tolist() == [False, True, False, False] * 6
    assert memory.truncated.tolist() == [False, False, False, True] * 6


def test_the_d4rl_arrays_stand_without_our_own_record():
    memory = action_gap.generate("CartPole-v1", 8, behaviour="uniform", env_kwargs={"max_episode_steps": 20})
    export_dataset(memory, "log.h5")
    with h5py.File("log.h5", "a") as file:
        assert set(file) >= {"observations", "actions", "rewards", "terminals", "timeouts", "next_observations"}
        del file["metadata"]
    back = import_dataset("log.h5")
    assert 0 < memory.terminated.sum() < 8
    for name in ("observations", "next_observations", "actions", "rewards", "terminated", "steps"):
        np.testing.assert_array_equal(getattr(back, name), getattr(memory, name))


def test_text_in_a_csv_stays_text():
    texts = ["=1+1", "+SUM(A1)", "@home", "-2", "007", "1/2", "TRUE", "'quoted", 'plain, "words"']
    memory = Memory.from_arrays(
        range(9), ["=up", "down", "down"] * 3, [-1.0] * 9, episode=[0] * 9, extras={"=a": texts}
    )
    export_dataset(memory, "log.csv")
    rows = list(csv.DictReader(Path("log.csv").read_text("utf-8-sig").splitlines()))
    assert [row["'=a"] for row in rows] == [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert (rows[0]["action_label"], rows[0]["reward"]) == ("'=up", "-1")
    back = import_dataset("log.csv")
    assert (back.extras["=a"].tolist(), back.spec.actions) == (texts, memory.spec.actions)


def test_an_export_never_replaces_a_folder_of_other_files(pendulum):
    Path("thesis/chapter").mkdir(parents=True)
    with pytest.raises(DataError, match="other files"):
        export_dataset(pendulum, "thesis", format="minari", force=True)
