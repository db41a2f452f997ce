import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import PROJECT

import action_gap
from action_gap import DeviceError, Run, sweep, workers
from action_gap.studies import cells
from action_gap.workers import executor

STUDY = """
[datasets.lake]
env = "FrozenLake-v1"
episodes = 200
hold = 2

[eval]
episodes = 10

[[grid]]
dataset = "lake"
algo = "tabular"
irresolution = [1, 2]
gamma = [0.5, 0.9]
"""


def write(text):
    Path("study.toml").write_text(text)
    return "study.toml"


def test_a_dry_run_lists_the_cells_and_writes_nothing(cli):
    listed = cli("sweep", write(STUDY), "--dry-run", "--json").json["cells"]
    assert [(cell["irresolution"], cell["gamma"]) for cell in listed] == [(1, 0.5), (1, 0.9), (2, 0.5), (2, 0.9)]
    assert list(Path().iterdir()) == [Path("study.toml")]


def test_a_row_is_what_its_own_commands_give(cli):
    table = sweep(write(STUDY), workers=1)
    pd.testing.assert_frame_equal(table, pd.read_parquet("runs/study/results.parquet"))
    row = table.iloc[3]
    for command in (*table.attrs["study"]["datasets"], row.command):
        assert cli(*shlex.split(command)[1:]).status == 0
    (alone,) = cli("eval", "--episodes", 10, "--json").json
    assert (alone["irresolution"], alone["gamma"]) == (2, 0.9)
    assert (row.regret, row.return_mean, row.l1) == (alone["regret"], alone["return_mean"], alone["l1"])


def test_a_failure_is_recorded_and_a_rerun_does_only_what_is_missing(cli):
    outcome = cli("sweep", write(STUDY.replace("[1, 2]", "[3, 1]")), "--workers", 1)
    first = pd.read_parquet("runs/study/results.parquet")
    assert (outcome.status, first.status.tolist()) == (1, ["failed", "failed", "done", "done"])
    assert "mix different actions" in first.error[0]
    second = sweep(write(STUDY), workers=1)
    assert (second.status == "done").all()
    assert second.seconds[:2].tolist() == first.seconds[2:].tolist()

    created = Run(Path("runs/study", second.run[0])).config["created"]
    third = sweep(write(STUDY.replace("episodes = 10", "episodes = 20")), workers=1)
    assert not set(third.cell) & set(second.cell)
    assert Run(Path("runs/study", third.run[0])).config["created"] == created


def test_a_changed_dataset_gets_no_old_result():
    study = write('[[grid]]\ndataset = "logs.parquet"\nalgo = "tabular"')
    for seed in (0, 1):
        action_gap.generate("FrozenLake-v1", 30, seed=seed).save("logs.parquet", force=True)
        assert sweep(study, dry_run=True).status.tolist() == ["missing"]
        assert sweep(study).status.tolist() == ["done"]


@pytest.mark.slow
def test_agents_and_lists_of_layers():
    grid = '[[grid]]\nagent = "dqn"\nenv = "cartpole"\nsteps = 40\neval_episodes = 0\nhidden = [[4], [4, 4]]'
    table = sweep(write("[eval]\nepisodes = 2\n" + grid), workers=1)
    assert table.hidden.tolist() == ["4", "4,4"]
    for row, layers in zip(table.itertuples(), ([4], [4, 4]), strict=True):
        policy = Run(Path("runs/study", row.run)).policy()
        widths = [kernel.shape[1] for kernel in policy.model.get_weights() if kernel.ndim == 2]
        assert widths[-len(layers) - 1 :] == [*layers, 2] and widths.count(4) == len(layers)
        assert row.return_mean == action_gap.measure_returns(policy, "cartpole", 2).mean()


def test_a_full_disk_loses_no_finished_cell(cli, monkeypatch):
    record, ended = cells.Job.record, []

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def record_and_fill(job, outcome):
        record(job, outcome)
        ended.append(job)
        if len(ended) == 2:
            monkeypatch.setattr(os, "fsync", full)

    monkeypatch.setattr(cells.Job, "record", record_and_fill)
    outcome = cli("sweep", write(STUDY), "--workers", 1)
    assert outcome.status == 1
    assert "No space left on device" in outcome.err
    assert sweep("study.toml", dry_run=True).status.tolist() == ["done", "done", "missing", "missing"]


