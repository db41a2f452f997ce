"""A real Dask scheduler and two worker processes, all on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client

from action_gap import Memory, generate, generate_dataset, sweep, workers

STUDY = """
[datasets.pendulum]
env = "pendulum"
episodes = 6
eval_episodes = 2

[eval]
episodes = 3
oracle = false

[[grid]]
dataset = "pendulum"
algo = "fqi"
steps = 80
hidden = [8]
irresolution = [1, 5]
seed = [0, 1]
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the workers' processes."""
    with ExitStack() as stack:

        def start(*arguments):
            loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
            command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", tmp_path / "dask.json"]
            process = stack.enter_context(subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        scratch = ["--local-directory", tmp_path / "dask"]
        processes = [start("worker", "--nthreads", "1", "--no-nanny", *scratch) for _ in range(2)]
        with Client(scheduler_file=tmp_path / "dask.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((tmp_path / "dask.json").read_text())["address"], processes


@pytest.mark.slow
def test_serial_local_and_cluster_agree_although_a_worker_is_killed(cluster):
    address, processes = cluster
    expected = generate("pendulum", 70, counterfactual=(1,)).to_pandas()
    for name, where in (("local", {"workers": 2}), ("cluster", {"scheduler": address})):
        (path,) = generate_dataset("pendulum", name=name, episodes=70, eval_episodes=0, counterfactual=(1,), **where)
        assert len(list(path.iterdir())) == 3
        pd.testing.assert_frame_equal(Memory.load(path).to_pandas(), expected)
        pd.testing.assert_frame_equal(pd.read_parquet(path), expected)

    def kill_a_busy_worker():
        wait_for(lambda: len(list(Path("cluster/runs").glob(".*.unfinished"))) == 2)
        os.kill(processes[0].pid, signal.SIGKILL)

    Path("study.toml").write_text(STUDY)
    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    places = {"cluster": {"scheduler": address}, "local": {"workers": 2}, "serial": {"workers": 1}}
    tables = [sweep("study.toml", out=out, **where) for out, where in places.items()]
    killer.join()
    assert processes[0].wait(1) == -signal.SIGKILL
    assert tables[0].status.tolist() == ["done"] * 4
    assert tables[0].l1.nunique() == 4
    for other in tables[1:]:
        timeless = (table.drop(columns=["seconds", "steps_per_second"]) for table in (tables[0], other))
        pd.testing.assert_frame_equal(*timeless, check_exact=True)


def test_an_unreachable_scheduler(cli, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.3)
    Path("study.toml").write_text(STUDY)
    with socket.socket() as ours:  # bound, so that nothing else can answer there
        ours.bind(("127.0.0.1", 0))
        outcome = cli("sweep", "study.toml", "--scheduler", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert outcome.status == 1
    assert "No Dask scheduler answers" in outcome.err
    assert not Path("runs").exists()
