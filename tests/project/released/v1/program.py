"""A user's program, written from the manual of 7a121e5. Never edit it: it must run as it is on every later release."""

import gymnasium
import keras
import numpy as np
import tensorflow as tf

import action_gap
from action_gap import metrics, tabular
from action_gap.agents import pieces
from action_gap.offline import operators

# Record episodes, store them, and read them back.
env = gymnasium.make("CartPole-v1")
spec = action_gap.spec_from_spaces(env.observation_space, env.action_space)
recorder = action_gap.Recorder(spec)
for episode in range(3):
    observation, ended = env.reset(seed=episode)[0], False
    while not ended:
        reached, reward, terminated, truncated, _ = env.step(episode % 2)
        recorder.add(observation, episode % 2, reward, reached, terminated, truncated, extras={"operator": "fixed"})
        observation, ended = reached, terminated or truncated
recorded = recorder.memory()
recorded.save("cartpole.parquet")
assert action_gap.Memory.load("cartpole.parquet").fingerprint() == recorded.fingerprint()
assert action_gap.check_dataset("cartpole.parquet").ok
assert recorded.episode_returns().sum() == recorded.downsample(2).rewards.sum() == len(recorded)
observation, action, reward, discount, next_observation, last = recorded.transitions(0.9)
assert last.sum() == (discount == 0).sum() == 3


# Policies of one's own.
class AlwaysLeft(action_gap.Policy):
    def __init__(self):
        self.spec, self.irresolution = spec, 1

    def decide(self, features):
        return np.zeros(len(features), int)


class FollowThePole(action_gap.ValuePolicy):
    spec, irresolution = spec, 1

    def _values(self, features):
        lean = features[:, 2] + features[:, 3]
        return np.stack([-lean, lean], axis=1)


assert not action_gap.generate("CartPole-v1", 2, behaviour=AlwaysLeft()).actions.any()
assert FollowThePole().q_values([[0, 0, 0.25, 0.5]]).tolist() == [[-0.75, 0.75]]
assert FollowThePole().act([[0, 0, 0.25, 0.5], [0, 0, -0.25, 0]]).tolist() == [1, 0]
assert action_gap.measure_returns(FollowThePole(), "CartPole-v1", episodes=2).min() > 100


# An operator of one's own, in TensorFlow. Its targets are 3 whatever the data, so that the fit shows it was used.
def three(values, next_values, batch):
    backup = batch.reward + batch.discount * tf.reduce_mean(next_values, axis=1)
    widened = operators.bellman(values, next_values, batch) - operators.shortfall(values, batch.action)
    return 3.0 + tf.zeros_like(backup + widened + operators.taken(values, batch.action))


options = {"steps": 400, "hidden": (8,), "batch_size": 16, "lr": 0.05, "trace_every": 400, "holdout": 0}
run = action_gap.fit(recorded, operator=three, gamma=0.5, out="runs/three", **options)
policy = action_gap.load_policy("runs/three")
values = policy.q_values(recorded.observations)
np.testing.assert_allclose(values[np.arange(len(recorded)), recorded.actions], 3, atol=0.3)
assert isinstance(policy.model, action_gap.CategoricalValuePolicy) and isinstance(policy.model, keras.Model)
np.testing.assert_allclose(policy.model(recorded.observations).numpy(), values, atol=1e-5)
assert policy.model((recorded.observations, recorded.actions)).shape == (len(recorded),)
assert policy.model.argmax(recorded.observations).numpy().tolist() == policy.act(recorded.observations).tolist()
assert (run.summary["steps"], run.config["algo"], run.irresolution, run.spec) == (400, "fqi", 1, spec)
assert run.metrics["step"].tolist() == [0, 400]
np.testing.assert_allclose(action_gap.predict(run, recorded)["gap"], metrics.action_gaps(values), atol=1e-5)
(result,) = action_gap.evaluate(run, env="CartPole-v1", episodes=2, plots=False)
assert result["return_mean"] > 0 and result["gap_error"] is None

# The built-in operators, called by hand.
batch = action_gap.Transitions(None, tf.constant([0]), tf.constant([1.0]), tf.constant([0.5]), None, None)
targets = operators.advantage_learning(0.5)(tf.constant([[1.0, 3.0]]), tf.constant([[4.0, 2.0]]), batch)
assert targets.numpy().tolist() == [1 + 0.5 * 4 - 0.5 * 2]

# The agents' mathematics, on TensorFlow's own variables and tapes.
assert pieces.lambda_returns([1.0, 2.0], 0.5, [4.0, 8.0], [False, False], 1.0).numpy().tolist() == [4, 6]
weights = tf.Variable([1.0, 2.0])
curved = pieces.hessian_vector_product(lambda: tf.reduce_sum(weights**3), [weights], tf.constant([1.0, 1.0]))
assert curved.numpy().tolist() == [6, 12]
pieces.assign_flat([weights], pieces.conjugate_gradient(lambda v: 2 * v, tf.constant([6.0, 8.0]), 5))
assert pieces.flatten([weights]).numpy().tolist() == [3, 4]
with tf.GradientTape() as tape:
    likelihood = pieces.Gaussian(weights[None], tf.zeros([1, 2])).log_likelihood(tf.zeros([1, 2]))
np.testing.assert_allclose(tape.gradient(likelihood, weights), [-3, -4], rtol=1e-6)

# The cake problem.
cake = tabular.MDP([[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]], [[0, 1], [-2 * 1.1 / 0.9 * 0.1] * 2], 0.9)
assert round(metrics.action_gaps(tabular.solve(cake))[0], 6) == 0.1
assert round(metrics.action_gaps(tabular.solve(cake, tabular.advantage_learning, alpha=0.9))[0], 6) == 1

# Errors.
for error in (action_gap.DataError, action_gap.UsageError, action_gap.DeviceError, action_gap.DivergenceError):
    assert issubclass(error, action_gap.ActionGapError)
try:
    action_gap.fit(recorded, algo="tabular", steps=5)
except action_gap.UsageError:
    pass
else:
    raise AssertionError("An option of another learner was accepted.")
