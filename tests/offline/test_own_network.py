"""`network=`: a user's Keras model in place of the hidden layers."""

import keras
import numpy as np
import pytest
from builders import small_logs, small_mdp
from keras import layers

from action_gap import DataError, UsageError, fit, learn, load_policy, tabular

pytestmark = pytest.mark.usefixtures("blank_plots")
STATES = np.arange(4.0)[:, None]


def unregistered_loss(wanted, found):
    return found - wanted


def test_a_table_of_weights_learns_the_exact_values_and_the_users_model_is_untouched():
    mine = keras.Sequential([keras.Input((4,)), layers.Dense(2, use_bias=False, kernel_initializer="ones")])
    mine.compile("sgd", unregistered_loss)  # which a stored run could not load
    run = fit(small_logs(), network=mine, gamma=0.5, steps=1500, lr=0.2, batch_size=16, trace_every=1500, holdout=0)
    policy = load_policy(run.path)
    np.testing.assert_allclose(policy.q_values(STATES), tabular.solve(small_mdp(0.5)), atol=1e-3)
    assert [weight.shape for weight in policy.model.get_weights()] == [(4, 2)]
    assert (mine.get_weights()[0] == 1).all()


@pytest.mark.slow
def test_dropout_statistics_and_regularizers_act_and_the_seed_decides_them():
    def network(inputs, outputs):
        assert (inputs, outputs) == (4, 3)  # dau has an output for the value too
        silenced = layers.Dense(outputs, bias_initializer="ones", bias_regularizer=keras.regularizers.L2(1e4))
        return keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), silenced])

    options = {"algo": "dau", "gamma": 0.5, "steps": 200, "lr": 0.05, "trace_every": 200, "holdout": 0}
    first, second = (learn(small_logs(), network=network, **options) for _ in range(2))
    np.testing.assert_array_equal(first.q_values(STATES), second.q_values(STATES))
    _, normalization, dropout, output = first.model.dense[0].layers
    assert np.abs(normalization.moving_mean).min() > 0
    assert int(dropout.seed_generator.state[1]) == 200  # a draw in each update, and none in predicting
    np.testing.assert_allclose(output.bias, 0, atol=0.01)


def two_heads():
    inputs = keras.Input((4,))
    return keras.Model(inputs, [layers.Dense(2)(inputs), layers.Dense(2)(inputs)])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: keras.Sequential([layers.Dense(3)]), r"\[B, 4\] to \[B, 2\], and for 2 rows it gives shape \(2, 3\)"),
        (lambda: keras.Sequential([keras.Input((5,)), layers.Dense(2)]), r"must map \[B, 4\] to \[B, 2\]\. .*5"),
        (two_heads, "a list of outputs"),
        (lambda: keras.Sequential([layers.Dense(2, trainable=False)]), "no weight to train"),
        (lambda: keras.Sequential([layers.Dense(2), layers.Lambda(lambda x: x)]), "Use no Lambda layer"),
        (lambda: layers.Dense(2), "must be a Keras model.*not Dense"),
        (lambda: [layers.Dense(2)], "must be a Keras model"),
    ],
    ids=["outputs", "inputs", "two heads", "frozen", "lambda", "layer", "list"],
)
@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_a_network_that_does_not_suit_is_refused(network, message):
    with pytest.raises(UsageError, match=message):
        learn(small_logs(), network=network(), holdout=0)


def test_a_run_names_the_class_that_must_be_registered_before_it_loads():
    class Doubling(layers.Layer):
        def call(self, inputs):
            return 2 * inputs

    network = keras.Sequential([layers.Dense(2), Doubling()])
    with keras.saving.custom_object_scope({"Doubling": Doubling}):
        run = fit(small_logs(), algo="regression", network=network, horizon=1, steps=1, holdout=0)
        assert run.policy().q_values(STATES).shape == (4, 2)
    with pytest.raises(DataError, match=r"^The network in \S+ uses the class Doubling, which Keras does not know here"):
        load_policy(run.path)
