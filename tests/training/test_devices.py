import json
import subprocess
import sys
from unittest import mock

import pytest

from action_gap import DeviceError
from action_gap.nn.runtime import devices

ON_THE_SECOND_CPU = """
import json, sys
import tensorflow as tf
import action_gap

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
run = action_gap.fit(sys.argv[1], device="/device:cpu:1", hidden=(4,), steps=5)
(result,) = action_gap.evaluate(run, device="cpu:1", oracle=False, plots=False, episodes=2)
weights = [{w.value.device[-5:] for w in run.policy(device).model.weights} for device in ("/CPU:1", "/CPU:0")]
optimizer = tf.keras.optimizers.SGD()
options = {"steps": 24, "warmup": 8, "hidden": (4,), "eval_episodes": 0, "eval_every": 100}
action_gap.train("dqn", "cartpole", device="cpu:1", critic_optimizer=optimizer, **options)
weights.append({variable.value.device[-5:] for variable in optimizer.variables})
print(json.dumps([run.provenance["device"], result["device"], *map(list, weights), int(optimizer.iterations) > 0]))
"""


def test_training_and_evaluation_happen_on_the_chosen_device(pendulum_files):
    # In a process of its own, since logical devices can be set up only before TensorFlow starts.
    done = subprocess.run([sys.executable, "-c", ON_THE_SECOND_CPU, pendulum_files[0]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["/CPU:1", "/CPU:1", ["CPU:1"], ["CPU:0"], ["CPU:1"], True]


@pytest.fixture
def tensorflow(monkeypatch):
    """A TensorFlow whose TPU shows once it has been started."""
    real, fake = devices.tf, mock.MagicMock()
    fake.errors, fake.DeviceSpec = real.errors, real.DeviceSpec
    start = fake.tpu.experimental.initialize_tpu_system
    fake.config.list_logical_devices = lambda: [
        real.config.LogicalDevice(f"/device:{kind}:0", kind) for kind in ("CPU", "GPU", "TPU")[: 2 + start.called]
    ]
    monkeypatch.setattr(devices, "tf", fake)
    devices._start_tpu.cache_clear()
    yield fake
    devices._start_tpu.cache_clear()


def test_spellings_and_auto_never_probe_for_a_tpu(tensorflow):
    names = ("auto", "/GPU:0", "/device:GPU:0", "gpu", "/gpu:0")
    assert {devices.resolve_device(name) for name in names} == {"/GPU:0"}
    tensorflow.distribute.cluster_resolver.TPUClusterResolver.assert_not_called()


def test_a_tpu_starts_once_with_the_local_resolver(tensorflow):
    assert [devices.resolve_device(name) for name in ("/TPU:0", "tpu")] == ["/TPU:0"] * 2
    resolver = tensorflow.distribute.cluster_resolver.TPUClusterResolver
    resolver.assert_called_once_with(tpu="local")
    tensorflow.tpu.experimental.initialize_tpu_system.assert_called_once_with(resolver.return_value)


def test_a_tpu_that_will_not_start_is_an_error_that_lists_what_is_present(tensorflow):
    tensorflow.distribute.cluster_resolver.TPUClusterResolver.side_effect = ValueError("no libtpu")
    with pytest.raises(DeviceError, match=r"no libtpu.*/CPU:0, /GPU:0"):
        devices.resolve_device("/TPU:0")


def test_tf32_is_off(cli):
    assert "/CPU:0" in cli("devices", "--json").json["devices"]
    assert not devices.tf.config.experimental.tensor_float_32_execution_enabled()
