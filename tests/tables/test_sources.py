import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from action_gap import ActionGapWarning, DataError, import_dataset


def test_the_same_log_in_every_form_is_the_same_dataset(plant, roles):
    plant.to_csv("log.csv", index=False)
    plant.to_csv("log.csv.gz", index=False)
    plant.to_csv("comma.csv", index=False, sep=";", decimal=",")
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"About": ["Not the log"]}).to_excel(book, sheet_name="Notes")
        plant.assign(Day=pd.to_datetime(plant.Day)).to_excel(book, sheet_name="Log", index=False, startrow=2)
    Path("daily").mkdir()
    with zipfile.ZipFile("days.zip", "w") as archive:
        archive.writestr("README.txt", "Six days")
        for day, rows in plant.groupby("Day"):
            rows[rows.columns[:: 1 if day < "2026-01-04" else -1]].to_csv(f"daily/{day}.csv", index=False)
            archive.write(f"daily/{day}.csv")
    plant[:0].to_csv("daily/2026-01-07.csv", index=False)
    expected = import_dataset("log.csv", **roles)
    for source in ("log.csv.gz", "comma.csv", "log.xlsx", "daily/*.csv", "daily", "days.zip"):
        found = import_dataset(source, **roles, sheet="log" if source == "log.xlsx" else None)
        assert (found.fingerprint(), found.spec) == (expected.fingerprint(), expected.spec), source
        pd.testing.assert_frame_equal(found.to_pandas(), expected.to_pandas())


def test_a_file_for_each_episode_and_errors_that_name_the_file():
    for number, reward in ((2, 1), (10, 5)):
        Path(f"run-{number}.csv").write_text(f"x,action,reward\n0,0,{reward}\n1,1,{reward}\n")
    assert import_dataset("run-*.csv", obs="x", episode_per_file=True).episode_returns().tolist() == [2, 10]
    Path("run-11.csv").write_text("x,action,reward\n0,0,1\noops,1,1\n")
    with pytest.raises(DataError, match=r"row 1 \(line 3\) of run-11.csv"):
        import_dataset("run-*.csv", obs="x", episode_per_file=True)
    Path("run-11.csv").write_text("y,action,reward\n0,0,1\n")
    with pytest.raises(DataError, match=r"run-11.csv: Its columns differ .* x, y"):
        import_dataset("run-*.csv", obs="x", episode_per_file=True)


def test_a_formula_without_a_stored_value_is_named():
    book = openpyxl.Workbook()
    for row in (["x", "action", "reward"], [1, 0, 2], ["=A2+1", 1, 3]):
        book.active.append(row)
    book.save("log.xlsx")
    with pytest.raises(DataError, match="Cell A3 of the sheet 'Sheet' holds a formula"):
        import_dataset("log.xlsx", obs="x", horizon=2, missing="carry")
    with pytest.raises(DataError, match="no sheet 'other'"):
        import_dataset("log.xlsx", obs="x", horizon=2, sheet="other")


def test_a_file_that_expands_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("action_gap.data.formats.tables.archives._ALWAYS_ALLOWED", 1000)
    Path("bomb.csv.gz").write_bytes(gzip.compress(bytes(2**22)))
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../log.csv", bytes(2**22))
    Path("bomb.xlsx").write_bytes(Path("bomb.zip").read_bytes())
    Path("cut.csv.gz").write_bytes(gzip.compress(b"x,action,reward\n1,2,3\n")[:-9])
    for name in ("bomb.csv.gz", "bomb.zip", "bomb.xlsx", "cut.csv.gz"):
        with pytest.raises(DataError, match="cannot be unpacked" if "cut" in name else "expands past the limit"):
            import_dataset(name, obs="x", horizon=1)


@pytest.mark.parametrize(("version", "files"), [("v2.1", ["episode_000000", "episode_000001"]), ("v3.0", ["file-000"])])
def test_lerobot(version, files):
    frames = pd.DataFrame(
        {
            "observation.state": list(np.arange(12, dtype=np.float32).reshape(6, 2)),
            "observation.image": [{"bytes": b"png", "path": None}] * 6,
            "action": list(np.ones((6, 2), np.float32)),
            "next.reward": np.arange(6.0),
            "episode_index": np.repeat([0, 1], 3),
            "frame_index": np.tile(range(3), 2),
        }
    )
    kinds = {name: {"dtype": "image" if "image" in name else "float32"} for name in frames}
    for folder in ("robot/meta", "robot/data/chunk-000"):
        Path(folder).mkdir(parents=True)
    Path("robot/meta/info.json").write_text(json.dumps({"codebase_version": version, "features": kinds}))
    for name, rows in zip(files, np.array_split(range(6), len(files)), strict=True):
        frames.iloc[rows].to_parquet(f"robot/data/chunk-000/{name}.parquet", index=False)
    memory = import_dataset("robot")
    assert memory.episode_returns().tolist() == [3, 12] and memory.actions.shape == (6, 2)
    assert memory.next_observations[0].tolist() == [2, 3] and "observation.image.bytes" not in memory.extras


def test_d3rlpy_before_version_1_logs_each_reward_a_step_late():
    arrays = {"observations": np.arange(3.0)[:, None], "actions": [0, 1, 0], "rewards": [0.0, 5, 7]}
    np.savez("old.npz", **arrays, terminals=[0, 0, 1], episode_terminals=[0, 0, 1], discrete_action=True)
    with pytest.warns(ActionGapWarning, match="d3rlpy before 1.0"):
        memory = import_dataset("old.npz")
    assert (memory.rewards.tolist(), memory.terminated.tolist()) == ([5, 7], [False, True])
    assert import_dataset("old.npz", unshifted=True).rewards.tolist() == [0, 5, 7]
