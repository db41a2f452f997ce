import numpy as np
import pytest
import tensorflow as tf

from action_gap.agents.pieces import Episodes, value_gradients

pytestmark = pytest.mark.tensorflow

GAMMA, LIMIT, LENGTHS = 0.9, 0.6, np.array([5, 3, 1])
REAL = np.arange(5) < LENGTHS[:, None]
STARTS, NOISE = np.float32([[1, -0.5], [-2, 0.3], [0.2, 0.1]]), np.random.default_rng(0).normal(0, 0.2, (5, 3, 3))
A, B, GAIN = np.float32([[1, 0.1], [-0.2, 0.9]]), np.float32([[0.1, 0.5]]), np.float32([[-0.5], [-0.3]])


def rollouts(steps):
    """From (state, action, reward, next state) at each time."""
    state, action, reward, reached = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
    return Episodes(np.where(REAL[..., None], state, np.nan), action, reward, GAMMA, reached, REAL)


@pytest.mark.parametrize("final_value", [None, lambda states: tf.reduce_sum(tf.cos(states), 1)], ids=["none", "value"])
def test_the_recursion_equals_differentiating_the_unrolled_model(final_value):
    gain, starts, noise = tf.Variable(GAIN), tf.Variable(STARTS), np.float32(NOISE)

    def policy(states):
        return tf.tanh(states @ gain) * 2

    def dynamics(states, actions):
        return tf.sin(states @ A) + actions @ B * states

    def reward(states, actions, reached):
        return states[:, 0] * actions[:, 0] - tf.reduce_sum(reached**2, axis=1)

    with tf.GradientTape(persistent=True) as tape:
        states, returns, steps = tf.identity(starts), 0.0, []
        for time in range(5):
            actions = tf.clip_by_value(policy(states) + noise[time, :, :1], -LIMIT, LIMIT)
            reached = dynamics(states, actions) + noise[time, :, 1:]
            steps.append((states, actions, reward(states, actions, reached), reached))
            returns += GAMMA**time * steps[-1][2] * REAL[:, time]
            if final_value:
                returns += GAMMA ** (time + 1) * final_value(reached) * (time + 1 == LENGTHS)
            states = reached
        mean = tf.reduce_mean(returns)
    played = rollouts(steps)
    assert 0 < (np.abs(played.action[REAL]) == np.float32(LIMIT)).mean() < 1
    found = value_gradients(policy, dynamics, reward, [gain], played, bounds=(-LIMIT, LIMIT), final_value=final_value)
    np.testing.assert_allclose(found.parameters[0], tape.gradient(mean, gain), rtol=1e-4)
    np.testing.assert_allclose(found.start_state, tape.gradient(returns, starts), rtol=1e-4)


def test_on_a_linear_quadratic_system_it_equals_finite_differences():
    def play(gain):
        states, steps = STARTS.astype(float), []
        for time in range(5):
            actions = states @ gain + NOISE[time, :, :1]
            reached = states @ A + actions @ B + NOISE[time, :, 1:]
            steps.append((states, actions, -(reached**2).sum(axis=1) - actions[:, 0] ** 2, reached))
            states = reached
        return rollouts(steps)

    def mean_return(gain):
        return (play(gain).reward * REAL @ GAMMA ** np.arange(5)).mean()

    expected = [(mean_return(GAIN + step) - mean_return(GAIN - step)) / 2e-6 for step in 1e-6 * np.eye(2)[..., None]]
    gain = tf.Variable(GAIN)
    found = value_gradients(
        lambda states: states @ gain,
        lambda states, actions: states @ A + actions @ B,
        lambda states, actions, reached: -tf.reduce_sum(reached**2, axis=1) - actions[:, 0] ** 2,
        [gain],
        play(GAIN),
    )
    np.testing.assert_allclose(found.parameters[0][:, 0], expected, rtol=1e-4)
