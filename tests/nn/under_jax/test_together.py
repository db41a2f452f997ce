"""Members that train as one program, against the same members one at a time."""

import warnings
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from nn.every_fit import logs

import action_gap
from action_gap import UsageError, gpus
from action_gap.ensemble import together
from action_gap.nn.runtime.devices import device_scope
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.with_jax import stacking


def averaging(rate, count, seed):
    """A running mean of drawn rows, and its loop."""
    mean, rate = keras.Variable(0.0), keras.Variable(rate)
    rows = np.arange(count, count + 16.0)
    return mean, CompiledLoop(lambda batch: mean.assign(mean + rate * (batch[0].mean() - mean)), (rows,), 4, seed)


def test_each_loop_keeps_its_own_variables_rows_and_seed_and_a_diverged_one_spoils_none():
    with device_scope("/CPU:1"):
        fits = [averaging(*each) for each in ((1e30, 0, 0), (0.1, 0, 0), (0.1, 0, 1), (0.5, 300, 1))]
        diverged, *recordings = stacking.run_stacked([loop.program for _, loop in fits], [3, 8])
        assert not np.isfinite(diverged.stops[8][1])
        for (mean, loop), recording in zip(fits[1:], recordings, strict=True):
            for step, updates in ((3, 3), (8, 5)):
                (value,), total = recording.stops[step]
                assert (total, value) == pytest.approx((loop.run(updates) * updates, float(mean)), rel=1e-6)
            assert recording.device == "/CPU:1"


@pytest.mark.parametrize(
    "algo", ["fqi", *(pytest.param(name, marks=pytest.mark.slow) for name in together._LEARNERS[1:])]
)
@pytest.mark.usefixtures("blank_plots")
def test_members_train_together_to_the_values_and_traces_that_they_reach_alone(algo, monkeypatch):
    sizes, real = [], stacking.run_stacked
    monkeypatch.setattr(stacking, "run_stacked", lambda loops, stops: sizes.append(len(loops)) or real(loops, stops))
    values, traces = [], []
    options = {"members": 3, "steps": 90, "hidden": (8,), "trace_every": 40, "gamma": 0.8, "workers": 1}
    for most in ("1", "8"):
        monkeypatch.setenv("ACTIONGAP_TOGETHER", most)
        with warnings.catch_warnings(action="ignore"):
            run = action_gap.fit(logs(False), algo=algo, **options)
        values.append([member.q_values([[0.3, -0.5]]) for member in run.policy().members])
        traces.append(run.metrics[["step", "loss", "held_out_l2"]])
    assert sizes == [3] and np.ptp(values[0], axis=0).min() > 0.01
    np.testing.assert_allclose(*values, atol=1e-4)
    np.testing.assert_allclose(*traces, rtol=1e-4)


def test_members_go_together_unasked_only_on_an_accelerator(monkeypatch):
    def most(device, learner="fqi"):
        return together.most_together({"first": SimpleNamespace(learner=learner, device=device)})

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(together, "is_installed", lambda name: True)
    monkeypatch.setattr(gpus, "probe_gpus", lambda *_: gpus.GpuProbe(0, ""))
    assert most("auto") == 1  # the card is out of this JAX's reach
    monkeypatch.setattr(gpus, "probe_gpus", lambda *_: gpus.GpuProbe(1, ""))
    assert [most(name) for name in ("auto", "/GPU:0", "tpu", "/CPU:0")] == [64, 64, 64, 1]
    assert most("gpu", "model") == 1
    monkeypatch.setenv("ACTIONGAP_TOGETHER", "many")
    with pytest.raises(UsageError, match="ACTIONGAP_TOGETHER must be"):
        most("cpu")
