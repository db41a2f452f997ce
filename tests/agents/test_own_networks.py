"""Dropout, batch normalisation and regularizers in a user's network."""

import importlib

import keras
import numpy as np
import pytest
from keras import layers, ops

from action_gap import ContinuousActions, DiscreteActions, Feature, Spec, Transitions
from action_gap.agents import AGENTS
from action_gap.agents.baseline import Baseline
from action_gap.agents.on_policy import Experience
from action_gap.agents.parts import AgentParts
from action_gap.agents.pieces import DpgLearner, Episodes, polyak_average
from action_gap.agents.replay import Replay
from action_gap.nn.actor_critic import GAUSSIAN, TANH
from action_gap.nn.optimizing import Minimizer
from action_gap.nn.training_mode import forward

CONTINUOUS = Spec((Feature("x"),), ContinuousActions(("u",), (-1.0,), (1.0,), (1,)))
DISCRETE = Spec((Feature("x"),), DiscreteActions((0, 1)))
STATES = np.float32([[4], [6]] * 4)


def sequence(inputs, *parts):
    return keras.Sequential([keras.Input((inputs,)), *parts])


def normalising(inputs, outputs):
    """Its moving mean goes half way to each training batch's."""
    return sequence(inputs, layers.BatchNormalization(momentum=0.5), layers.Dropout(0.1), layers.Dense(outputs))


def moving_mean(network):
    return float(network.layers[0].moving_mean[0])


def agent_class(name):
    module, attribute = AGENTS[name].home.split(".")
    return getattr(importlib.import_module(f"action_gap.agents.{module}"), attribute)


def test_regularizers_add_their_gradient_once():
    dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.25))
    network = sequence(1, dense, layers.ActivityRegularization(l1=0.125))
    minimizer, inputs = Minimizer(keras.optimizers.SGD(), network.trainable_variables), ops.ones((1, 1)) * 2
    loss, gradients = minimizer.gradients(lambda: ops.sum(forward(network, inputs) + forward(network, inputs)))
    assert float(loss) == 4
    assert [float(ops.sum(gradient)) for gradient in gradients] == [4 + 0.5 + 0.25, 2 + 0.125]


def test_dropout_acts_only_in_the_loss_that_trains_its_network():
    network, other = (
        sequence(1, layers.Dense(200, kernel_initializer="ones"), layers.Dropout(0.5, seed=0)) for _ in "ab"
    )
    minimizer, inputs = Minimizer(keras.optimizers.SGD(), network.trainable_variables), ops.ones((1, 1))

    def loss():
        return ops.sum(outputs := forward(network, inputs)), outputs, forward(other, inputs)

    (_, first, judged), (_, second, _) = (minimizer.gradients(loss)[0] for _ in range(2))
    assert set(np.ravel(first)) == {0, 2}
    assert not np.array_equal(first, second)
    assert set(np.ravel(judged)) == set(np.ravel(forward(network, inputs))) == {1}


def test_a_target_networks_statistics_trail_the_sources():
    source, target = normalising(1, 1), normalising(1, 1)
    source(STATES, training=True)
    polyak_average(target, source, 0.1)
    assert (moving_mean(source), moving_mean(target)) == pytest.approx((2.5, 0.25))


@pytest.mark.parametrize("name", ["ddpg", "sac", "dpg", "svg", "dqn"])
def test_an_off_policy_update_trains_each_network_in_one_pass(name):
    """Every state is 5, so one training pass takes a moving mean from 0 to 2.5, and a second to 3.75."""
    spec, made = DISCRETE if name == "dqn" else CONTINUOUS, []

    def build(inputs, outputs):
        made.append(normalising(inputs, outputs))
        return made[-1]

    roles = ["critic_network"] if name == "dqn" else ["actor_network", "critic_network"]
    config = AGENTS[name].config(
        batch_size=8, **dict.fromkeys(roles, build), **{"svg": {"horizon": 1}, "dpg": {"trace_length": 1}}.get(name, {})
    )
    warmup = Transitions(STATES, STATES, STATES[:, 0], STATES[:, 0], STATES, None)
    agent, replay = agent_class(name)(config, AgentParts(config, spec, 10, warmup=warmup)), Replay(spec, 4, 1, 0)
    replay.add(ops.array([[5, 0, 1, 0.5, 9, 0, 0]] * 4, "float32"))
    agent.learn(replay)
    assert [moving_mean(network) for network in made] == pytest.approx([2.5] * len(made))


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_an_on_policy_update_trains_the_actor_in_one_pass(name):
    config = AGENTS[name].config(actor_network=normalising, **({"epochs": 1} if name == "ppo" else {"cg_steps": 2}))
    parts = AgentParts(config, CONTINUOUS, 10)
    actor, states = parts.actor(GAUSSIAN), ops.array(STATES)
    agent_class(name)(config, parts, actor).update(Experience(states, states - 5, states[:, 0] - 5))
    assert moving_mean(actor.network) == pytest.approx(2.5)


def test_lbfgs_fits_a_ridge_penalty_and_moves_statistics_once():
    def build(inputs, outputs):
        ridge = layers.Dense(1, kernel_regularizer=keras.regularizers.L2(1.0))
        return sequence(1, layers.BatchNormalization(momentum=0.5, center=False, scale=False, epsilon=1e-9), ridge)

    config = AGENTS["trpo"].config(
        critic_network=build, baseline="lbfgs", baseline_l2=0, baseline_mix=1, envs=1, rollout=len(STATES)
    )
    baseline = Baseline(config, AgentParts(config, CONTINUOUS, 10))
    baseline.fit(ops.array(STATES), ops.array(STATES[:, 0]))
    # Inputs and targets are both standardised to +-1, and (w - 1)^2 + w^2 is least at a half.
    assert float(baseline.network.layers[1].kernel[0, 0]) == pytest.approx(0.5, abs=1e-3)
    assert moving_mean(baseline.network) == pytest.approx(2.5)


def test_a_regularizer_inside_an_actor_counts_once_in_dpg():
    def build(inputs, outputs):
        return sequence(
            inputs, layers.Dense(outputs, kernel_regularizer=keras.regularizers.L1(0.25), kernel_initializer="ones")
        )

    config = AGENTS["dpg"].config(actor_network=build, critic_network=build)
    parts = AgentParts(config, CONTINUOUS, 10)
    learner = DpgLearner(parts.actor(TANH), parts.critic(), keras.optimizers.SGD(), keras.optimizers.SGD())
    zeros = np.zeros((1, 1, 1), np.float32)  # at which no kernel has any other gradient
    gradients = learner.gradients(Episodes(zeros, zeros, zeros[0], 0.5, zeros, zeros[0] + 1), 0.0)
    assert [np.ravel(own[0]).tolist() for own in gradients[:2]] == [[0.25], [0.25, 0.25]]
