import numpy as np
import pytest

from action_gap import CategoricalValuePolicy, DataError, DivergenceError, SoftHot
from action_gap.nn.runtime.loop import CompiledLoop


def test_soft_hot_is_gaussian_bumps_over_the_widened_range():
    features = np.float32([[0, 7], [10, 7], [5, 7]])
    bumps = np.asarray(SoftHot.from_data(features)(features))
    expected = np.exp(-((features[:, :1] - np.linspace(-0.5, 10.5, 20)) ** 2) / (50 / 3))
    np.testing.assert_allclose(bumps[:, :20], expected, atol=1e-6)
    assert (bumps[:, 20:] == 1).all()  # a constant feature
    with pytest.raises(DataError, match="SoftHot"):
        SoftHot([(0, 1)], [-1])


def test_the_model_travels_with_its_scalers_in_one_keras_file(pendulum):
    import keras

    states, actions = (array[::100] for array in pendulum.state_actions)
    model = CategoricalValuePolicy(pendulum.spec, SoftHot.from_data(states), (8,), scale=0.01)
    values = np.asarray(model(states))
    np.testing.assert_array_equal(model((states, actions)), values[np.arange(24), actions])
    np.testing.assert_array_equal(model.argmax(states), values.argmax(axis=1))
    model.save("model.keras")
    np.testing.assert_array_equal(keras.saving.load_model("model.keras", safe_mode=True)(states), values)


def test_batches_are_uniform_and_do_not_depend_on_how_steps_are_grouped():
    import keras
    from keras import ops

    def tally(seed, calls):
        counts = keras.Variable(np.zeros(5, np.float32))

        def update(batch):
            return ops.sum(counts.assign_add(ops.sum(ops.one_hot(batch[0], 5), axis=0)))

        loop = CompiledLoop(update, (np.arange(5),), 50, seed)
        for updates in calls:
            loop.run(updates)
        return counts.numpy().tolist()

    assert tally(0, [100]) == tally(0, [1, 0, 39, 60]) != tally(1, [100])
    assert tally(0, [100]) == pytest.approx([1000] * 5, rel=0.1)


def test_a_loss_that_is_not_finite_stops_the_loop():
    loop = CompiledLoop(lambda batch: batch[0][0] / 0, (np.ones(3),), 2, 0)
    with pytest.raises(DivergenceError, match="by step 4"):
        loop.run(4)
