"""Fits that train as one program, against the same fits one at a time."""

import threading
import warnings
from functools import partial
from pathlib import Path

import jax
import keras
import numpy as np
import pytest
from backends.every_fit import logs

import action_gap
from action_gap import DivergenceError, UsageError, gpus
from action_gap.nn.runtime.compiling import update_if
from action_gap.nn.runtime.devices import device_scope
from action_gap.nn.runtime.lockstep import in_lockstep
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.with_jax.stack import Stack
from action_gap.training.cohorts import cohorts, most_together, workers_for

pytestmark = pytest.mark.usefixtures("blank_plots")


@pytest.fixture
def stacks(monkeypatch):
    """The size of each stack that is made."""
    sizes, real = [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", lambda stack, loops: sizes.append(len(loops)) or real(stack, loops))
    return sizes


def averaging(rate, rows, seed, calls, inner=1.0):
    """A running mean of drawn rows, with a constant inside a branch."""
    with device_scope("/CPU:1"):
        mean = keras.Variable(0.0)

        def update(batch):
            mean.assign(mean + rate * (batch[0].mean() - mean))
            return update_if(mean > 0, lambda: inner * mean, lambda: mean.value)

        loop = CompiledLoop(update, (np.arange(1.0, rows),), 4, seed)
        return [loop.run(count) for count in calls], float(mean), loop.device


def test_each_fit_keeps_its_own_rate_rows_seed_and_steps_and_a_diverged_one_spoils_none(stacks):
    settings = [(0.1, 10, 0, [3, 5]), (1e30, 10, 0, [4, 4]), (0.5, 300, 1, [0, 1, 9]), (0.1, 7, 2, [20])]
    jobs = [partial(averaging, *each) for each in [*settings, (0.1, 10, 0, [8], 2.0)]]
    outcomes = dict(in_lockstep(jobs))
    with pytest.raises(DivergenceError, match="by step 4"):
        outcomes.pop(1).result()
    for place, outcome in outcomes.items():
        (losses, mean, device), (own_losses, own_mean, _) = outcome.result(), jobs[place]()
        assert [*losses, mean] == pytest.approx([*own_losses, own_mean], rel=1e-6) and device == "/CPU:1"
    assert stacks == [4]


def test_fits_that_differ_only_in_an_inner_functions_table_stay_apart():
    def job(value):
        table = np.full(300, value, np.float32)
        inner = jax.jit(lambda rows: (rows[:, None] * table).mean())
        return CompiledLoop(lambda batch: inner(batch[0]), (np.ones(3),), 2, 0).run(1)

    assert [outcome.result() for _, outcome in in_lockstep([partial(job, 1), partial(job, 2)])] == [1, 2]


def test_fits_see_their_callers_custom_objects():
    with keras.saving.custom_object_scope({"own": abs}):
        ((_, outcome),) = in_lockstep([lambda: keras.saving.get_registered_object("own")])
    assert outcome.result() is abs


def test_each_fit_catches_its_own_warnings_and_all_stop_with_their_caller():
    def job(name, steps):
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                averaging(0.1, 10, 0, [1] * steps)
                warnings.warn(name, stacklevel=1)
            return [str(each.message) for each in caught]
        finally:
            ended.append(name)

    ended, threads = [], set(threading.enumerate())
    outcomes = in_lockstep([partial(job, *each) for each in (("first", 1), ("second", 2), ("endless", 10**6))])
    assert [next(outcomes)[1].result() for _ in range(2)] == [["first"], ["second"]]
    outcomes.close()
    assert ended == ["first", "second", "endless"]
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def test_members_train_together_to_the_values_that_they_reach_alone(stacks, monkeypatch):
    found, options = [], {"members": 3, "steps": 40, "hidden": (8,), "trace_every": 20, "gamma": 0.8, "workers": 1}
    for together in ("1", "8"):
        monkeypatch.setenv("ACTIONGAP_TOGETHER", together)
        with warnings.catch_warnings(action="ignore"):
            policy = action_gap.fit(logs(False), **options).policy()
        found.append([member.q_values([[0.3, -0.5]]) for member in policy.members])
    assert stacks == [3] and np.ptp(found[0], axis=0).min() > 0.01
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_sweep_trains_seeds_and_rates_together_and_a_diverged_cell_fails_alone(stacks, monkeypatch):
    logs(False).save("logs.parquet")
    grid = "dataset = 'logs.parquet'\nalgo = 'fqi'\nsteps = 40\nhidden = [8]\ntrace_every = 20\nmin_support = 0"
    Path("study.toml").write_text(f"[[grid]]\n{grid}\nseed = [0, 1]\nlr = [0.01, 1e30]")
    monkeypatch.setenv("ACTIONGAP_TOGETHER", "4")
    table = action_gap.sweep("study.toml", workers=1).set_index(["lr", "seed"])
    assert stacks == [4] and table.loc[1e30].error.str.contains("diverged").all()
    cell = table.loc[0.01, 1]
    assert cell.backend == "jax" and "--backend jax" in cell.command
    options = {"steps": 40, "hidden": (8,), "trace_every": 20, "min_support": 0, "lr": 0.01, "seed": 1}
    alone = action_gap.fit("logs.parquet", **options)
    together = action_gap.Run(Path("runs/study", cell.run))
    np.testing.assert_allclose(together.metrics.held_out_l2, alone.metrics.held_out_l2, rtol=1e-4)


def test_fits_go_together_unasked_only_on_an_accelerator_and_within_memory(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("action_gap.training.cohorts.is_installed", lambda name: True)
    monkeypatch.setattr(gpus, "trial", lambda *_: gpus.Trial(0, ""))
    assert most_together("auto") == 1  # the card is out of this JAX's reach
    monkeypatch.setattr(gpus, "trial", lambda *_: gpus.Trial(1, ""))
    assert workers_for("/TPU:0", None) == 1 and workers_for("gpu", 3) == 3
    with pytest.raises(UsageError, match="one process at a time"):
        workers_for("tpu", 2)
    assert [most_together(name) for name in ("auto", "/GPU:0", "tpu", "/CPU:0")] == [64, 64, 64, 1]
    assert [most_together("gpu", gigabytes) for gigabytes in (0.5, 100)] == [8, 1]
    assert [list(map(len, cohorts(range(10), *each))) for each in ((4, 1), (64, 2))] == [[3, 3, 4], [5, 5]]
    monkeypatch.setenv("ACTIONGAP_TOGETHER", "many")
    with pytest.raises(UsageError, match="ACTIONGAP_TOGETHER must be"):
        most_together("cpu")
