"""Choosing a backend, and what each refusal says."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import PROJECT, small_logs
from nn.processes import run_under_jax, run_without

import action_gap
from action_gap import DataError, DeviceError, UsageError, backends

pytestmark = pytest.mark.tensorflow
COMMAND = ("-m", "action_gap.cli")


@pytest.mark.slow
def test_the_tests_under_jax_pass_without_tensorflow():
    tests = [Path(__file__).with_name(name) for name in ("under_jax", "test_door.py")]
    done = run_under_jax("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
    assert " passed" in done.stdout and "skipped" not in done.stdout


@pytest.mark.parametrize(
    ("absent", "flags", "line"),
    [
        ("jax", ["--backend", "jax"], "pip install 'actiongap[jax]'"),
        ("jax", ["--backend", "JAX", "--device", "gpu"], "pip install 'actiongap[jax-gpu]'"),
        ("jax", ["--device", "/TPU:0"], "pip install 'actiongap[tpu]'"),
        ("tensorflow", ["--backend", "tensorflow"], "pip install tensorflow"),
    ],
)
def test_an_absent_backend_gets_its_install_line_before_any_work(absent, flags, line, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, absent, None)
    for command in (["fit"], ["gaps"], ["eval"], ["demo"], ["train", "dqn", "cartpole"], ["sweep", "study.toml"]):
        outcome = cli(*command, *flags)
        assert outcome.status == 1 and "is not installed" in outcome.err and line in outcome.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_install_advice_suits_the_operating_system(backend, monkeypatch):
    def advice(system, kind):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", system)
            patch.setattr(backends, "is_installed", lambda name: False)
            with pytest.raises(DeviceError) as absent:
                backends.refuse_unless_installed("jax", kind)
            return backends.accelerator_advice(backend, kind), str(absent.value)

    assert all("gpu]'`" in each for each in advice("linux", "GPU"))
    assert "WSL 2" in advice("win32", "GPU")[0]
    for system, line in (("win32", '`pip install "actiongap[jax]"`'), ("darwin", "`pip install 'actiongap[jax]'`")):
        for kind in ("GPU", "TPU"):
            for_device, for_backend = advice(system, kind)
            assert "pip" not in for_device and line in for_backend


def test_a_process_keeps_the_backend_that_it_has_loaded():
    action_gap.list_devices(backend="tensorflow")
    with pytest.raises(DeviceError, match=r"already loaded Keras with tensorflow.*KERAS_BACKEND=jax"):
        action_gap.learn(small_logs(), backend="jax")
    with pytest.raises(UsageError, match="a TPU is run by JAX"):
        action_gap.learn(small_logs(), backend="tensorflow", device="tpu")
    with pytest.raises(UsageError, match="`backend` must be"):
        action_gap.learn(small_logs(), backend="torch")


def test_a_run_resumes_only_under_the_backend_that_it_began_with(monkeypatch, blank_plots):
    def stop(*_):
        raise KeyboardInterrupt

    options = {"steps": 4, "hidden": (4,), "holdout": 0, "checkpoint_seconds": 0, "out": "run"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("action_gap.training.monitor.current_backend", lambda: "jax")
        patch.setattr("action_gap.jobs.fit_job.FitJob.finish", stop)
        action_gap.fit(small_logs(), **options)
    for _ in range(2):  # the refusal keeps the checkpoint
        with pytest.raises(DataError, match=r"began under JAX\. Resume it with `backend='jax'"):
            action_gap.fit(small_logs(), resume=True, **options)


def test_a_tpu_chooses_jax_and_so_does_the_absence_of_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    monkeypatch.setenv("KERAS_BACKEND", "")
    backends.choose_backend(None, "/GPU:0")
    assert backends.current_backend() == "tensorflow"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorflow", None)
        assert backends.current_backend() == "jax"
    monkeypatch.setitem(sys.modules, "libtpu", None)
    with pytest.raises(DeviceError, match="libtpu is not installed"):
        backends.choose_backend(None, "/TPU:0")
    assert backends.current_backend() == "tensorflow"
    monkeypatch.setattr(backends, "is_installed", lambda name: True)
    backends.choose_backend(None, "/TPU:0")
    assert backends.current_backend() == "jax"


@pytest.mark.slow
def test_a_run_exports_from_jax_and_an_operator_of_tensorflow_is_told_the_way_out():
    program = """
import action_gap, sys
run = action_gap.fit(sys.argv[1], backend="jax", steps=5, hidden=(4,), trace_every=5, min_support=0, out="run")
action_gap.export_policy(run, "served")
import tensorflow as tf
action_gap.fit(sys.argv[1], operator=lambda values, next_values, batch: tf.reduce_max(next_values, axis=1))
"""
    import tensorflow as tf

    done = run_without([], "-c", program, PROJECT / "datasets/pendulum_sample.parquet")
    assert "UsageError: Your operator, reward or network calls tf.*, which cannot run under JAX" in done.stderr
    assert "keras.ops" in done.stderr.splitlines()[-1]
    states = np.float32([[1, 0, 0.5]])
    model = tf.saved_model.load("served")
    np.testing.assert_allclose(
        model.serve(states)["q_values"], action_gap.load_policy("run").q_values(states), rtol=1e-5
    )


@pytest.mark.slow
def test_the_accelerator_benchmark_runs_without_tensorflow():
    compiled = ["tensorflow", "duckdb"]
    done = run_without(compiled, PROJECT / "benchmarks/accelerator.py", "--trial")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["device"] == "/CPU:0"
