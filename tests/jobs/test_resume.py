"""A run that is stopped and resumed ends with the weights of one that never was."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from builders import risky_walk, small_logs

from action_gap import ActionGapWarning, DataError, DivergenceError, Learner, Memory, Run, fit, generate, train
from action_gap.offline import LEARNERS
from action_gap.runs.workspace import Workspace

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(checkpoint, from|not settled|not trust)"),
    pytest.mark.usefixtures("blank_plots"),
]

FIT = {"steps": 40, "hidden": (8,), "checkpoint_seconds": 0}
TRAIN = {"steps": 330, "hidden": (8,), "batch_size": 16, "eval_episodes": 0, "checkpoint_seconds": 0, "eval_every": 200}


@pytest.fixture
def stopped(monkeypatch):
    """Make a call, and press Ctrl-C just after its checkpoint of that number."""

    def call(saves, function, *arguments, **options):
        save, counts = Workspace.save, iter(range(1, 10**6))

        def counted(space, state):
            save(space, state)
            if next(counts) == saves:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Workspace, "save", counted)
            function(*arguments, **options)

    return call


def assert_same_weights(first, second):
    for mine, theirs in zip(first.policy().model.get_weights(), second.policy().model.get_weights(), strict=True):
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("options", "saves"),
    [
        pytest.param({"algo": "al"}, 17, id="al"),
        pytest.param({"algo": "bcq"}, 30, id="two phases", marks=pytest.mark.slow),
        pytest.param({"algo": "iql", "beta": 1, "n_step": 2}, 30, id="iql", marks=pytest.mark.slow),
    ],
)
def test_a_fit(stopped, pendulum_files, options, saves):
    whole = fit(pendulum_files[0], **FIT, **options, out="whole")
    stopped(saves, fit, pendulum_files[0], **FIT, **options)
    assert not list(Path("runs").glob("[!.]*"))
    resumed = fit(pendulum_files[0], **FIT, **options, resume=True)
    assert_same_weights(resumed, whole)
    assert resumed.metrics.equals(whole.metrics)
    assert resumed.summary["steps"] == whole.summary["steps"]
    assert list(Path("runs").iterdir()) == [resumed.path]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["cql", "rebrac"])
def test_an_actor_and_its_critics(stopped, algo):
    logs = generate("lqr", 5)
    whole = fit(logs, algo=algo, **FIT, out="whole")
    stopped(17, fit, logs, algo=algo, **FIT, out="run")
    assert_same_weights(fit(logs, algo=algo, **FIT, out="run", resume=True), whole)


@pytest.mark.slow
def test_a_fit_that_decides_between_its_phases(stopped):
    options = {**FIT, "algo": "planner", "support": 50, "gamma": 0.8}
    whole = fit(risky_walk(400), **options, out="whole")
    stopped(8, fit, risky_walk(400), **options, out="run")
    assert_same_weights(fit(risky_walk(400), **options, out="run", resume=True), whole)
    assert whole.summary["noisy"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "options"),
    [
        ("td3", "pendulum", {"noise_process": "ou", "envs": 2, "irresolution": 3, "replay_size": 64}),
        ("ppo", "cartpole", {"envs": 2, "rollout": 25, "surrogate": "kl"}),
    ],
)
def test_an_agent(stopped, agent, env, options):
    whole = train(agent, env, **TRAIN, **options, out="whole", record="whole.parquet")
    stopped(4, train, agent, env, **TRAIN, **options, out="run", record="run.parquet")
    assert not Run("run").config["finished"]
    resumed = train(agent, env, **TRAIN, **options, out="run", record="run.parquet", resume=True)
    assert_same_weights(resumed, whole)
    assert resumed.metrics.drop(columns="seconds").equals(whole.metrics.drop(columns="seconds"))
    assert Memory.load("run.parquet").fingerprint() == Memory.load("whole.parquet").fingerprint()


@pytest.mark.slow
def test_an_agent_with_the_users_own_optimizer_and_dropout(stopped):
    """Adam's bias correction and its schedule both read the step count."""
    import keras

    def own():
        start = keras.initializers.GlorotUniform(seed=0)
        hidden, output = (keras.layers.Dense(units, kernel_initializer=start) for units in (4, 2))
        layers = [keras.Input((4,)), hidden, keras.layers.BatchNormalization(), keras.layers.Dropout(0.2), output]
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 300))
        return {"critic_network": keras.Sequential(layers), "critic_optimizer": optimizer}

    whole = train("dqn", "cartpole", **TRAIN, **(first := own()), out="whole")
    stopped(4, train, "dqn", "cartpole", **TRAIN, **own(), out="run")
    with pytest.warns(ActionGapWarning, match="Only the name of your own"):
        resumed = train("dqn", "cartpole", **TRAIN, **(second := own()), out="run", resume=True)
    assert_same_weights(resumed, whole)
    assert int(second["critic_optimizer"].iterations) == int(first["critic_optimizer"].iterations)
    assert np.abs(first["critic_network"].layers[1].moving_mean).min() > 0


