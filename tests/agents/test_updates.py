"""Each agent's own rule, on networks whose outputs are known."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from action_gap import ContinuousActions, DiscreteActions, Feature, Spec, Transitions
from action_gap.agents import AGENTS
from action_gap.agents.baseline import Baseline
from action_gap.agents.dqn import Dqn
from action_gap.agents.on_policy import Experience
from action_gap.agents.parts import AgentParts
from action_gap.agents.ppo import Ppo
from action_gap.agents.sac import Sac
from action_gap.agents.td3 import Td3
from action_gap.agents.trpo import Trpo
from action_gap.nn.actor_critic import CATEGORICAL, GAUSSIAN
from action_gap.nn.distributions import Categorical

pytestmark = pytest.mark.tensorflow

CONTINUOUS = Spec((Feature("x"),), ContinuousActions(("u",), (0.0,), (100.0,), (1,)))
DISCRETE = Spec((Feature("x"),), DiscreteActions((0, 1)))


def config_and_parts(agent, spec=CONTINUOUS, **options):
    config = AGENTS[agent].config(hidden=(4,), **options)
    return config, AgentParts(config, spec, 200)


def always(model, *outputs):
    """Make the model's outputs the same for every input."""
    model.network.layers[-1].set_weights([np.zeros((4, len(outputs))), np.array(outputs)])


def batch(rows=4, action=None):
    zeros = tf.zeros([rows, 1])
    action = zeros + 50 if action is None else action
    return Transitions(zeros, action, tf.ones(rows), tf.fill([rows], 0.5), zeros, tf.zeros(rows, tf.bool))


def test_td3_takes_the_lower_critic_and_clips_its_target_noise():
    learner = Td3(*config_and_parts("td3")).learner
    assert not np.array_equal(*(critic.get_weights()[0] for critic in learner.critics))
    always(learner.target_critics[0], 8.0)
    always(learner.target_critics[1], 6.0)
    np.testing.assert_allclose(learner.targets(batch()), 1 + 0.5 * 6)
    noise = learner.target_actions(tf.zeros([20_000, 1])).numpy() / 50 - 1
    assert (noise.min(), noise.max()) == pytest.approx((-0.5, 0.5))
    assert np.quantile(noise, stats.norm.cdf(1)) == pytest.approx(0.2, abs=0.01)


def test_td3_moves_its_actor_every_second_update():
    agent, moved = Td3(*config_and_parts("td3")), []
    for _ in range(4):
        before = agent.actor.get_weights()[-1]
        agent.learner.update(batch()._replace(observation=tf.ones([4, 1])))
        moved.append(not np.array_equal(before, agent.actor.get_weights()[-1]))
    assert moved == [False, True, False, True]


def test_sac_squashes_once_to_the_action_limits_and_bounds_its_log_std():
    actor = Sac(*config_and_parts("sac")).actor
    assert np.abs(actor.gaussian(tf.ones([1, 1])).log_std) < 0.05
    for raw, bounded in ((9.0, 2), (-30.0, -20)):
        always(actor, 1.0, raw)
        assert actor(tf.ones([1, 1])).numpy().item() == pytest.approx(50 + 50 * np.tanh(1))
        assert actor.gaussian(tf.ones([1, 1])).log_std.numpy().item() == bounded


def test_sac_adds_the_entropy_to_the_lower_critic():
    agent = Sac(*config_and_parts("sac", temperature=2.0))
    always(agent.actor, 0.3, -1.0)
    always(agent.critics[0], 8.0)
    always(agent.critics[1], 6.0)
    draw = stats.norm(0.3, np.exp(-1))
    entropy = draw.entropy() + draw.expect(lambda x: -2 * np.log(np.cosh(x)), lb=-5, ub=5)
    assert np.mean(agent.soft_values(agent.critics, tf.zeros([50_000, 1]))[0]) == pytest.approx(6 + 2 * entropy, 0.005)


@pytest.mark.parametrize(
    ("options", "sign"), [({"target_entropy": 5.0}, 1), ({}, -1), ({"learn_temperature": False}, 0)]
)
def test_sac_warms_when_its_entropy_is_below_the_target(options, sign):
    agent = Sac(*config_and_parts("sac", temperature=1.0, **options))
    agent.update(batch(64))
    assert np.sign(agent.log_temperature.numpy()) == sign


