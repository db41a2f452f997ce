"""Devices, precision, prediction and the cache. A second logical CPU stands for an accelerator."""

from pathlib import Path
from types import SimpleNamespace

import jax
import keras
import numpy as np
import pytest
from builders import small_logs

import action_gap
from action_gap import DeviceError
from action_gap.gpus import probe_gpus
from action_gap.nn.runtime import devices
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.with_jax import cache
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
    assert places([optimizer.iterations]) == {1} and int(optimizer.iterations) > 0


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
    with pytest.raises(DeviceError, match=r"/CPU:0 ran out of memory.*`batch_size"), devices.device_scope("cpu"):
        CompiledLoop(lambda batch: jax.numpy.sort(batch[0][:, None] - batch[0])[3, 3], (np.ones(2),), 2**24, 0).run(1)


def test_prediction_compiles_for_a_few_sizes_and_follows_the_weights():
    rng, sizes = np.random.default_rng(0), set()
    kernel = keras.Variable(rng.normal(size=(3, 2)), dtype="float32")
    predict = numpy_function(lambda rows: sizes.add(len(rows)) or rows @ kernel.value, 3, 64, "/CPU:0")
    for count in (0, 1, 15, 16, 17, 300, 5000, 9000, 40_000):
        rows = rng.normal(size=(count, 3))
        np.testing.assert_allclose(predict(rows), rows @ kernel.numpy(), atol=1e-4)
        kernel.assign(-kernel)
    assert len(sizes) == 3


@pytest.mark.parametrize(("mode", "is_used"), [(0o700, True), (0o777, False)])
def test_programs_are_kept_only_where_no_other_user_can_write(mode, is_used, monkeypatch):
    settings = {"jax_compilation_cache_dir": None}
    config = SimpleNamespace(values=settings, update=settings.__setitem__)
    monkeypatch.setattr(cache, "jax", SimpleNamespace(config=config))
    monkeypatch.setenv("ACTIONGAP_CACHE", ".")
    Path("jax").mkdir()
    Path("jax").chmod(mode)
    cache.keep_programs()
    assert (settings["jax_compilation_cache_dir"] == "jax") == is_used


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
    assert probe_gpus("jax", "-1").working == 0
    assert probe_gpus("torch", "-1").working is None and "run on TensorFlow or JAX" in probe_gpus("torch", "-1").log