def test_a_damaged_checkpoint_costs_only_its_own_progress():
    run = Path("runs/study", sweep(write(STUDY), dry_run=True).run[0])
    for folder in (run.with_name(f".{run.name}.unfinished"), Path("runs/study/cells")):
        folder.mkdir(parents=True)
    (run.with_name(f".{run.name}.unfinished") / "state.npz").write_bytes(b"PK")
    table = sweep("study.toml", workers=1)
    assert (table.status == "done").all()
    assert "checkpoint was damaged" in table.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "irresolution",
            "iresolution",
            "'iresolution' in [[grid]] number 1, for tabular. The nearest valid one is 'irr",
        ),
        ("[eval]", "[evaluation]", "The nearest valid one is 'eval'"),
        ("hold", "held", "'held' in [datasets.lake]. The nearest valid one is 'hold'"),
        ("algo", "alog", "The nearest valid one is 'algo'"),
        ("0.9]", '"0.9"]', "gamma in [[grid]] number 1, for tabular must be a number"),
        ("episodes = 10", "episodes = true", "episodes in [eval] must be a whole number"),
        ('"tabular"', '"tabula"', "algo in [[grid]] number 1 must be one of"),
        ('dataset = "lake"', 'dataset = "lak"', "The nearest name is 'lake'"),
        ("[[grid]]", "[grid]", "[[grid]] tables"),
        ("[1, 2]", "[]", "empty list"),
        ("[1, 2]", f"{list(range(1, 400))}\nseed = {list(range(400))}", "100,000 cells"),
        ("hold = 2", "hold = ", "not TOML"),
    ],
    ids=range(12),
)
def test_a_bad_study_is_refused_before_any_work(cli, old, new, message):
    outcome = cli("sweep", write(STUDY.replace(old, new)))
    assert outcome.status != 0
    assert message in outcome.err
    assert not Path("runs").exists()


@pytest.mark.parametrize("study", sorted(PROJECT.glob("studies/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_studies_are_valid(study):
    table = sweep(study, dry_run=True)
    assert table.irresolution.nunique() >= 3 and table.seed.nunique() >= 3


def test_a_worker_that_keeps_growing_is_replaced_quietly(monkeypatch, recwarn):
    def hoard(_):
        import sys
        import time

        vars(sys).setdefault("hoarded", []).append(b"x" * 30_000_000)
        time.sleep(1.1)  # loky looks once a second
        return os.getpid()

    monkeypatch.setattr(workers, "_MAX_GROWTH", 1e7)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with executor(1, None, gpus=(0,)) as pool:
        first, second, third = pool.map(hoard, range(3))
    assert first == second != third
    assert not recwarn


def whereabouts():
    """A function that workers can receive by value."""

    def where(_):
        import time

        time.sleep(0.05)
        return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")

    return where


def test_workers_stay_warm_keep_to_the_inherited_gpus_and_outlive_a_crash(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,GPU-5e")
    with executor(None, None, gpus=(0, 2)) as pool:
        assert sorted(gpu for _, gpu in set(pool.map(whereabouts(), range(8)))) == ["3", "GPU-5e"]
        with pytest.raises(DeviceError, match="process died"):
            pool.submit(os._exit, 1).result()
        assert {gpu for _, gpu in pool.map(whereabouts(), range(4))} == {"3", "GPU-5e"}


@pytest.mark.parametrize(("visible", "gpus"), [("4,5", "0,4"), ("", "0"), ("-1", "0"), ("2,-1,3", "1")])
def test_a_gpu_outside_the_inherited_ones_is_refused(cli, monkeypatch, visible, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert f"There is no GPU {gpus[-1]}" in cli("sweep", write(STUDY), "--gpus", gpus).err
    assert not Path("runs").exists()


def test_a_worker_follows_the_process_that_asked_for_it_even_if_that_is_not_its_parent():
    """On Windows, a virtual environment's launcher stands between them."""
    script = "import sys, time; from action_gap import workers; workers._follow(int(sys.argv[1]))\n"
    script += "time.sleep(0.3); print(flush=True); time.sleep(30)"
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as asker:
        with subprocess.Popen([sys.executable, "-c", script, str(asker.pid)], stdout=subprocess.PIPE) as worker:
            was_alive = worker.stdout.readline()
            asker.kill()
        assert was_alive and worker.returncode == 1


def test_a_cells_message_names_settings_of_the_study_and_no_folder(monkeypatch):
    def refuse(job, device):
        raise DeviceError(f"{job.settings['dataset']} is too much. Lower --batch-size, or use fewer --workers.")

    monkeypatch.setattr(cells, "_learned", refuse)
    said = sweep(write(STUDY), workers=1).error[0]
    assert said.startswith("lake-") and said.endswith("Lower `batch_size`, or use fewer --workers.")
