"""Devices, precision, prediction and the cache. A second logical CPU stands for an accelerator."""

import os
import zlib
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import keras
import numpy as np
import pyarrow as pa
import pytest
from builders import small_logs
from jax.experimental.compilation_cache import compilation_cache

import action_gap
from action_gap import DeviceError
from action_gap.gpus import trial
from action_gap.nn.runtime import devices
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.with_jax import cache, prediction
from action_gap.nn.runtime.with_jax import devices as jax_devices

pytestmark = pytest.mark.usefixtures("blank_plots")


def places(variables):
    return {variable.value.device.id for variable in variables}


def test_fitting_evaluating_and_training_happen_on_the_chosen_device(cli, pendulum_files):
    flags = ["--backend", "jax", "--device", "/device:cpu:1", "--json"]
    summary = cli("fit", pendulum_files[0], "--steps", 5, "--hidden", 4, "--out", "run", *flags).json
    (result,) = cli("eval", "run", "--oracle", "none", "--no-plots", "--episodes", 2, *flags).json
    assert (summary["device"], summary["backend"], result["device"]) == ("/CPU:1", "jax", "/CPU:1")
    assert [places(action_gap.load_policy("run", name).model.weights) for name in ("cpu:1", "auto")] == [{1}, {0}]
    optimizer, options = keras.optimizers.SGD(), {"steps": 24, "warmup": 8, "hidden": (4,), "eval_episodes": 0}
    action_gap.train("dqn", "cartpole", device="cpu:1", critic_optimizer=optimizer, eval_every=100, **options)
    assert places(optimizer.variables) == {1} and int(optimizer.iterations) > 0


@pytest.mark.parametrize(
    ("device", "said"),
    [
        ("/GPU:0", r"JAX finds no GPU.*actiongap\[jax-gpu\]"),
        ("tpu", r"a TPU is run by JAX.*actiongap\[tpu\]"),
        ("cpu:2", "/CPU:1"),
    ],
)
def test_an_absent_device_is_never_replaced_by_the_cpu(device, said):
    with pytest.raises(DeviceError, match=said):
        action_gap.fit(small_logs(), device=device, holdout=0)
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(("platform", "usual"), [("gpu", "/GPU:0"), ("tpu", "/CPU:0")])
def test_accelerators_have_tensorflows_names(platform, usual, monkeypatch):
    cards, cpus = [SimpleNamespace(), SimpleNamespace()], jax.local_devices()
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpus if backend == "cpu" else cards)
    monkeypatch.setattr(jax_devices, "_devices", jax_devices._devices.__wrapped__)
    monkeypatch.setattr(devices, "_fault", lambda device: None)
    assert devices.resolve_device(f"{platform}:1") == f"/{platform.upper()}:1"
    assert jax_devices._devices()[f"/{platform.upper()}:1"] is cards[1]
    assert devices.resolve_device("auto") == usual


def test_products_and_their_gradients_ask_for_full_float32():
    policy = action_gap.learn(small_logs(), steps=1, hidden=(4,), holdout=0)
    slope = jax.jit(jax.grad(lambda rows: policy.model.dense[0](rows).sum()))
    products = [
        line for line in slope.lower(np.ones((2, 4), np.float32)).as_text().splitlines() if "dot_general" in line
    ]
    assert products and all("HIGHEST, HIGHEST" in line for line in products)


def test_running_out_of_memory_names_the_ways_out():
    with pytest.raises(DeviceError, match=r"/CPU:0 ran out of memory.*--batch-size"), devices.device_scope("cpu"):
        CompiledLoop(lambda batch: jax.numpy.sort(batch[0][:, None] - batch[0])[3, 3], (np.ones(2),), 2**24, 0).run(1)


@pytest.mark.parametrize("batch_size", [1, 127, 128])
def test_the_least_of_loops_compiles_with_or_without_barriers(batch_size):
    assert CompiledLoop(lambda batch: batch[0][0], (np.ones(1),), batch_size, 0).run(3) == 1


