"""A fit's learning curve, and the callbacks of `fit`, `learn` and `train`."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from builders import NEXT, REWARDS, noisy_walks, risky_walk, small_values

from action_gap import (
    ActionGapWarning,
    DataError,
    Fitted,
    Learner,
    Memory,
    Metadata,
    UsageError,
    evaluate,
    fit,
    generate,
    learn,
    spec_from_spaces,
    train,
)
from action_gap.offline import LEARNERS
from action_gap.offline.attempts import _Attempts
from action_gap.offline.interface import RunawayError

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(not settled|checkpoint, from|support only one|level is only a guess)"),
    pytest.mark.usefixtures("blank_plots"),
]

FIT = {"steps": 60, "hidden": (8,), "gamma": 0.9, "trace_every": 20}
STATES = np.arange(4.0)[:, None]


class Walk(gym.Env):
    """The small problem, with every reward raised by 100."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(4)), 0
        return self.state, {}

    def step(self, action):
        reward, self.state, self.time = REWARDS[self.state, action], int(NEXT[self.state, action]), self.time + 1
        return self.state, 100 + reward, False, self.time == 10, {}


def true_values(states):
    return small_values(0.9)[states[:, 0].astype(int)]


@pytest.fixture(scope="module")
def walks():
    return generate(Walk, 60)


def test_a_curve_has_evaluates_figures_for_the_policy_that_a_stop_would_give():
    """These rewards are centred, and the logs never take the second action at the first state."""
    states = np.random.default_rng(0).integers(4, size=2000)
    actions = np.arange(2000) % 2 * (states != 0)
    rows = Memory.from_arrays(
        states,
        actions,
        100 + REWARDS[states, actions],
        next_observations=NEXT[states, actions],
        truncated=np.ones(2000, bool),
        spec=spec_from_spaces(Walk.observation_space, Walk.action_space),
        metadata=Metadata(reference_returns=(1000.0, 1004.0)),
    )
    seen, measured = {}, {"env": Walk, "truth": true_values, "seed": 3}

    def look(now):
        seen[now.step] = now.policy.q_values(STATES), now.metrics
        return now.step == 50

    run = fit(rows, **FIT, algo="al", eval_every=25, eval_episodes=4, callbacks=[look], **measured)
    values = run.policy().q_values(STATES)
    assert values[0, 1] == -np.inf and values.max() > 900
    np.testing.assert_allclose(seen[50][0], values, rtol=1e-9)
    assert list(seen) == run.curve.step.tolist() == [25, 50]
    assert (run.summary["stopped_at"], run.summary["steps"], run.config["finished"]) == (50, 50, True)
    assert "stopped at step 50" in repr(run)
    (found,) = evaluate(run, episodes=4, **measured)
    expected = {"eval_return": found.return_mean, **{key: found[key] for key in ("agreement", "gap_error", "regret")}}
    expected["normalized_score"] = 25 * (found.return_mean - 1000)
    for figures in (run.curve.iloc[-1], run.summary, seen[50][1]):
        assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert (run.path / "plots/learning.png").exists() and Path(found.plots[0]).name == "learning.png"


@pytest.mark.ci
def test_watching_changes_no_weight_and_a_failed_callback_loses_nothing():
    """So few noisy rows are memorised, and the fit goes back to the weights of one of its own checks."""
    rng = np.random.default_rng(0)
    rows = Memory.from_arrays(
        rng.normal(size=(400, 20)), rng.integers(2, size=400), rng.normal(size=400), terminated=np.ones(400, bool)
    )
    options = {"algo": "regression", "steps": 420, "hidden": (64,), "lr": 0.01, "trace_every": 140}
    watching = {"eval_every": 9, "truth": lambda states: states[:, :2], "out": "watched"}

    def fail(now):
        if now.step == 90:
            raise DataError("Mine.")

    with pytest.warns(ActionGapWarning, match="overfitted"):
        plain = fit(rows, **options)
        with pytest.raises(DataError, match=r"(?s)Mine.*resume=True") as caught:
            fit(rows, **options, **watching, callbacks=fail)
        with pytest.raises(DataError, match="eval_every"):
            fit(rows, **options, out="watched", resume=True)
        watched = fit(rows, **options, **watching, callbacks=fail, resume=True)
    assert caught.value.snapshot.step == 90
    assert plain.summary["kept_step"] == watched.summary["kept_step"] == watched.metrics.step.iloc[-1] < 420
    for mine, theirs in zip(plain.policy().model.get_weights(), watched.policy().model.get_weights(), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    assert watched.curve.step.tolist() == [*range(9, 420, 9), 420]
    assert fit(rows, **options, **watching, resume=True).config == watched.config
    assert plain.curve.empty


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"eval_every": 5}, DataError, "nothing to measure"),
        ({"env": "cartpole"}, UsageError, "needs `?eval_every"),
        ({"eval_every": 5, "env": "cartpole"}, DataError, "CartPole"),
        ({"eval_every": 5, "truth": "true_q_*"}, DataError, "true_q_"),
        ({"eval_every": 5, "truth": lambda states: states}, DataError, "shape"),
        ({"callbacks": "print"}, UsageError, "list of functions"),
    ],
)
def test_what_cannot_be_watched_is_refused_before_the_fit(monkeypatch, options, error, words):
    monkeypatch.setattr("action_gap.jobs.fitting.FitJob", None)
    with pytest.raises(error, match=words):
        fit(noisy_walks(10), **options)
    assert not list(Path().iterdir())