@pytest.mark.slow
def test_an_environment_that_ignores_its_seed_resumes_with_a_warning(stopped):
    def make():
        noise = np.random.default_rng()
        return gym.wrappers.TransformObservation(gym.make("MountainCar-v0"), lambda state: state + noise.random(), None)

    gym.register("Unseeded-v0", make)
    stopped(3, train, "dqn", "Unseeded-v0", **TRAIN, out="run")
    with pytest.warns(ActionGapWarning, match="did not repeat itself"):
        assert train("dqn", "Unseeded-v0", **TRAIN, out="run", resume=True).config["finished"]


def test_what_may_not_be_resumed(stopped, pendulum_files):
    stopped(2, fit, pendulum_files[0], **FIT, out="run")
    with pytest.raises(DataError, match=r"`lr` was 0\.005, not 0\.1"):
        fit(pendulum_files[0], **FIT, lr=0.1, out="run", resume=True)
    with pytest.raises(DataError, match="the dataset differs"):
        fit(pendulum_files[1], **FIT, out="run", resume=True)
    with pytest.raises(DataError, match=r"`resume=True` to go on.*`force=True` to start again"):
        fit(pendulum_files[0], **FIT, out="run")
    state = Path(".run.unfinished/state.npz")
    data = bytearray(state.read_bytes())
    data[300] ^= 1
    state.write_bytes(data)
    with pytest.raises(DataError, match="checkpoint of run is damaged"):
        fit(pendulum_files[0], **FIT, out="run", resume=True)


def test_resuming_a_finished_run_changes_nothing(lake):
    created = fit(lake[0], algo="tabular", out="run").config["created"]
    assert fit(lake[0], algo="tabular", out="run", resume=True).config["created"] == created
    with pytest.raises(DataError, match="`gamma` was"):
        fit(lake[0], algo="tabular", gamma=0.5, out="run", resume=True)


def test_two_processes_cannot_write_one_run_and_a_killed_one_leaves_nothing_behind(cli, lake):
    script = """
from action_gap.runs.workspace import workspace
with workspace("run", "", {}, resume=False, force=False, seconds=5) as space, space.output.draft() as draft:
    draft.write_text("half")
    input("writing\\n")
"""
    arguments = ("fit", "--algo", "tabular", "--out", "run")
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "Another process is writing run" in cli(*arguments, "--force").err
        other.kill()
    assert cli(*arguments).status == 0
    assert sorted(path.name for path in Path().iterdir()) == ["datasets", "run"]


class CountingLoop:
    """Stands in for a compiled loop, and notes the steps that it takes."""

    device, seconds_an_update, company = "/CPU:0", 0.001, 1

    def __init__(self, taken, diverges=False):
        self.step, self.taken, self.diverges = 0, taken, diverges

    def run(self, updates):
        if self.diverges and updates:
            self.taken.append("diverged")
            raise DivergenceError("It diverged.")
        self.taken += range(self.step, self.step + updates)
        self.step += updates
        return 1.0


def test_short_phases_go_on_with_one_loop_and_a_resumed_learner_decides_as_before(stopped, monkeypatch):
    taken, measurements = [], iter(range(100))

    def in_rounds(config, memory, train):
        with pytest.raises(DivergenceError):
            train("first try", CountingLoop(taken, diverges=True), 1)
        loop, measured = CountingLoop(taken), []
        for _ in range(4):
            train("values", loop, 2, points=2)
            measured.append(train.remember(lambda: next(measurements)))
        return replace(train.fit("tabular", memory), details={"measured": measured})

    monkeypatch.setitem(LEARNERS.registered, "rounds", Learner(in_rounds))
    options = {"algo": "rounds", "checkpoint_seconds": 0, "holdout": 0, "out": "run"}
    stopped(5, fit, small_logs(), **options)
    run = fit(small_logs(), **options, resume=True)
    assert taken == ["diverged", *range(8)]
    assert run.summary["measured"] == [0, 1, 2, 3]
    assert run.metrics.query("phase == 'values'").step.tolist() == list(range(9))


@pytest.mark.parametrize("finished", [False, True])
def test_another_release_does_not_resume_a_run_and_leaves_it_as_it_was(monkeypatch, stopped, finished):
    def counting(config, memory, train):
        train("values", CountingLoop([]), 4, points=2)
        return train.fit("tabular", memory)

    monkeypatch.setitem(LEARNERS.registered, "counting", Learner(counting))
    options = {"algo": "counting", "checkpoint_seconds": 0, "out": "run"}
    fit(small_logs(), **options) if finished else stopped(1, fit, small_logs(), **options)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    monkeypatch.setattr("action_gap.runs.workspace.__version__", "9.0")
    with pytest.raises(DataError, match="Another release of this package began run"):
        fit(small_logs(), **options, resume=True, force=True)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    assert fit(small_logs(), **options, force=True).config["finished"]