def test_prediction_compiles_for_a_few_sizes_and_once_for_networks_of_one_shape(monkeypatch):
    monkeypatch.setattr(prediction, "_programs", {})
    rng = np.random.default_rng(0)
    for scale in (2.0, 3.0):
        kernel, shift = keras.Variable(rng.normal(size=(3, 2)), dtype="float32"), rng.normal(size=3).astype(np.float32)
        predict = numpy_function(lambda rows: scale * ((rows - shift) @ kernel.value), 3, 64, "/CPU:0")  # noqa: B023
        for count in (0, 1, 15, 16, 17, 300, 5000, 9000, 40_000):
            rows = rng.normal(size=(count, 3))
            np.testing.assert_allclose(predict(rows), scale * (rows - shift) @ kernel.numpy(), atol=1e-4)
            kernel.assign(-kernel)
    assert len(prediction._programs) == 3


def test_a_fit_shares_its_programs_and_another_process_finds_them():
    action_gap.learn(small_logs(), steps=1, hidden=(5,), holdout=0)
    own, hits = Path(jax.config.jax_compilation_cache_dir), []
    assert list(own.parent.glob("*-jit_run-*"))
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
    with devices.device_scope("cpu"):
        jax.jit(lambda x: x * 17)(np.ones(3))
    assert not any(hits)
    compilation_cache.set_cache_dir(str((other := cache.Programs(own.parent)).own))
    compilation_cache.reset_cache()
    try:
        with jax_devices.placed_on("/CPU:0"):
            assert jax.jit(lambda x: x * 17)(np.ones(3)).sum() == 51 and any(hits)
    finally:
        compilation_cache.set_cache_dir(str(own))
        compilation_cache.reset_cache()
        other.close()


def seen_by_a_new_process(folder):
    with closing(cache.Programs(folder)) as programs:
        return {entry.name: entry.read_bytes() for entry in programs.own.iterdir()}


@pytest.mark.parametrize("compress", [zlib.compress, partial(pa.compress, codec="zstd", asbytes=True)])
def test_no_process_meets_a_program_that_is_not_whole(compress, tmp_path):
    whole, longer = (compress(np.random.default_rng(0).bytes(size)) for size in (300, 301))
    writer, rival = cache.Programs(tmp_path), cache.Programs(tmp_path)
    for length in range(len(whole) + 1):  # wherever a kill or a full disk cuts it
        (writer.own / f"{length}-cache").write_bytes(whole[:length])
    (rival.own / f"{len(whole)}-cache").write_bytes(longer)
    (tmp_path / "jit_of_an_older_release-cache").write_bytes(whole[:9])
    assert not seen_by_a_new_process(tmp_path) and writer.own.is_dir()
    writer.share()
    assert seen_by_a_new_process(tmp_path) == {f"{len(whole)}-cache": whole}
    rival.close()
    assert list(seen_by_a_new_process(tmp_path).values()) in ([whole], [longer])
    writer._lock.release()  # as the system does for a process that is killed
    for entry in tmp_path.glob("*-cache"):  # as a power cut may
        os.truncate(entry, 9)
    assert not seen_by_a_new_process(tmp_path) and not list(tmp_path.iterdir())


def test_programs_are_kept_within_a_limit_and_only_where_no_other_user_can_write(monkeypatch):
    (folder := Path("programs")).mkdir(0o700)
    for age, name in enumerate(["1-new-cache", "1-old-cache"]):
        (folder / name).write_text("x")
        os.utime(folder / name, (0, 100 - age))
    monkeypatch.setattr(cache, "_MOST_BYTES", 1)
    assert list(seen_by_a_new_process(folder)) == ["new-cache"]
    assert [path.name for path in folder.iterdir()] == ["1-new-cache"] and cache._is_private(folder)
    folder.chmod(0o777)
    assert not cache._is_private(folder)


def test_the_trial_of_a_device_reports_what_jax_raised(monkeypatch):
    def refuse(function):
        raise jax.errors.JaxRuntimeError("INTERNAL: ptxas is too old\nat length")

    assert jax_devices.error_on("/CPU:1") is None
    monkeypatch.setattr(jax, "jit", refuse)
    assert jax_devices.error_on("/CPU:1") == "INTERNAL: ptxas is too old"


def test_the_check_passes_on_each_device(cli):
    checks = cli("devices", "--check", "--json").json["checks"]
    assert [(each["device"], each["ran_on"], each["passed"]) for each in checks] == [
        (name, name, True) for name in ("/CPU:0", "/CPU:1")
    ]


def test_a_trial_starts_the_backend_in_another_process():
    assert trial("jax", "-1").working == 0
    assert trial("torch", "-1").working is None and "run on TensorFlow or JAX" in trial("torch", "-1").log
