import numpy as np
import pytest
from builders import risky_walk, risky_walk_values

from action_gap import DataError, DiscreteActions, Feature, Memory, Spec, UsageError, fit, generate, learn, load_policy
from action_gap.envs.oracles import OracleProblem
from action_gap.envs.tasks import Task
from action_gap.offline.model.fitting import representative_draws
from action_gap.offline.model.units import category_counts
from action_gap.training.oracle import solved

pytestmark = pytest.mark.usefixtures("blank_plots")

QUICK = {"algo": "model", "steps": 1500, "hidden": (16,), "batch_size": 128, "lr": 0.01}


@pytest.mark.slow
def test_a_gap_that_comes_only_from_an_actions_noise_whatever_constant_the_rewards_hold():
    position = np.linspace(-1, 1, 9)
    values = learn(risky_walk(offset=1e9), gamma=0.8, **QUICK).q_values(position[:, None])
    exact = risky_walk_values(position, 0.8)
    np.testing.assert_allclose(-np.diff(values), -np.diff(exact), rtol=0.2)
    np.testing.assert_allclose(values - 1e9 / 0.2, exact, atol=0.2)


@pytest.mark.slow
def test_categories_rare_failures_endings_durations_and_masks_after_saving_and_loading():
    # Running a sound machine breaks it 2 times in 100. A broken one must be mended, which lasts 3 steps and ends the
    # episode half of the time. Running it broken would pay as well as ever, were that allowed.
    rng, rows, gamma = np.random.default_rng(0), 20_000, 0.9
    broken = rng.random(rows) < 0.3
    mends = broken | (rng.random(rows) < 0.3)
    breaks = ~mends & (rng.random(rows) < 0.02)
    ends = broken & (rng.random(rows) < 0.5)
    spec = Spec((Feature("state", 2, start=5),), DiscreteActions(("run", "mend", "never taken")))

    def mask(is_broken):
        return np.column_stack([~is_broken, np.ones((rows, 2), bool)])

    logs = Memory.from_arrays(
        5 + broken,
        mends.astype(int),
        np.where(broken, -10.0, 1.0 - mends),
        next_observations=5 + breaks,
        terminated=ends,
        truncated=~ends,
        allowed=mask(broken),
        next_allowed=mask(breaks),
        spec=spec,
    )
    frame = logs.to_pandas()
    frame["duration"] = np.where(broken, 3, 1)
    run = fit(Memory.from_pandas(frame), gamma=gamma, min_support=0, **QUICK)

    fails, lasts = breaks[~mends].mean(), gamma**3 * (1 - ends[broken].mean())
    sound, unsound = np.linalg.solve([[1 - gamma * (1 - fails), -gamma * fails], [-lasts, 1]], [1, -10])
    values = load_policy(run).q_values([5, 6], allowed=[[1, 1, 1], [0, 1, 1]])
    np.testing.assert_allclose(values, [[sound, gamma * sound, -np.inf], [-np.inf, unsound, -np.inf]], rtol=0.05)
    assert values[0, 0] - values[0, 1] == pytest.approx((1 - gamma) * sound, rel=0.1)


@pytest.mark.slow
def test_continuous_shortfalls_match_the_regulators_closed_form():
    shape = {"features": 2, "actions": 1}
    logs, task = generate("lqr", 150, env_kwargs=shape), Task.named("lqr", shape)
    policy, oracle = load_policy(fit(logs, **QUICK)), solved(OracleProblem(task, task.spec, 0.9, 1))[0]
    states, actions = logs.observations[:500], logs.actions[:500]
    found, exact = (
        each.action_values(states, each.decide(states)) - each.action_values(states, actions)
        for each in (policy, oracle)
    )
    assert np.median(np.abs(found - exact)) < 0.15 * np.median(exact)


def test_a_few_draws_keep_the_mean_the_spread_and_a_rare_jump():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(50_000, 2)) + np.outer(rng.random(50_000) < 0.005, [30, 0])
    residuals -= residuals.mean(axis=0)
    draws, uniforms, weights = representative_draws(residuals, 1, 32, rng)
    np.testing.assert_allclose(weights @ draws, 0, atol=1e-9)
    np.testing.assert_allclose(weights @ draws**2, residuals.var(axis=0), rtol=1e-6)
    assert weights[draws[:, 0] > 15].sum() == pytest.approx(0.005, abs=0.002)
    assert weights @ uniforms[:, 0] == pytest.approx(0.5)


def test_endless_undiscounted_logs_and_too_many_categories_are_refused():
    with pytest.raises(UsageError, match="No episode terminates"):
        learn(risky_walk(100), algo="model", gamma=1)
    spec, state = Spec((Feature("state", 30_000),), DiscreteActions((0, 1))), np.arange(100)
    wide = Memory.from_arrays(state, state % 2, state, next_observations=state, truncated=state >= 0, spec=spec)
    with pytest.raises(DataError, match=r"has 60,000\. Use `algo='trees'"):
        learn(wide, algo="model")


def test_a_flag_that_switches_counts_as_a_category_and_one_that_stays_does_not():
    now, then = np.array([[0, 1, 0], [1, 0, 1]]), np.array([[1, 1, 0.5], [1, 0, 1]])
    logs = Memory.from_arrays(now * 1.0, [0, 1], [0, 0], next_observations=then, truncated=[True, True])
    assert category_counts(logs).tolist() == [2, 0, 0]
