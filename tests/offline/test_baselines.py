"""Continuous `cql`, `rebrac` and discrete `iql`. Their losses are worked out again in NumPy, from the weights."""

from dataclasses import replace

import numpy as np
import pytest
from keras import ops
from scipy import special, stats

import action_gap
from action_gap import Memory, UsageError, learn
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.offline.bootstrap import Restraints
from action_gap.offline.configs import CqlConfig, IqlConfig, RebracConfig
from action_gap.offline.continuous_cql import ConservativeActorCritic
from action_gap.offline.discrete_iql import ExpectileLearner
from action_gap.offline.masking import masked_rows, unpacked
from action_gap.offline.rebrac import Rebrac, sarsa_rows
from action_gap.offline.td3bc import td3_settings
from action_gap.offline.value_networks import build_model
from action_gap.training.choices import learner_config

ROWS, SMALL = 6, {"hidden": (5, 4), "gamma": 0.9}
TERMINATED, TRUNCATED = np.arange(ROWS) == 2, np.arange(ROWS) == 5
RNG = np.random.default_rng(0)
STATES, NEXT_STATES, ACTIONS = (np.float32(RNG.uniform(1, 9, (ROWS, 2))) for _ in range(3))
REWARDS, DURATIONS = RNG.normal(0, 3, ROWS), np.array([1, 2, 1, 1, 3, 1])
DISCOUNTS = 0.9**DURATIONS * ~TERMINATED
MIDDLE, HALF = (ACTIONS.max(axis=0) + ACTIONS.min(axis=0)) / 2, np.ptp(ACTIONS, axis=0) / 2
LOGGED = (ACTIONS - MIDDLE) / HALF


def logs(actions=ACTIONS, **masks):
    endings = {"terminated": TERMINATED, "truncated": TRUNCATED}
    even = Memory.from_arrays(STATES, actions, REWARDS, next_observations=NEXT_STATES, **endings, **masks)
    return Memory(replace(even._columns, duration=DURATIONS), even.spec, even.metadata)


def tensors(rows):
    return rows._make(ops.convert_to_tensor(np.float32(each) if each.dtype == float else each) for each in rows)


def shaken(*models):
    """So that no two networks agree, and no scale or bias is trivial."""
    rng = np.random.default_rng(1)
    for model in models:
        model.set_weights([weights + rng.normal(0, 0.2, weights.shape) for weights in model.get_weights()])


def forward(model, states, actions=None, layer_norm=False):
    """The outputs of ReLU layers, for any leading axes. Actions are in [-1, 1]."""
    values, weights = (states - STATES.mean(axis=0)) / STATES.std(axis=0), iter(model.get_weights())
    if actions is not None:
        values = np.concatenate([np.broadcast_to(values, actions.shape), actions], axis=-1)
    for _ in SMALL["hidden"]:
        values = np.maximum(values @ next(weights) + next(weights), 0)
        if layer_norm:
            values = (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + 1e-6)
            values = values * next(weights) + next(weights)
    return values @ next(weights) + next(weights)


def values_of(critics, *inputs):
    return np.array([forward(critic, *inputs)[..., 0] / critic.scale for critic in critics])


def test_the_losses_of_continuous_cql():
    learner = ConservativeActorCritic(CqlConfig(**SMALL, action_samples=4), logs(), weight=5.0, temperature=2.0)
    shaken(learner.actor, *learner.critics, *learner.target_critics)
    batch, scale, draws = tensors(logs().transitions(0.9)), learner.critics[0].scale, RandomStream(0)

    def drawn(states, count):
        mean, log_std = np.split(forward(learner.actor, states)[:, None], 2, axis=-1)
        normal = stats.norm(mean, np.exp(log_std))
        unsquashed = mean + normal.std() * np.asarray(draws.normal((ROWS, count, 2)))
        return np.tanh(unsquashed), (normal.logpdf(unsquashed) + 2 * np.log(np.cosh(unsquashed))).sum(axis=-1)

    next_values = values_of(learner.target_critics, NEXT_STATES, drawn(NEXT_STATES, 1)[0][:, 0]).min(axis=0)
    targets = REWARDS + DISCOUNTS * next_values
    even = 2 * np.asarray(draws.uniform((ROWS, 4, 2))) - 1, np.full((ROWS, 4), np.log(1 / 4))
    actions, log_densities = map(np.hstack, zip(even, drawn(STATES, 4), drawn(NEXT_STATES, 4), strict=True))
    sampled, logged = values_of(learner.critics, STATES[:, None], actions), values_of(learner.critics, STATES, LOGGED)
    penalty = 2 * special.logsumexp(sampled / 2 - log_densities, b=1 / 12, axis=-1) - logged
    found = learner.critic_loss(batch, learner.targets(batch), *learner.proposals(batch))
    assert float(found) == pytest.approx(2 * scale**2 * np.mean((logged - targets) ** 2 / 2 + 5 * penalty), rel=1e-4)

    own, log_density = (part[:, 0] for part in drawn(STATES, 1))
    actor_loss = scale * np.mean(2 * log_density - values_of(learner.critics, STATES, own).min(axis=0))
    tuning = -np.log(2) * np.mean(log_density - 2)
    assert float(learner.actor_loss(batch.observation)) == pytest.approx(actor_loss + tuning, rel=1e-4)


