"""What replacing an output removes, keeps and refuses. test_nothing_is_lost.py tries the commands at random."""

import ntpath
import os
import shutil
import stat
import sys
from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest
from builders import PROJECT, small_logs

import action_gap
from action_gap import ActionGapWarning, DataError, Memory, Run, UsageError
from action_gap.files import RUN, Output, paths
from action_gap.files.ownership import LIST, other_entries, own_entries

STORED = PROJECT / "tests/project/stored/v1"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX permissions or links")


def put(folder, *names, text="theirs"):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def write(*names, text="ours"):
    with Output("run", RUN, force=True).draft() as draft:
        put(draft, *names, text=text)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != LIST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_files_of_any_name_go_with_their_folder_and_others_stay():
    write("forest/0.txt", "forest/1.txt", "odd\u00e9 name", "plots/a.png")
    put("run", "forest/2.txt", "plots/loss.png", "nested/config.json")
    with pytest.warns(ActionGapWarning, match="keeps forest/2.txt, nested, plots/loss.png"):
        write("plots/a.png", text="new")
    theirs = dict.fromkeys(["forest/2.txt", "plots/loss.png", "nested/config.json"], "theirs")
    assert contents("run") == theirs | {"plots/a.png": "new"}
    assert list(Path().iterdir()) == [Path("run")]


@pytest.mark.parametrize(("theirs", "needed"), [("b", "b"), ("b/c", "b"), ("b", "b/c"), ("b/c", "b/c"), ("a/z", "a")])
def test_a_name_that_both_need_is_refused(theirs, needed):
    write("a/y")
    put("run", theirs)
    with pytest.raises(DataError, match=f"run holds {theirs[0]}.*did not write"):
        write(needed)
    assert contents("run") == {"a/y": "ours", theirs: "theirs"}


def test_a_fit_that_needs_such_a_name_is_saved_beside_the_folder():
    write("a")
    put("run", "values.npz")
    logs = Memory.from_arrays([0, 0], [0, 1], [1.0, 3.0], terminated=[True, True])
    with pytest.raises(DataError, match="not lost: it is in run-new"):
        action_gap.fit(logs, algo="tabular", out="run", force=True)
    assert contents("run") == {"a": "ours", "values.npz": "theirs"}
    assert action_gap.load_policy("run-new").q_values([0]).tolist() == [[1, 3]]


def test_a_file_added_during_the_work_stays():
    write("a")
    with pytest.warns(ActionGapWarning, match="note"), Output("run", RUN, force=True).draft() as draft:
        put(draft, "b", text="new")
        put("run", "note")
    assert contents("run") == {"b": "new", "note": "theirs"}


def test_a_list_cannot_reach_outside_its_folder():
    write("a")
    put(".", "outside")
    with Path("run", LIST).open("a") as file:
        file.write('"../outside"\n"cut sho')
    write("b")
    assert contents(".") == {"outside": "theirs", "run/b": "ours"}


@pytest.mark.parametrize("failing", [1, 2])
def test_the_older_folder_survives_a_failed_swap(monkeypatch, failing):
    write("a")
    put("run", "note")
    replace, calls = Path.replace, iter(range(1, 9))

    def fail_once(path, target):
        if next(calls) == failing:
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises(KeyboardInterrupt):
        write("b")
    assert contents(".") == {"run/a": "ours", "run/note": "theirs"}


@posix
def test_a_private_folder_stays_private():
    write("plots/a")
    modes = {"run": 0o700, "run/plots": 0o750, "run/plots/a": 0o400}
    for name, mode in modes.items():
        Path(name).chmod(mode)
    write("plots/a", text="new")
    assert {name: stat.S_IMODE(Path(name).stat().st_mode) for name in modes} == modes


def test_additions_to_a_run_go_with_it_and_replace_only_each_other():
    write("a")
    for _ in range(2):
        with Output.in_run("run", "plots/x/ours.png").draft() as draft:
            draft.touch()
    put("run", "mine.png")
    with pytest.raises(DataError, match=r"did not write run.mine\.png"):
        Output.in_run("run", "mine.png")
    Path("run/mine.png").unlink()
    write("b")
    assert sorted(path.name for path in Path("run").iterdir()) == [LIST, "b"]


