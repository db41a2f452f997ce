"""The names in a checkpoint, weight decay, and a user's own settings of Keras."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest

from action_gap import DataError, UsageError, fit, train
from action_gap.backends import settle_backend
from action_gap.nn.actor_critic import dense_network
from action_gap.nn.descent import Descent
from action_gap.nn.runtime.compiling import compiled
from action_gap.nn.runtime.variables import collecting, restore, values_of

pytestmark = pytest.mark.usefixtures("blank_plots")


def compile_update(network):
    descent = Descent(network, 0.1, None, 0.9)
    compiled(lambda rows: descent.minimize(lambda: keras.ops.sum(network(rows))), keras.ops.ones((1, 1)))


def made(*roles, seed=0, hidden=(2,)):
    variables = []
    with collecting(variables):
        for role in roles:
            compile_update(dense_network(1, hidden, 1, seed=seed + len(role), name=role))
    return variables


def test_variables_are_restored_by_name_whatever_order_they_were_made_in():
    saved, variables = values_of(made("actor", "critic")), made("critic", "actor", seed=7)
    assert {"actor/hidden1/kernel", "adam/critic_output_bias_momentum", "adam/iteration#2"} <= set(saved)
    restore(variables, saved)
    np.testing.assert_equal(values_of(variables), saved)


def test_a_checkpoint_of_other_variables_is_refused_by_name():
    saved = values_of(made("actor", "critic"))
    with pytest.raises(DataError, match=r"it lacks \S*value.hidden1"):
        restore(made("value"), saved)
    with pytest.raises(DataError, match=r"actor/hidden1/kernel has shape \(1, 2\), not \(1, 3\)"):
        restore(made("actor", "critic", hidden=(3,)), saved)
    with pytest.raises(DataError, match="it also holds"):
        restore(made("actor"), saved)
    restore(made("actor"), saved, more_to_come=True)


def test_weight_decay_shrinks_kernels_and_spares_biases():
    network = dense_network(1, (), 1)
    network.set_weights([np.ones((1, 1)), np.ones(1)])
    Descent(network, 0.1, None, 0.9, weight_decay=0.5).minimize(lambda: 0 * keras.ops.sum(network(np.ones((1, 1)))))
    assert [weight.item() for weight in network.get_weights()] == pytest.approx([1 - 0.1 * 0.5, 1])


def test_another_backend_is_named_as_the_cause(monkeypatch):
    command = [sys.executable, "-c", "from action_gap.cli.main import run; exit(run(['devices']))"]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, capture_output=True, text=True)
    assert done.returncode != 0
    assert "KERAS_BACKEND is 'torch'. Set KERAS_BACKEND=tensorflow or jax" in " ".join(done.stderr.split())
    monkeypatch.setattr(keras.config, "backend", lambda: "torch")
    with pytest.raises(UsageError, match="Keras was imported with the backend 'torch'"):
        settle_backend()


def test_no_kind_of_policy_loads_keras_before_our_settings():
    """With another backend named, the settings raise at once. So Keras is imported only by a kind that skips them."""
    program = """
import contextlib, sys
from action_gap import UsageError
from action_gap.runs.storage import POLICY_KINDS
for kind in POLICY_KINDS.built_in:
    with contextlib.suppress(UsageError):
        POLICY_KINDS[kind]
    assert "keras" not in sys.modules, kind
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"KERAS_BACKEND": "torch"}, check=True)


@pytest.fixture
def keras_settings():
    def choose(floatx, policy):
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)

    yield choose
    choose("float32", "float32")


@pytest.mark.slow
def test_floatx_and_mixed_precision_change_no_number_and_are_left_as_they_were(pendulum, keras_settings):
    def values():
        policy = fit(pendulum, algo="dau", steps=5, hidden=(4,), trace_every=5).policy()
        return policy.q_values(pendulum.observations[:9])

    usual = values()
    keras_settings("float64", "mixed_float16")
    np.testing.assert_array_equal(values(), usual)
    assert (keras.config.floatx(), keras.config.dtype_policy().name) == ("float64", "mixed_float16")
    rounded = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    with pytest.raises(UsageError, match="float32 weights and outputs, not float16"):
        train("dqn", "cartpole", steps=24, warmup=8, critic_network=rounded)