def test_the_losses_of_rebrac():
    learner = Rebrac(0.3, 0.7, (-np.inf, np.inf), **td3_settings(RebracConfig(**SMALL), logs(), 0.0, layer_norm=True))
    shaken(learner.actor, learner.target_actor, *learner.critics, *learner.target_critics)
    batch, noise = tensors(sarsa_rows(logs(), 0.9, 1)), np.asarray(RandomStream(0).normal((ROWS, 2)))
    chosen = np.clip(np.tanh(forward(learner.target_actor, NEXT_STATES)) + np.clip(0.2 * noise, -0.5, 0.5), -1, 1)
    distances = np.square(chosen - np.roll(LOGGED, -1, axis=0)).sum(axis=1) * ~TRUNCATED
    next_values = values_of(learner.target_critics, NEXT_STATES, chosen, True).min(axis=0) - 0.7 * distances
    errors = values_of(learner.critics, STATES, LOGGED, True) - (REWARDS + DISCOUNTS * next_values)
    found = learner.critic_loss(batch, learner.targets(batch))
    assert float(found) == pytest.approx(np.mean((learner.critics[0].scale * errors) ** 2), rel=1e-4)

    own = np.tanh(forward(learner.actor, STATES))
    values = values_of(learner.critics, STATES, own, True).min(axis=0)
    expected = np.mean(0.3 * np.square(own - LOGGED).sum(axis=1) - values / np.abs(values).mean())
    assert float(learner.actor_loss(batch)) == pytest.approx(expected, rel=1e-4)
    np.testing.assert_array_equal(sarsa_rows(logs(), 0.9, 2).next_action[[0, 3]], ACTIONS[[2, 5]])


def test_the_losses_of_discrete_iql():
    actions, rows = np.arange(ROWS) % 3, np.arange(ROWS)
    allowed, next_allowed = np.eye(3, dtype=bool)[actions] | [True, False, False], ~np.eye(3, dtype=bool)[actions]
    memory, config = logs(actions, allowed=allowed, next_allowed=next_allowed), IqlConfig(**SMALL, expectile=0.8)
    learner = ExpectileLearner(config, build_model(config, memory, actions, 0.5), Restraints(-np.inf, np.inf))
    shaken(learner.model, learner.target, learner.states.model)
    losses = []
    learner.states.descend = learner.descend = lambda loss: losses.append(loss()) or losses[-1]
    learner.step(*map(tensors, unpacked(masked_rows(memory, 0.9))))

    def state_values(states, mask):
        return np.average(forward(learner.states.model, states), axis=1, weights=mask)

    advantages = forward(learner.target, STATES)[rows, actions] - state_values(STATES, allowed)
    assert advantages.min() < 0 < advantages.max()
    assert float(losses[0][0]) == pytest.approx(np.mean(np.abs(0.8 - (advantages < 0)) * advantages**2), rel=1e-4)
    targets = 0.5 * REWARDS + DISCOUNTS * state_values(NEXT_STATES, next_allowed)
    assert float(losses[1]) == pytest.approx(np.mean((forward(learner.model, STATES)[rows, actions] - targets) ** 2))