def test_a_learner_without_steps_is_watched_at_its_end(walks):
    def fail(now):
        raise ZeroDivisionError(now.metrics["agreement"])

    options = {"algo": "tabular", "gamma": 0.9, "eval_every": 5, "truth": true_values, "out": "run"}
    with pytest.warns(ActionGapWarning, match="only when it ends"), pytest.raises(ZeroDivisionError, match=r"1\.0"):
        fit(walks, **options, callbacks=[fail])
    run = fit(walks, **options, resume=True)
    assert run.curve.empty and run.summary["agreement"] == 1 and run.summary["regret"] == 0


@pytest.mark.slow
def test_the_curve_of_a_fit_that_is_redone_is_that_of_the_kept_attempt(walks, monkeypatch):
    def check(attempts, fitted, step):
        if step == 40:
            raise RunawayError("It ran away.")

    monkeypatch.setattr(_Attempts, "check", check)
    with pytest.warns(ActionGapWarning, match="Fitted again"):
        run = fit(walks, **FIT, eval_every=10, env=Walk)
    measured = run.metrics.dropna(subset="attempt")
    assert measured.attempt.tolist() == [1, 1, 1, 2, 2, 2, 2]
    assert run.curve.gap_median.tolist() == measured.gap_median.iloc[3:6].tolist()


@pytest.mark.slow
def test_a_learner_that_calls_others_ends_with_the_stopped_one_and_hides_no_error(walks, monkeypatch):
    def choosing(config, memory, train):
        try:
            train.fit("fqi", memory, steps=40, hidden=(8,))
        except Exception:
            assert train.fit("tabular", memory)
        return Fitted(train.fit("tabular", memory).policy)

    monkeypatch.setitem(LEARNERS.registered, "choosing", Learner(choosing, neural=True, masks=True, centers=True))
    seen = []

    def stop(now):
        seen.append(now.policy.q_values(STATES))
        return np.True_ if now.step == 3 else "not a stop"

    with pytest.warns(ActionGapWarning, match="stopped choosing before"):
        policy = learn(walks, algo="choosing", gamma=0.9, callbacks=[stop])
    assert len(seen) == 3 and policy.record.details["stopped_at"] == 3
    np.testing.assert_allclose(policy.q_values(STATES), seen[-1], rtol=1e-9)
    with pytest.raises(ZeroDivisionError) as caught:
        learn(walks, algo="choosing", gamma=0.9, callbacks=[lambda now: 1 / 0])
    np.testing.assert_allclose(caught.value.snapshot.policy.q_values(STATES), seen[0], rtol=1e-9)


@pytest.mark.slow
def test_a_streamed_fit_is_watched_alike():
    risky_walk(20_000).save("logs.parquet")
    options = {**FIT, "max_memory": 1e-4, "holdout": 0}
    plain = fit("logs.parquet", **options)
    watched = fit("logs.parquet", **options, eval_every=7, truth=lambda states: np.hstack([states, -states]))
    assert watched.summary["streamed"] and watched.curve.agreement.notna().sum() == 9
    np.testing.assert_array_equal(plain.policy().q_values(STATES), watched.policy().q_values(STATES))


@pytest.mark.slow
def test_an_agent_is_stopped_and_resumed_after_a_failed_callback():
    options = {"steps": 600, "warmup": 100, "hidden": (8,), "eval_every": 200, "eval_episodes": 2}
    enough = [lambda now: now.step >= 400]
    stopped = train("dqn", Walk, **options, callbacks=enough, record="steps.parquet")
    assert stopped.summary["stopped_at"] == stopped.curve.step.iloc[-1] == len(Memory.load("steps.parquet")) == 400
    assert stopped.config["finished"] and not stopped.config["warnings"]
    with pytest.raises(ZeroDivisionError):
        train("dqn", Walk, **options, callbacks=[lambda now: 1 / 0], out="run")
    resumed = train("dqn", Walk, **options, callbacks=enough, out="run", resume=True)
    assert resumed.curve.equals(stopped.curve)
    np.testing.assert_array_equal(resumed.policy().q_values(STATES), stopped.policy().q_values(STATES))
