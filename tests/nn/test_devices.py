import functools
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from action_gap import ActionGapWarning, DeviceError
from action_gap.gpus import GpuProbe
from action_gap.jobs import device_checks
from action_gap.nn.runtime import devices
from action_gap.nn.runtime.active import backend

pytestmark = pytest.mark.tensorflow

ON_THE_SECOND_CPU = """
import json, sys
import pytest
import tensorflow as tf
import action_gap

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
run = action_gap.fit(sys.argv[1], device="/device:cpu:1", hidden=(4,), steps=5)
(result,) = action_gap.evaluate(run, device="cpu:1", oracle=False, plots=False, episodes=2)
weights = [{w.value.device[-5:] for w in run.policy(device).model.weights} for device in ("/CPU:1", "/CPU:0")]
options = {"steps": 24, "warmup": 8, "hidden": (4,), "eval_episodes": 0, "eval_every": 100}
with pytest.raises(action_gap.UsageError, match="keras.device..CPU:1"):
    action_gap.train("dqn", "cartpole", device="cpu:1", critic_optimizer=tf.keras.optimizers.SGD(), **options)
with tf.keras.device("CPU:1"):
    optimizer = tf.keras.optimizers.SGD()
action_gap.train("dqn", "cartpole", device="cpu:1", critic_optimizer=optimizer, **options)
weights.append({variable.value.device[-5:] for variable in optimizer.variables})
print(json.dumps([run.provenance["device"], result["device"], *map(list, weights), int(optimizer.iterations) > 0]))
"""


@pytest.mark.slow
def test_training_and_evaluation_happen_on_the_chosen_device(pendulum_files):
    # In a process of its own, since logical devices can be set up only before TensorFlow starts.
    done = subprocess.run([sys.executable, "-c", ON_THE_SECOND_CPU, pendulum_files[0]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["/CPU:1", "/CPU:1", ["CPU:1"], ["CPU:0"], ["CPU:1"], True]


def test_every_spelling_and_auto_find_a_gpu(monkeypatch):
    monkeypatch.setattr(backend, "present_devices", lambda: ["/CPU:0", "/GPU:0"])
    names = ("auto", "/GPU:0", "/device:GPU:0", "gpu", "/gpu:0")
    assert {devices.resolve_device(name) for name in names} == {"/GPU:0"}
    with pytest.raises(DeviceError, match=r"/GPU:1 is not available\. Choose auto or one of: /CPU:0, /GPU:0"):
        devices.resolve_device("gpu:1")


def test_a_listed_gpu_that_cannot_compute_is_passed_over_or_refused(monkeypatch):
    import tensorflow as tf

    def function(*_, **__):
        if next(fails):
            said = "Graph execution error:\n\nAt node Sin\n  File x\n\nlibdevice not found\n\t [[{{node Sin}}]]"
            raise tf.errors.InternalError(None, None, said)
        return tf.identity

    fails = iter([True, False])
    monkeypatch.setattr(tf, "function", function)
    monkeypatch.setattr(devices, "_fault", functools.cache(devices._fault.__wrapped__))
    for present, chosen in ((["/GPU:0"], "/CPU:0"), (["/GPU:0", "/GPU:1"], "/GPU:1")):
        monkeypatch.setattr(backend, "present_devices", ["/CPU:0", *present].copy)
        with pytest.warns(ActionGapWarning, match=r"/GPU:0, but cannot compute on it \(libdevice not found\)"):
            assert devices.resolve_device("auto") == chosen
    with pytest.raises(DeviceError, match="libdevice not found"):
        devices.resolve_device("gpu")


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (
            "E0000 00:00:17.2 82 cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: UNKNOWN ERROR (303)",
            "(failed call to cuInit: INTERNAL: CUDA error: UNKNOWN ERROR (303))",
        ),
        (
            "I0000 dso_loader.cc:9] Could not load dynamic library 'libcudnn.so.9'; dlerror: No such file\n"
            "I0000 dso_loader.cc:9] Could not load dynamic library 'libnvinfer.so.8'; dlerror: No such file\n"
            "W0000 gpu_device.cc:9] Cannot dlopen some GPU libraries. Please make sure",
            "(it cannot load libcudnn.so.9)",
        ),
        (
            "I0000 x.cc:9] Ignoring visible gpu device (K20) with Cuda compute capability 3.0.",
            "capability 3.0)",
        ),
    ],
)
def test_tensorflows_reason_for_having_no_gpu_is_shown(log, reason, cli, monkeypatch):
    monkeypatch.setattr("tensorflow.test.is_built_with_gpu_support", lambda: True)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    monkeypatch.setattr(backend, "present_devices", lambda: ["/CPU:0"])
    monkeypatch.setattr(
        backend.devices, "probe_gpus", lambda *_: GpuProbe(0, f"I0000 port.cc:1] oneDNN is on.\n{log}\n")
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert reason in cli("devices").err
    with pytest.raises(DeviceError, match=re.escape(reason)):
        devices.resolve_device("gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not cli("devices").err
    with pytest.raises(DeviceError, match="CUDA_VISIBLE_DEVICES=-1 hides"):
        devices.resolve_device("gpu")


def test_tf32_is_off(cli):
    import tensorflow as tf

    assert "/CPU:0" in cli("devices", "--json").json["devices"]
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


def test_running_out_of_memory_names_the_ways_out():
    import tensorflow as tf

    with pytest.raises(DeviceError, match=r"/CPU:0 ran out of memory.*`batch_size"), devices.device_scope("cpu"):
        tf.ones([2**24, 2**24])


def test_the_known_problem_obeys_the_bellman_equation():
    """By value iteration over the few states that each start can reach."""
    _, states, truth = device_checks.known_problem(5)

    def values(x, y, depth):
        later = [max(values(x / 2 + action / 2, -y, depth - 1)) if depth else 0 for action in (0, 1)]
        return [x + action * y + 0.5 * later[action] for action in (0, 1)]

    np.testing.assert_allclose([values(*state, 13) for state in states], truth, atol=1e-3)


@pytest.mark.slow
def test_the_check_fails_a_device_whose_work_ran_elsewhere(cli, monkeypatch):
    monkeypatch.setattr(backend, "present_devices", lambda: ["/CPU:0", "/GPU:0"])  # TensorFlow then uses the CPU
    outcome = cli("devices", "--check")
    assert outcome.status == 1 and "/GPU:0: The updates ran on /CPU:0" in outcome.err
    assert [line.split()[-1] for line in outcome.out.splitlines()[-2:]] == ["passed", "FAILED"]
