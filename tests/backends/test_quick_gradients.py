"""This also runs under JAX, with the tests of under_jax."""

import keras
import numpy as np
import pytest

from action_gap.nn.dense import Dense
from action_gap.nn.runtime import gradients as door
from action_gap.nn.runtime.compiling import compiled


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
