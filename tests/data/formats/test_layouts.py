"""Other tools' layouts, whole and damaged."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from action_gap import ActionGapWarning, DataError, import_dataset

STATES = np.arange(10.0).reshape(5, 2)
ACTIONS, REWARDS = np.array([0, 1, 1, 0, 1]), np.arange(1.0, 6)
FLAT = {"observations": STATES, "actions": ACTIONS, "rewards": REWARDS, "terminals": [0, 1, 0, 0, 0]}
D4RL = FLAT | {"timeouts": np.zeros(5)}


def write(name, arrays):
    if name.endswith(".npz"):
        np.savez(name, **arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays)
    return name


def assert_is_the_log(memory, terminated=(1,)):
    """Episodes of two steps and three."""
    assert memory.steps.tolist() == [0, 1, 0, 1, 2]
    np.testing.assert_array_equal(memory.observations, STATES)
    np.testing.assert_array_equal(memory.actions, ACTIONS)
    np.testing.assert_array_equal(memory.rewards, REWARDS)
    assert tuple(np.flatnonzero(memory.terminated)) == terminated
    assert set(np.flatnonzero(memory.truncated)) == {1, 4} - set(terminated)


@pytest.mark.parametrize("name", ["log.h5", "log.npz"])
def test_d4rl(name):
    columns = {"rewards": REWARDS[:, None], "terminals": np.float32(FLAT["terminals"])[:, None]}
    memory = import_dataset(write(name, D4RL | columns | {"infos/goal": STATES, "metadata/weights": np.ones(5)}))
    assert_is_the_log(memory)
    assert list(memory.extras) == ["goal"]


def test_old_d4rl_needs_a_horizon():
    with pytest.raises(DataError, match="`horizon"):
        import_dataset(write("log.h5", FLAT))
    assert_is_the_log(import_dataset("log.h5", horizon=3))
    assert import_dataset("log.h5", horizon=2).steps.tolist() == [0, 1, 0, 1, 0]


def test_d3rlpy_1():
    more = {"actions": np.float32(ACTIONS), "episode_terminals": [0, 1, 0, 0, 1], "discrete_action": True}
    more["version"] = b"1.0"
    assert_is_the_log(import_dataset(write("log.h5", FLAT | more)))


def test_d3rlpy_2():
    arrays = {"version": "2.1", "num_episodes": 2, "columns": ["observations", "actions", "rewards", "terminated"]}
    for index, rows in enumerate([slice(2), slice(2, 5)]):
        columns = {"observations": STATES, "actions": ACTIONS[:, None], "rewards": REWARDS[:, None]}
        arrays |= {f"{name}_{index}": column[rows] for name, column in columns.items()}
        arrays[f"terminated_{index}"] = index == 0
    assert_is_the_log(import_dataset(write("log.h5", arrays)))


def test_minari_0_4_keeps_its_metadata_in_the_hdf5_file():
    Path("log-v0/data").mkdir(parents=True)
    box = {"type": "Box", "dtype": "float32", "shape": [2], "low": [-np.inf] * 2, "high": [np.inf] * 2}
    spaces = {"observation_space": box, "action_space": {"type": "Discrete", "dtype": "int64", "start": 0, "n": 2}}
    with h5py.File(path := Path("log-v0/data/main_data.hdf5"), "w") as file:
        file.attrs.update({name: json.dumps(space) for name, space in spaces.items()}, total_episodes=2, total_steps=5)
        for index, rows in enumerate([np.arange(2), np.arange(2, 5)]):
            arrays = {"observations": STATES[[*rows, 0]], "actions": ACTIONS[rows], "rewards": REWARDS[rows]}
            file.create_group(f"episode_{index}").update(arrays, terminations=rows == 1, truncations=rows == 4)
    Path("renamed.hdf5").write_bytes(path.read_bytes())
    for source in ("log-v0", "log-v0/data", path, "renamed.hdf5"):
        assert_is_the_log(import_dataset(source))
    with h5py.File(path, "a") as file:
        del file["episode_1"]
    with pytest.raises(DataError, match="the metadata counts 2"):
        import_dataset("log-v0")
    with h5py.File(path, "a") as file:
        file.attrs.clear()
    with pytest.raises(DataError, match=r"Copy the metadata\.json"):
        import_dataset("log-v0")


def test_stable_baselines_says_what_it_assumed():
    arrays = {"obs": STATES, "actions": ACTIONS[:, None], "rewards": REWARDS, "episode_starts": [1, 0, 1, 0, 0]}
    memory = import_dataset(write("log.npz", arrays | {"episode_returns": [3, 12]}))
    assert_is_the_log(memory, terminated=())
    assert any("cannot tell termination from truncation" in note for note in memory.metadata.notes)


def test_rllib_columns_and_its_pickled_observations():
    frame = pd.DataFrame({"eps_id": list("aabbb"), "obs": STATES.tolist(), "new_obs": (STATES + 2).tolist()})
    frame = frame.assign(actions=ACTIONS, rewards=REWARDS, terminateds=np.arange(5) == 1, truncateds=np.arange(5) == 4)
    frame.to_parquet("log.parquet")
    assert_is_the_log(import_dataset("log.parquet"))
    frame.assign(obs="BCJNGGhAmAAAAAAAAAC").to_parquet("packed.parquet")
    with pytest.raises(DataError, match=r"output_compress_columns=\[\]"):
        import_dataset("packed.parquet")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_action_gap_rl_pickle(protocol):
    states, rewards = np.arange(12.0).reshape(2, 3, 2), np.asfortranarray([[1.0, 2], [3, 4]])
    extras = {"pi0_h=5/R0": rewards * 10, "odd": np.ones((3, 2))}
    Path("log.pkl").write_bytes(pickle.dumps((states, np.array([[[0], [1]], [[1], [1]]]), rewards, extras), protocol))
    with pytest.warns(ActionGapWarning, match="odd"):
        memory = import_dataset("log.pkl")
    assert memory.next_observations[:, 0].tolist() == [2, 4, 8, 10]
    assert memory.truncated.tolist() == [False, True, False, True]
    assert memory.extras["pi0_h=5/R0"].tolist() == [10, 20, 30, 40]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code():
    Path("log.pkl").write_bytes(pickle.dumps((MakesAFolder(),)))
    Path("inside.pkl").write_bytes(pickle.dumps((np.array([MakesAFolder()]),)))
    write("log.npz", D4RL | {"infos": np.array([MakesAFolder()] * 5)})
    for name in ("log.pkl", "inside.pkl", "log.npz"):
        with pytest.raises(DataError, match="run code"):
            import_dataset(name)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["log.h5", "log.npz", "log.parquet", "log.pkl"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"a,b\n1,2\n"], ids=["cut", "text"]
)
def test_a_truncated_or_mislabelled_file(cli, name, damage):
    if name == "log.parquet":
        pd.DataFrame({"reward": REWARDS}).to_parquet(name)
    elif name == "log.pkl":
        Path(name).write_bytes(pickle.dumps((STATES,)))
    else:
        write(name, D4RL)
    Path(name).write_bytes(damage(Path(name).read_bytes()))
    outcome = cli("import", name, "out.parquet")
    assert outcome.status == 1
    assert "truncated, damaged or not" in outcome.err
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": REWARDS[:4]}, "differ in length.*rewards 4"),
        ({"observations": np.full((5, 3, 8, 8), np.nan)}, "picture holds NaN"),
        ({"terminals": [0, 0.5, 0, 0, 0]}, "terminals"),
    ],
)
def test_arrays_that_make_no_dataset(change, cause):
    with pytest.raises(DataError, match=cause):
        import_dataset(write("log.h5", D4RL | change))


def test_a_small_file_that_declares_a_huge_array():
    with h5py.File("log.h5", "w") as file:
        file.create_dataset("rewards", (10**12,), "f8", chunks=(1000,))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile("log.npz", "w") as archive:
        archive.writestr("rewards.npy", header.getvalue())
    for name in ("log.h5", "log.npz"):
        with pytest.raises(DataError, match="declares 8,000,000,000,000 bytes"):
            import_dataset(name)
