import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from builders import episode

from action_gap import DataError, Memory, Metadata


def test_pandas_and_duckdb_read_the_documented_columns(pendulum_files, pendulum):
    frame = pd.read_parquet(pendulum_files[0])
    features = ["obs_cos_theta", "obs_sin_theta", "obs_theta_dot"]
    expected = {"episode": "int64", "step": "int64", **dict.fromkeys(features, "float32"), "action": "int64"}
    expected |= {"reward": "float64", **{f"next_{name}": "float32" for name in features}}
    expected |= {"terminated": "bool", "truncated": "bool", "duration": "int64", "action_prob": "float64"}
    assert list(frame.dtypes.astype(str).items())[:14] == list(expected.items())
    assert frame.attrs["actiongap"]["environment"] == "Pendulum-v1"
    pd.testing.assert_frame_equal(frame, pendulum.to_pandas())
    counts = duckdb.read_parquet(str(pendulum_files[0])).aggregate("count(*), count(return_h1_a0)").fetchall()
    assert counts == [(2400, 240)]


def test_bytes_files_and_shards_hold_the_same_dataset(pendulum):
    first, second = pendulum.split(0.5)
    first.save("shards/0.parquet")
    second.save("shards/1.parquet")
    for copy in (Memory.load(pendulum.to_bytes()), Memory.load("shards")):
        pd.testing.assert_frame_equal(copy.to_pandas(), pendulum.to_pandas())
        assert (copy.spec, copy.metadata) == (pendulum.spec, pendulum.metadata)


def test_a_frame_filtered_in_pandas_is_still_a_dataset(pendulum_files, pendulum):
    frame = pd.read_parquet(pendulum_files[0])
    frame[frame.episode.isin([1, 2, 7])].to_parquet("some.parquet")
    some = Memory.load("some.parquet")
    np.testing.assert_array_equal(some.episode_returns(), pendulum.episode_returns()[[1, 2, 7]])
    assert list(some.extras) == list(pendulum.extras)


def rewrite(source, path, change):
    table = pq.read_table(source)
    attrs = json.loads(table.schema.metadata[b"PANDAS_ATTRS"])
    change(attrs["actiongap"])
    pq.write_table(table.replace_schema_metadata({"PANDAS_ATTRS": json.dumps(attrs)}), path)


def flip_a_byte(source, path):
    content = bytearray(source.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda source, path: None, "no such dataset"),
        (lambda source, path: path.touch(), "empty"),
        (lambda source, path: path.write_bytes(source.read_bytes()[:5000]), "truncated"),
        (flip_a_byte, "damaged"),
        (lambda source, path: pd.DataFrame({"a": [1]}).to_parquet(path), "not an actiongap dataset"),
        (lambda source, path: rewrite(source, path, lambda stored: stored.update(format_version=3)), "Upgrade"),
        (lambda source, path: rewrite(source, path, lambda stored: stored.pop("spec")), "metadata is damaged"),
        (lambda source, path: pd.read_parquet(source).drop(columns="reward").to_parquet(path), "lacks the column"),
        (lambda source, path: pd.read_parquet(source).iloc[:0].to_parquet(path), "no rows"),
        (lambda source, path: pd.read_parquet(source).iloc[[0, 1, 1]].to_parquet(path), "Rows 1 and 2"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(pendulum_files, spoil, message):
    spoil(pendulum_files[0], Path("bad.parquet"))
    with pytest.raises(DataError, match=f"bad.parquet.*{message}"):
        Memory.load("bad.parquet")


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        (lambda stored: stored.update(reducers=[1]), "reducers"),
        (lambda stored: stored.update(reducers={"action_prob": "median"}), "reducer of action_prob"),
        (lambda stored: stored.update(notes=None), "notes"),
        (lambda stored: stored.update(env_kwargs=[]), "env_kwargs"),
        (lambda stored: stored.update(environment=3), "environment"),
        (lambda stored: stored.update(hold=1.5), "hold"),
        (lambda stored: stored.update(format_version="1"), "format_version"),
        (lambda stored: stored["spec"]["features"][0].update(name=None), "name"),
        (lambda stored: stored["spec"]["actions"].update(values=3), "values"),
    ],
)
def test_metadata_of_a_wrong_type_is_refused_on_loading(cli, pendulum_files, change, culprit):
    rewrite(pendulum_files[1], "bad.parquet", change)
    message = cli("downsample", "bad.parquet", "out.parquet", "--irresolution", 2).err
    assert "bad.parquet: The dataset's metadata is damaged" in message and culprit in message


def test_metadata_that_is_cut_short_is_refused_on_loading(pendulum_files):
    table = pq.read_table(pendulum_files[1])
    short = {b"PANDAS_ATTRS": table.schema.metadata[b"PANDAS_ATTRS"][:-20]}
    pq.write_table(table.replace_schema_metadata(short), "bad.parquet")
    with pytest.raises(DataError, match="metadata is damaged"):
        Memory.load("bad.parquet")


def test_what_is_saved_can_be_loaded():
    episode([1.0], metadata=Metadata(behaviour="the night shift", seed=[1, 2])).save("free.parquet")
    assert Memory.load("free.parquet").metadata == Metadata(behaviour="the night shift", seed=[1, 2])
    with pytest.raises(DataError, match=r"cannot be stored.*reducers"):
        episode([1.0], metadata=Metadata(reducers=[1])).save("bad.parquet")


def test_an_interrupted_save_leaves_the_older_file_and_nothing_else(pendulum, monkeypatch):
    pendulum.save("kept.parquet")
    before = Path("kept.parquet").read_bytes()
    with pytest.raises(DataError, match="`force"):
        pendulum.downsample(2).save("kept.parquet")

    def write_half(writer, table, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(pq.ParquetWriter, "write_table", write_half)
    with pytest.raises(KeyboardInterrupt):
        pendulum.save("kept.parquet", force=True)
    assert list(Path().iterdir()) == [Path("kept.parquet")]
    assert Path("kept.parquet").read_bytes() == before


def test_a_dataset_can_be_saved_as_python_exits():
    script = (
        "import atexit, action_gap; "
        "atexit.register(action_gap.Memory.from_arrays([[1.0]], [0], [2.0], terminated=[True]).save, 'last.parquet')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Memory.load("last.parquet").rewards.tolist() == [2.0]
