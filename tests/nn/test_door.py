"""What the door promises of both backends. These also run under JAX, with the tests of under_jax."""

import keras
import numpy as np
import pytest
from nn.every_fit import logs

import action_gap
from action_gap.backends import current_backend
from action_gap.nn.descent import LOSSES
from action_gap.nn.runtime import gradients as door
from action_gap.nn.runtime.active import backend
from action_gap.nn.runtime.loop import CompiledLoop, reusing_programs
from action_gap.nn.runtime.variables import collecting, values_of


def test_an_exactly_fitted_row_has_no_l1_gradient():
    errors = keras.Variable([-2.0, 0.0, 3.0, 1.0])
    loss, (slope,) = door.gradients(lambda: LOSSES["l1"](errors.value), [errors])
    assert float(loss) == 1.5 and np.asarray(slope).tolist() == [-0.25, 0, 0.25, 0.25]


def test_a_reused_loop_runs_on_its_own_variables_and_rows_and_only_with_equal_constants():
    def summing(value, rows, factor):
        def update(batch):
            traced.add((value, factor))
            total.assign_add(factor * keras.ops.mean(batch[0]))
            return keras.ops.zeros(())

        with reusing_programs():
            total = keras.Variable(0.0)
            return total, CompiledLoop(update, (np.full(rows, value),), 4, 0, constants=("summing", factor))

    traced = set()
    totals, loops = zip(summing(1.0, 9, 1), summing(2.0, 13, 1), summing(1.0, 9, 3), strict=True)
    for loop in loops * 2:
        loop.run(5)
    assert [float(total.numpy()) for total in totals] == [10, 20, 30]
    assert loops[0].kind == loops[1].kind != loops[2].kind
    assert ((2.0, 1) in traced) == (current_backend() == "jax")


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("algo", ["fqi", "munchausen", "dau", "model"])
def test_updates_list_all_their_constants(algo, monkeypatch):
    """Or else a member that reuses a program would differ from one that compiles its own."""

    def members():
        policy = action_gap.learn(logs(False), algo=algo, members=3, steps=40, hidden=(8,), gamma=0.8)
        return [member.q_values([[0.3, -0.5]]) for member in policy.members]

    asked, real = [], backend.loop.reused
    monkeypatch.setattr(backend.loop, "reused", lambda *given: asked.append(given[1]) or real(*given))
    reusing = members()
    assert len(set(asked)) < len(asked)
    monkeypatch.setattr(backend.loop, "reused", lambda trace, *_: trace())
    np.testing.assert_array_equal(reusing, members())


def test_a_checkpoint_holds_the_variables_that_an_update_reads_or_assigns():
    with collecting(variables := []):
        total, step = keras.Variable(0.0, name="total"), keras.Variable(2.0, name="step")
        CompiledLoop(lambda batch: total.assign(total + step), (np.ones(2),), 1, 0).run(3)
    assert values_of(variables) == {"total": 6, "step": 2}