def test_ppo_losses_by_hand():
    experience = Experience(tf.zeros([2, 1]), tf.constant([0, 1]), tf.constant([1.0, 2.0]))
    old = Categorical(tf.zeros([2, 2]))
    losses, kl = {}, stats.entropy([0.5, 0.5], [0.75, 0.25])
    for surrogate in ("clip", "kl"):
        config, parts = config_and_parts("ppo", DISCRETE, surrogate=surrogate)
        agent = Ppo(config, parts, parts.actor(CATEGORICAL))
        always(agent.actor, np.log(3), 0.0)  # ratios of 1.5 and 0.5
        losses[surrogate] = float(agent.loss(experience, old))
    assert losses == pytest.approx({"clip": -(1.2 + 1) / 2, "kl": -(1.5 + 1) / 2 + kl + 1000 * (kl - 0.02) ** 2}, 1e-5)
    assert [float(agent.adapt_penalty(tf.constant(kl))) for kl in (0.02, 0.02, 0.01, 0.001)] == [2, 4, 4, 2]


@pytest.mark.parametrize("learn_std", [True, False])
def test_a_trpo_step_improves_within_the_limit_or_is_undone(learn_std):
    config, parts = config_and_parts("trpo", entropy=0.0)
    actor, rng = parts.actor(GAUSSIAN, learn_std=learn_std), np.random.default_rng(0)
    states, actions = np.float32(rng.normal(size=(2, 500, 1)))
    advantages = (states * actions + actions**2)[:, 0]

    def distribution():
        mean, log_std = actor.gaussian(states)
        return stats.norm(mean[:, 0], np.exp(log_std[:, 0]))

    old, agent = distribution(), Trpo(config, parts, actor)
    agent.update(Experience(states, actions, advantages))
    new = distribution()
    kl = np.log(new.std() / old.std()) + (old.var() + (old.mean() - new.mean()) ** 2) / (2 * new.var()) - 0.5
    assert 0.004 < kl.mean() <= 0.01
    assert np.mean(new.pdf(actions[:, 0]) / old.pdf(actions[:, 0]) * advantages) > advantages.mean()
    assert (new.std() != old.std()).all() == learn_std
    assert agent.update(Experience(states, actions, 0 * advantages))["step_share"] == 0
    np.testing.assert_array_equal(distribution().mean(), new.mean())


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_the_baseline_moves_its_share_of_the_way_and_can_read_the_time(method):
    options = {"baseline": method, "baseline_mix": 0.5, "time_feature": True, "baseline_epochs": 400, "lr": 0.03}
    baseline = Baseline(*config_and_parts("ppo", envs=1, rollout=2, **options))
    inputs, returns = baseline.inputs(tf.zeros([2, 1]), tf.constant([0.0, 200.0])), tf.constant([100.0, 20.0])
    before = baseline.values(inputs).numpy()
    errors = baseline.fit(inputs, returns)
    np.testing.assert_allclose(baseline.values(inputs), (before + returns) / 2, atol=0.2)
    assert errors["baseline_error_after"] == pytest.approx(errors["baseline_error_before"] / 2, rel=0.01)


def test_the_baseline_penalises_only_its_kernels():
    baseline = Baseline(*config_and_parts("ppo", baseline_l2=0.5))
    baseline.network.set_weights([np.full((1, 4), 2.0), np.full(4, 9.0), np.zeros((4, 1)), np.array([3.0])])
    assert float(baseline.loss(tf.zeros([1, 1]), tf.constant([1.0]))) == 2**2 + 0.5 * 4 * 2**2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"double": False}, [3, 3]),
        ({}, [2, 2]),
        ({"double": False, "operator": "al", "alpha": 0.25}, [3 - 0.25 * 2, 3]),
        ({"double": False, "operator": "pal"}, [3 - 0.5 * 2, 3]),
        ({"double": False, "operator": "munchausen"}, [3 - 0.9, 3]),
        ({"operator": lambda values, next_values, batch: 7 * batch.reward}, [7, 7]),
    ],
)
def test_dqn_targets(options, expected):
    def network(inputs, outputs):
        layer = keras.layers.Dense(outputs, bias_initializer=keras.initializers.Constant([2.0, 4.0]))
        return keras.Sequential([keras.Input((inputs,)), layer])

    agent = Dqn(*config_and_parts("dqn", DISCRETE, critic_network=network, **options))
    agent.model.trainable_variables[-1].assign([9.0, 0.0])  # the online network now prefers the other action
    np.testing.assert_allclose(agent.targets(batch(2, tf.constant([0, 1]))), expected, atol=1e-5)