def test_a_run_without_a_list_takes_plots_and_is_never_replaced():
    shutil.copytree(STORED / "table", "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    for _ in range(2):
        with Output.in_run("run", "plots/x/ours.png").draft() as draft:
            draft.touch()
    with pytest.raises(DataError, match="not a run folder that lists its own files"):
        action_gap.fit(small_logs(), algo="tabular", out="run", force=True)
    with pytest.raises(DataError, match="is part of the input run"):
        action_gap.write_predictions("run", small_logs(), "run/metrics.csv", force=True)
    assert {path: path.read_bytes() for path in Path("run").iterdir() if path.is_file()} == before


def test_results_may_be_written_into_the_run_again_and_again():
    run = action_gap.fit(small_logs(), algo="tabular", out="run")
    for _ in range(2):
        action_gap.write_predictions(run, small_logs(), "run/gaps.parquet", force=True)
    with pytest.raises(DataError, match="is part of the input run"):
        action_gap.write_predictions(run, small_logs(), "run/metrics.csv", force=True)


def test_a_dataset_may_be_replaced_by_one_made_from_it_and_a_merge_then_warns(cli):
    small_logs().save("p1.parquet")
    assert cli("merge", "p1.parquet", "pall.parquet").err == ""
    assert "twice" in cli("merge", "p1.parquet", "pall.parquet", "./pall.parquet", "--force").err
    assert len(Memory.load("pall.parquet")) == 16
    small_logs().save("shards/part-0000000000.parquet")
    assert "would become part of" in cli("merge", "shards", "shards/all.parquet").err
    assert cli("downsample", "shards/", "shards/", "--irresolution", 1, "--force").status == 0
    assert Path("shards").is_file()


@pytest.mark.parametrize("second", ["./a.parquet", "A.parquet", "a.parquet/b.parquet"])
def test_two_outputs_must_be_apart(cli, second):
    small_logs().save("all.parquet")
    assert "same path" in cli("split", "all.parquet", "a.parquet", second).err


@pytest.mark.parametrize(("out", "message"), [("new/", "names a folder"), ("~/d.parquet", "expanded")])
def test_a_name_that_would_mislead_is_refused(out, message):
    with pytest.raises(UsageError, match=message):
        small_logs().save(out)
    assert not list(Path().iterdir())


@posix
def test_a_link_is_written_through_and_a_pipe_is_never_replaced():
    put(".", "real")
    Path("link").symlink_to("real")
    small_logs().save("link", force=True)
    assert Path("link").is_symlink() and len(Memory.load("real")) == 8
    os.mkfifo("pipe")
    with pytest.raises(DataError, match="not a regular file"):
        small_logs().save("pipe", force=True)


def test_a_demo_refuses_before_it_works_and_spares_another_tools_file():
    put("demo/runs/planner", "config.json", "provenance.json")
    with pytest.raises(DataError, match="not a run folder"):
        action_gap.demo(force=True)
    Path("other/datasets").mkdir(parents=True)
    pd.DataFrame({"a": [1]}).to_parquet("other/datasets/pendulum_eval.parquet")
    with pytest.raises(DataError, match="not an actiongap dataset"):
        action_gap.demo("other", force=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_training_over_a_run_removes_all_of_ours_and_nothing_else(blank_plots):
    options = {"steps": 40, "hidden": (4,), "eval_episodes": 0, "eval_every": 40, "out": "run", "force": True}
    action_gap.train("dqn", "cartpole", **options, tensorboard=True)
    with Output.in_run(min(Path("run/checkpoints").iterdir()), "plots/x/y.png").draft() as draft:
        draft.touch()
    put("run", "checkpoints/step-99/note", "recorded.parquet")
    with pytest.raises(UsageError, match="same path, or one holds"):
        action_gap.train("dqn", "cartpole", **options, record="gone/../run/r.parquet")
    action_gap.train("dqn", "cartpole", **options, seed=1, record="r.parquet")
    assert other_entries(Path("run"), own_entries(Path("run"), RUN)) == ["checkpoints/step-99", "recorded.parquet"]
    assert not [*Path("run").rglob("tensorboard"), *Path("run").rglob("y.png")]
    assert Run("run").config["options"]["seed"] == 1
    assert sorted(path.name for path in Path().iterdir()) == ["r.parquet", "run"]


def test_a_dataset_on_another_windows_drive_is_recorded_by_its_whole_path(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(paths.os.path, "relpath", ntpath.relpath)
        found = paths.relative(PureWindowsPath(r"D:\logs\d.parquet"), PureWindowsPath(r"C:\runs\a"))
    assert PureWindowsPath(r"C:\runs\a") / found == PureWindowsPath(r"D:\logs\d.parquet")