@pytest.mark.slow
def test_discrete_iql_backs_up_the_expectile_of_the_allowed_actions():
    """The start's action 0 leads to a fork whose best action is forbidden, and action 1 to the same fork, open."""
    paths = [(first, second) for first in (0, 1) for second in range(2 + first)] * 20
    steps = [row for one, two in paths for row in ((0, one, 0, [1, 1, 0]), (1, two, (0, 4, 10)[two], [1, 1, one]))]
    states, actions, rewards, allowed = zip(*steps, strict=True)
    memory = Memory.from_arrays(states, actions, rewards, terminated=states, allowed=allowed)
    values = learn(memory, algo="iql", gamma=0.5, steps=2000, hidden=(16,)).q_values([0], allowed=[1, 1, 0])[0, :2]
    np.testing.assert_allclose(values, [0.5 * stats.expectile(paid, 0.7) for paid in ([0, 4], [0, 4, 10])], atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("beta", "action"), [(None, 1), (0.7, 1), (0.4, 0), (0, 0)])
def test_discrete_iql_takes_the_likeliest_action_of_weighted_cloning(beta, action):
    """The better action is logged a fifth of the time, and is 2.3 typical advantages ahead: log(4) / 2.3 is 0.6."""
    memory = Memory.from_arrays(np.zeros(5), [0, 0, 0, 0, 1], [0, 0, 0, 0, 0.1], terminated=[True] * 5)
    assert learn(memory, algo="iql", beta=beta, steps=2000, hidden=(16,)).act([0]) == [action]


@pytest.mark.parametrize(
    ("actions", "options", "message"),
    [
        (ACTIONS, {"algo": "cql", "double": True}, "only to discrete"),
        (ACTIONS, {"algo": "cql", "bins": 2, "action_samples": 3}, "only to continuous"),
        (np.arange(ROWS) % 2, {"algo": "iql", "max_weight": 3}, "only to continuous"),
        (np.arange(ROWS) % 2, {"algo": "iql", "double": True}, "picks no next action"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(actions, options, message):
    with pytest.raises(UsageError, match=message):
        learn(logs(actions), **options)


@pytest.mark.parametrize(
    ("options", "last_rate", "is_wide"),
    [
        ({}, 0, True),
        ({"steps": 50_000}, 3e-4, False),
        ({"steps": 50_000, "schedule": "cosine", "init": "wide"}, 0, True),
    ],
)
def test_a_long_fit_starts_and_learns_as_published_unless_told_otherwise(options, last_rate, is_wide):
    config = learner_config("td3bc", SMALL | options, logs().spec)
    settings = td3_settings(config, logs(), 0.0)
    settings["critic_optimizer"].iterations.assign(config.steps)
    assert float(settings["critic_optimizer"].learning_rate) == pytest.approx(last_rate, abs=1e-8)
    first_biases = [model.network.layers[0].bias.numpy() for model in (settings["actor"], *settings["critics"])]
    assert [bias.any() for bias in first_biases] == [is_wide] * 3


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["cql", "rebrac", "iql"])
def test_they_conform(algo, blank_plots):
    action_gap.check_learner(algo, steps=60, hidden=(8,), batch_size=32)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "env"), [("cql", "lqr"), ("rebrac", "lqr"), ("iql", "Pendulum-v1")])
def test_they_beat_cloning_on_mixed_logs(algo, env):
    if env == "lqr":
        behaviours, exploration = (action_gap.oracle(env), "uniform"), ({"noise": 0.1}, {})
    else:
        behaviours = [action_gap.oracle(env, bins=3, gamma=gamma, grid=64) for gamma in (0.99, 0.5)]
        exploration = [{"epsilon": 0.2}] * 2
    mixed = Memory.merge(
        [action_gap.generate(env, (20, 80)[n], behaviour=behaviours[n], seed=n, **exploration[n]) for n in (0, 1)]
    )
    options = {"steps": 3000, "batch_size": 64} if env == "lqr" else {}
    policies = learn(mixed, algo="bc", **options), learn(mixed, algo=algo, **options)
    cloned, improved = (action_gap.measure_returns(policy, env, 100) for policy in policies)
    assert stats.ttest_rel(improved, cloned).statistic > 3


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td3bc", "rebrac"])
def test_taking_a_level_out_of_the_rewards_leaves_the_pull_to_the_logs(algo):
    """With rewards of 5 + a, the published td3bc actor minimises (a - logged)^2 - 2.5 (5 + a) / |Q|."""
    actions = np.linspace(-1, 1, 60)
    memory = Memory.from_arrays(np.zeros(60), actions, 5.0 + actions, terminated=[True] * 60)
    options = {"actor_beta": 1 / 2.5} if algo == "rebrac" else {}
    policy = learn(memory, algo=algo, steps=1500, hidden=(16,), **options)
    assert policy.act([[0]]).item() == pytest.approx(0.24, abs=0.06)
