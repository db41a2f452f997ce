import gzip
import json
import shutil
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


def merged_sheet(*ranges):
    book = openpyxl.Workbook()
    book.active.title, sheet = "Other", book.create_sheet("Log")
    rows = [["Ward report"], ["episode", "age", "left", "right", "action", "reward"]]
    rows += [["ann", 30, 1, 1, 0, 5], ["ann", 30, 2, 3, 1, 5], [], ["bob", 70, 4, 5, 0, 1], ["bob", 70, 6, None, 1, 2]]
    for row in rows:
        sheet.append(row)
    for cells in ranges:
        sheet.merge_cells(cells)
    book.save("log.xlsx")
    return {"source": "log.xlsx", "sheet": "Log", "obs": "age,left,right", "missing": "indicate"}


def test_a_merged_cell_holds_its_value_wherever_it_is_shown():
    plain = import_dataset(**merged_sheet())
    merged = import_dataset(**merged_sheet("A1:F1", "A3:A5", "A6:A7", "B3:B4", "B6:B900", "C3:D3"))
    assert merged.fingerprint() == plain.fingerprint()
    assert merged.observations[:, [0, 2, 3]].T.tolist() == [[30, 30, 70, 70], [1, 3, 5, 3], [0, 0, 0, 1]]


def test_a_merged_reward_may_be_a_total():
    with pytest.raises(DataError, match=r"F3:F4 of reward are merged.*`outcome"):
        import_dataset(**merged_sheet("F3:F4"))
    assert import_dataset(**merged_sheet("F3:F4", "F6:F7"), outcome="reward").rewards.tolist() == [0, 5, 0, 1]


def test_sheets_with_the_same_columns_are_not_passed_over(plant, roles):
    with pd.ExcelWriter("log.xlsx") as book:
        plant[:12].to_excel(book, sheet_name="January", index=False)
        plant[12:24].to_excel(book, sheet_name="February", index=False, startrow=2)
    with pytest.raises(DataError, match=r"same columns.*`sheet='January'.*`sheet='February'"):
        import_dataset("log.xlsx", **roles)


def json_lines(rows):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "log.jsonl"


@pytest.mark.parametrize("note", ["NaN", "long " * 300_000], ids=["short", "long"])
def test_json_lines_as_python_writes_them(note):
    shared = {"episode": 1, "action": 0, "reward": 1}
    rows = [
        {"x": [1, np.nan], "kind": "a", "day": "2026-01-02", "note": note, "limit": -np.inf},
        {"x": [2, 0.5], "kind": np.nan, "day": "2026-01-01", "limit": 2},
    ]
    roles = {"obs": "x,kind", "categorical": "kind", "step": "day", "missing": "indicate"}
    memory = import_dataset(json_lines(shared | row for row in rows), **roles)
    assert memory.observations.tolist() == [[2, 0.5, 0, 0, 1], [1, 0.5, 1, 1, 0]]
    assert (memory.extras["note"][1], memory.extras["limit"].tolist()) == (note, [2, -np.inf])
    for rest, cause in [('{"x": ', "line 3"), ("3", "line 3"), ('{"x": 1, "x": 2}', "twice"), ('{"x": "a"}', "'x'")]:
        Path("bad.jsonl").write_text(Path("log.jsonl").read_text() + rest)
        with pytest.raises(DataError, match=cause):
            import_dataset("bad.jsonl", **roles)


def test_rllib_batches_of_one_policy_with_a_trajectory_for_each_agent():
    def line(**policies):
        return {"type": "MultiAgentBatch", "count": 2, "policy_batches": policies}

    batch = {"obs": [[0], [1]], "new_obs": [[1], [2]], "actions": [0, 1], "rewards": [1, 2], "eps_id": [7, 7]}
    batch |= {"terminateds": [False, True], "t": [0, 1], "agent_index": [0, 0], "infos": [{}, {}]}
    plain = import_dataset(json_lines([{"type": "SampleBatch"} | batch]))
    assert import_dataset(json_lines([line(default_policy=batch)])).fingerprint() == plain.fingerprint()
    second = batch | {"agent_index": [1, 1], "rewards": [10, 20]}
    shared = import_dataset(json_lines([line(shared={name: batch[name] + second[name] for name in batch})]))
    assert shared.episode_returns().tolist() == [3, 30]
    with pytest.raises(DataError, match=r"2 policies \(red, blue\)"):
        import_dataset(json_lines([line(red=batch), line(blue=second)]))


def write_robot(version, files, without=()):
    frames = pd.DataFrame(
        {
            "observation.state": list(np.arange(12, dtype=np.float32).reshape(6, 2)),
            "observation.image": [{"bytes": b"png", "path": None}] * 6,
            "action": list(np.ones((6, 2), np.float32)),
            "next.reward": np.arange(6.0),
            "next.success": np.arange(6) == 5,
            "episode_index": np.repeat([0, 1], 3),
            "frame_index": np.tile(range(3), 2),
        }
    ).drop(columns=list(without))
    kinds = {name: {"dtype": "image" if "image" in name else "float32"} for name in frames}
    for folder in ("robot/meta", "robot/data/chunk-000"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    info = {"codebase_version": version, "features": kinds, "total_episodes": 2, "total_frames": 6}
    Path("robot/meta/info.json").write_text(json.dumps(info))
    for name, rows in zip(files, np.array_split(range(6), len(files)), strict=True):
        frames.iloc[rows].to_parquet(f"robot/data/chunk-000/{name}.parquet", index=False)


@pytest.mark.parametrize(("version", "files"), [("v2.1", ["episode_000000", "episode_000001"]), ("v3.0", ["file-000"])])
def test_lerobot(version, files):
    write_robot(version, files)
    memory = import_dataset("robot")
    assert memory.episode_returns().tolist() == [3, 12] and memory.actions.shape == (6, 2)
    assert memory.next_observations[0].tolist() == [2, 3] and "observation.image.bytes" not in memory.extras
    write_robot(version, files, without=["next.reward"])
    assert import_dataset("robot", ends="terminated").episode_returns().tolist() == [0, 1]
    write_robot(version, files, without=["next.reward", "next.success"])
    with pytest.warns(ActionGapWarning, match="no rewards"):
        assert import_dataset("robot").rewards.tolist() == [0] * 6


def test_a_download_that_is_not_whole():
    write_robot("v2.1", ["episode_000000", "episode_000001"])
    last = Path("robot/data/chunk-000/episode_000001.parquet")
    for path in (last, *map(Path, ("log.csv", "log.hdf5", "log.npz", "log.zip"))):
        path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
        with pytest.raises(DataError, match=f"{path.name} is only a Git LFS pointer"):
            import_dataset("robot" if path == last else path)
    last.unlink()
    with pytest.raises(DataError, match="3 of the 6 frames"):
        import_dataset("robot")
    shutil.rmtree("robot/data")
    with pytest.raises(DataError, match="0 of the 6 frames"):
        import_dataset("robot")


def test_d3rlpy_before_1_1_logs_each_reward_a_step_late():
    arrays = {"observations": np.arange(3.0)[:, None], "actions": [0, 1, 0], "rewards": [0.0, 5, 7]}
    np.savez("old.npz", **arrays, terminals=[0, 0, 1], episode_terminals=[0, 0, 1], discrete_action=True)
    with pytest.warns(ActionGapWarning, match="d3rlpy before 1.1.0"):
        memory = import_dataset("old.npz")
    assert (memory.rewards.tolist(), memory.terminated.tolist()) == ([5, 7], [False, True])
    assert import_dataset("old.npz", unshifted=True).rewards.tolist() == [0, 5, 7]
