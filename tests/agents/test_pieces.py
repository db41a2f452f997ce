"""What the agents share, against hand calculations, SciPy and finite differences."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, special, stats

from action_gap import ContinuousActions, Feature, Spec, Transitions
from action_gap.agents import exploration, pieces
from action_gap.agents.replay import Replay
from action_gap.envs.stream import Rollout
from action_gap.nn.acting_copy import ActingCopy
from action_gap.nn.actor_critic import ActionRange, dense_network
from action_gap.nn.scaling import RunningScale

pytestmark = pytest.mark.tensorflow

SPEC = Spec((Feature("x"),), ContinuousActions(("u",), (0.0,), (100.0,), (1,)))
MEAN, LOG_STD = np.array([[0.3, -1.0]]), np.array([[-0.5, 0.2]])


@pytest.mark.parametrize(
    ("trace_decay", "expected"),
    [(0, [6, 12, 18]), (1, [6.5, 11, 18]), (0.5, [6.375, 11.5, 18]), ([1, 0, 0.7], [7, 12, 18])],
)
def test_lambda_returns(trace_decay, expected):
    found = pieces.lambda_returns([1.0, 2.0, 3.0], 0.5, [10.0, 20.0, 30.0], False, trace_decay)
    np.testing.assert_allclose(found, expected)


def test_advantages_bootstrap_through_a_truncation_and_stop_at_either_ending():
    discount, last = [0.5, 0.5, 0.0, 0.5], [False, True, True, False]
    found = pieces.generalized_advantages([1.0] * 4, discount, [1.0, 2, 3, 4], [2.0, 10, 99, 6], last, 0.8)
    errors = [1 + 1 - 1, 1 + 5 - 2, 1 - 3, 1 + 3 - 4]
    np.testing.assert_allclose(found, [errors[0] + 0.4 * errors[1], *errors[1:]], atol=1e-6)


def test_gaussians():
    first, other = stats.norm(MEAN[0], np.exp(LOG_STD[0])), stats.norm(1.0, 2.0)
    gaussian = pieces.Gaussian(tf.constant(MEAN), tf.constant(LOG_STD))
    assert gaussian.log_likelihood(np.array([[1.0, 2.0]])).numpy() == pytest.approx(first.logpdf([1, 2]).sum())
    assert gaussian.entropy().numpy() == pytest.approx(first.entropy().sum())
    kl = integrate.quad_vec(lambda x: first.pdf(x) * (first.logpdf(x) - other.logpdf(x)), -20, 20)[0].sum()
    assert gaussian.kl(pieces.Gaussian(np.ones((1, 2)), np.log([[2.0, 2.0]]))).numpy() == pytest.approx(kl)


def test_categoricals():
    first, other = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.3, 0.1])
    categorical = pieces.Categorical(tf.constant(np.log([first]) + 7))
    assert categorical.log_likelihood([2]).numpy() == pytest.approx(np.log(0.5))
    assert categorical.entropy().numpy() == pytest.approx(stats.entropy(first))
    assert categorical.kl(pieces.Categorical(np.log([other]))).numpy() == pytest.approx(stats.entropy(first, other))


def test_a_squashed_density_integrates_to_one_over_uneven_bounds_and_stays_finite():
    noise = np.linspace(-8, 8, 4001)[:, None]
    mean, log_std = tf.constant([[0.4]], tf.float64), tf.constant([[-0.3]], tf.float64)
    actions, log_density = pieces.squashed_gaussian(mean, log_std, noise, 10.0, 100.0)
    assert actions[2000, 0].numpy() == pytest.approx(55 + 45 * np.tanh(0.4))
    assert np.trapezoid(np.exp(log_density), actions[:, 0]) == pytest.approx(1, abs=1e-4)
    assert np.isfinite(pieces.squashed_gaussian(tf.constant([[50.0]]), tf.zeros([1, 1]), tf.zeros([1, 1]))[1])


def test_the_clip_passes_gradients():
    values = tf.Variable([-3.0, 0.5, 3.0])
    with tf.GradientTape() as tape:
        clipped = pieces.clip_passing_gradient(values, -1.0, 2.0)
    assert clipped.numpy().tolist() == [-1, 0.5, 2]
    assert tape.gradient(clipped, values).numpy().tolist() == [1, 1, 1]


def test_second_order_steps_on_a_quadratic():
    root = np.random.default_rng(0).normal(size=(5, 5))
    matrix, vector = np.float32(root @ root.T + np.eye(5)), np.float32([1, -2, 3, 0, 5])
    variables = [tf.Variable(tf.zeros([2, 2])), tf.Variable(0.0)]
    pieces.assign_flat(variables, tf.range(5.0))
    assert variables[0].numpy().tolist() == [[0, 1], [2, 3]]

    def quadratic():
        point = pieces.flatten(variables)
        return tf.tensordot(point, tf.linalg.matvec(matrix, point), 1) / 2

    def product(direction):
        return pieces.hessian_vector_product(quadratic, variables, direction)

    np.testing.assert_allclose(product(vector), matrix @ vector, rtol=1e-5)
    np.testing.assert_allclose(pieces.conjugate_gradient(product, vector, 8), np.linalg.solve(matrix, vector), 1e-3)
    assert not pieces.conjugate_gradient(product, tf.zeros(5), 8).numpy().any()


def test_polyak_averaging():
    target, source = (dense_network(1, (), 1) for _ in range(2))
    target.set_weights([np.array([[1.0]]), np.array([0.0])])
    source.set_weights([np.array([[5.0]]), np.array([8.0])])
    pieces.polyak_average(target, source, 0.25)
    assert [weight.item() for weight in target.get_weights()] == [2, 2]


def test_ornstein_uhlenbeck_noise_has_its_closed_form_and_starts_each_episode_afresh():
    noise, goes_on = pieces.OrnsteinUhlenbeck(0.2, 0.3, np.random.default_rng(0)), np.zeros(20_000, bool)
    *_, earlier, later = (noise(goes_on, 1)[:, 0] for _ in range(40))
    assert later.var() == pytest.approx(0.3**2 / (1 - 0.8**2), rel=0.03)
    assert np.corrcoef(earlier, later)[0, 1] == pytest.approx(0.8, abs=0.01)
    assert noise(~goes_on, 1).std() == pytest.approx(0.3, rel=0.03)


def test_each_row_explores_with_its_own_noise_and_reports_its_density():
    bounds, rng, rows = ActionRange([0], [100]), np.random.default_rng(0), 20_000
    action, log_density = exploration.gaussian(np.full((rows, 1), 0.4), np.log(0.1), bounds, rng)
    assert (action.mean(), action.std()) == pytest.approx((70, 5), abs=0.1)
    np.testing.assert_allclose(log_density, stats.norm(70, 5).logpdf(action[:, 0]), atol=1e-5)

    action, log_density = exploration.squashed(np.tile([0.4, -1.0], (rows, 1)), bounds, rng)
    unit = action[:, 0] / 50 - 1
    density = stats.norm(0.4, np.exp(-1)).pdf(np.arctanh(unit)) / (1 - unit**2) / 50
    np.testing.assert_allclose(np.exp(log_density), density, rtol=1e-5)

    logits = np.tile([0.0, 1.0, -1.0], (rows, 1))
    for (action, log_probability), chances in [
        (exploration.categorical(logits, rng), special.softmax(logits[0])),
        (exploration.epsilon_greedy(logits, 0.3, rng), np.array([0.1, 0.8, 0.1])),
    ]:
        np.testing.assert_allclose(np.bincount(action) / rows, chances, atol=0.01)
        np.testing.assert_allclose(np.exp(log_probability), chances[action])


def test_the_running_scale_equals_the_moments_of_all_rows():
    rows, scale = np.random.default_rng(0).normal([1000, 0, 5], [1, 3, 0], (300, 3)).astype("float32"), RunningScale(3)
    for part in np.split(rows, [10, 200]):
        scale.observe(part)
    np.testing.assert_allclose(scale.mean.numpy(), rows.mean(axis=0, dtype=float), atol=1e-3)
    np.testing.assert_allclose(scale.spread, [*rows.std(axis=0, dtype=float)[:2], 1], rtol=1e-3)


@pytest.mark.parametrize("activation", ["relu", "tanh", "silu", "gelu"])
def test_acting_in_numpy_equals_the_network(activation):
    spec = Spec((Feature("gear", 3, 1), Feature("x")), SPEC.actions)
    network = dense_network(4, (8,), 2, activation=activation)
    acting_copy = ActingCopy(spec, None, [network])
    assert acting_copy.in_numpy == (activation != "gelu")
    expected = keras.ops.convert_to_numpy(network(np.float32([[0.5, 0, 0, 1], [-2, 1, 0, 0]])))
    np.testing.assert_allclose(acting_copy(np.float32([[3, 0.5], [1, -2]])), expected, atol=1e-6)


def test_replay_keeps_the_newest_rows_and_its_stretches_follow_one_environment():
    time = np.arange(7.0)[:, None] + [0, 100]  # two environments
    steps = Transitions(time[..., None], time[..., None], time, time, time[..., None] + 1, time < 0)
    replay = Replay(SPEC, 10, 2, 0)
    for rows in np.split(Replay.pack(Rollout(steps, time, time, time)), 7):
        replay.add(tf.constant(rows))
    assert set(replay.draw(500).reward.numpy()) == set(time[2:].ravel())
    stretches, _ = replay.draw_stretches(100, 3)
    expected = stretches.reward.numpy()[:, :1] + np.arange(3)
    real = expected % 100 <= 6
    np.testing.assert_array_equal(stretches.weight, real)
    np.testing.assert_array_equal(stretches.reward.numpy()[real], expected[real])
