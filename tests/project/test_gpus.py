"""Which accelerators each process gets, on a pretended machine with three cards."""

import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import loky
import numpy as np
import pytest

from action_gap import DeviceError, generate_dataset, gpus, sweep, workers
from action_gap.ensemble.running import runner_for

STUDY = """
[datasets.lake]
env = "FrozenLake-v1"

[[grid]]
dataset = "lake"
algo = "fqi"
seed = [0, 1, 2]
"""


@pytest.fixture
def machine(monkeypatch):
    """The backend computes on the `working` cards, and dies on the `full` ones. `started` has workers' settings."""
    Path("study.toml").write_text(STUDY)
    Path("nvidia-smi").write_text("#!/bin/sh\nprintf 'GPU 0: A\\n  MIG 1g Device 0\\nGPU 1: B\\nGPU 2: C\\n'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    state = SimpleNamespace(working=set("01267"), full=set(), started=[])

    def probe_gpus(backend, visible):
        cards = set(visible.split(","))
        return gpus.GpuProbe(None if cards & state.full else len(cards & state.working), "")

    def pool(count, env, **_):
        state.started.append(env)
        return SimpleNamespace(shutdown=lambda **_: None)

    monkeypatch.setattr(gpus, "probe_gpus", probe_gpus)
    monkeypatch.setattr(gpus, "current_backend", lambda: "tensorflow")
    monkeypatch.setattr(loky, "ProcessPoolExecutor", pool)
    monkeypatch.setattr(loky, "cpu_count", lambda: 4)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64e9))
    for step in ("datasets.Datasets.generate", "sweeping._Plan.run"):
        monkeypatch.setattr(f"action_gap.studies.{step}", lambda *_: None)
    return state


def start_members(device, count):
    decisions = SimpleNamespace(observations=np.ones(1))
    plan = SimpleNamespace(algo="fqi", device=device, count=8, config=SimpleNamespace(), decisions=decisions)
    with runner_for(plan, count, None):
        pass


def start_sweep(device, count):
    sweep("study.toml", workers=count, device=device, out=tempfile.mkdtemp(dir="."))


def given(machine, name=gpus.VISIBLE):
    return [settings.get(name) for settings in machine.started]


@pytest.mark.parametrize("start", [start_members, start_sweep])
@pytest.mark.parametrize(
    ("visible", "device", "expected"),
    [
        ("6,7", "auto", ["6", "7", "6"]),
        (None, "AUTO", ["0", "1", "2"]),
        ("6,5,7", "auto", ["6", "7", "6"]),
        ("4,5", "auto", [None] * 3),
        ("6,7", "/GPU:1", [None] * 3),
        (None, "gpu", [None] * 3),
        (None, "/device:CPU:0", ["-1"] * 3),
    ],
)
def test_workers_share_the_gpus_that_work_unless_a_device_is_named(
    start, visible, device, expected, machine, monkeypatch
):
    if visible:
        monkeypatch.setenv(gpus.VISIBLE, visible)
    start(device, 3)
    assert given(machine) == expected


@pytest.mark.parametrize(
    ("working", "full", "expected"),
    [("012", "", ["0", "1", "2"]), ("02", "", ["0", "2"]), ("012", "0", ["1", "2"]), ("", "", [None] * 4)],
)
def test_members_get_a_worker_for_each_gpu_that_works_or_else_for_each_core(working, full, expected, machine):
    machine.working, machine.full = set(working), set(full)
    start_members("auto", None)
    assert given(machine) == expected


def test_a_listed_gpu_that_does_not_work_is_refused_before_any_cell(machine):
    with pytest.raises(DeviceError, match="cannot use GPU 3"):
        sweep("study.toml", gpus=(0, 3))
    assert not Path("runs").exists()
    sweep("study.toml", gpus=(2, 0, 2))
    assert given(machine) == ["2", "0", "2"]


def test_only_a_process_that_asks_for_the_tpu_may_start_it(machine, cli, monkeypatch):
    def setting_after(action):
        monkeypatch.setenv("JAX_PLATFORMS", "tpu,cpu")
        action()
        return os.environ["JAX_PLATFORMS"]

    monkeypatch.setenv(gpus.VISIBLE, "")
    monkeypatch.setattr(gpus, "has_tpu_library", lambda: True)
    monkeypatch.setattr("action_gap.envs.generated_files._write_shards", lambda *_: sys.exit())
    for device in ("auto", "cpu"):
        start_members(device, 2)
        start_sweep(device, 2)
    with pytest.raises(SystemExit):
        generate_dataset("cartpole", workers=2)
    assert given(machine, "JAX_PLATFORMS") == ["cpu"] * 10

    monkeypatch.setattr(workers, "_cluster", lambda address: nullcontext(workers._Serial()))
    for device, expected in (("auto", "cpu"), ("cpu", "cpu"), ("/TPU:0", "tpu,cpu")):
        with workers.executor(None, "a cluster", device=device) as cluster:
            assert setting_after(lambda: cluster.submit(int)) == expected
        assert setting_after(lambda: cli("eval", "absent", "--device", device)) == expected  # noqa: B023
