"""What the door promises of both backends. These also run under JAX, with the tests of under_jax."""

import keras
import numpy as np
import pytest

from action_gap.nn.dense import Dense
from action_gap.nn.descent import LOSSES
from action_gap.nn.runtime import gradients as door
from action_gap.nn.runtime.compiling import compiled
from action_gap.nn.runtime.loop import CompiledLoop


@pytest.mark.parametrize(("rows", "units"), [(7, 2), (7, 5), (3000, 5)], ids=["few outputs", "small", "large"])
def test_the_quick_gradients_equal_those_worked_out_by_hand(rows, units, monkeypatch):
    rng, layer, used, real = np.random.default_rng(0), Dense(units, "relu"), [], door.backend.quick_product
    monkeypatch.setattr(door.backend, "quick_product", lambda *given: used.append(True) or real(*given))
    inputs, upstream = (rng.normal(size=(rows, width)).astype(np.float32) for width in (3, units))
    slope, variable = upstream * (np.asarray(layer(inputs)) > 0), keras.Variable(inputs)

    def gradients():
        return door.gradients(lambda: keras.ops.sum(layer(variable.value) * upstream), [variable, *layer.weights])[1]

    expected = slope @ layer.kernel.numpy().T, inputs.T @ slope, slope.sum(axis=0)
    for found, by_hand in zip(compiled(gradients, quick_on="/CPU:0")(), expected, strict=True):
        np.testing.assert_allclose(found, by_hand, atol=1e-3)
    assert used


def test_a_loop_keeps_the_constants_and_rows_that_it_was_made_with():
    rows, loops = np.ones(64, np.float32), []
    for factor in (1.0, 2.0):
        loops.append(CompiledLoop(lambda batch: factor * batch[0][0], (rows,), 2, 0))  # noqa: B023
    assert [loop.run(1) for loop in loops] == [1, 2]


def test_an_exactly_fitted_row_has_no_l1_gradient():
    errors = keras.Variable([-2.0, 0.0, 3.0, 1.0])
    loss, (slope,) = door.gradients(lambda: LOSSES["l1"](errors.value), [errors])
    assert float(loss) == 1.5 and np.asarray(slope).tolist() == [-0.25, 0, 0.25, 0.25]
