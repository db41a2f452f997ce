"""Gaps for continuous actions, against quadratics whose answers are known."""

import numpy as np
import pandas as pd
import pytest

import action_gap
from action_gap import ActionGapWarning, ContinuousActions, DataError, Feature, Memory, Spec, evaluate, predict

CURVATURE = np.array([[2.0, 1.2], [1.2, 1.0]])
SPEC = Spec((Feature("x"), Feature("y")), ContinuousActions(("u", "v"), (-3, -3), (3, 3), (2,)))


def bowl(observations, actions):
    """The best action equals the observation, and is worth 7."""
    away = actions - observations
    return 7 - np.einsum("bi,ij,bj->b", away, CURVATURE, away)


class Critic(action_gap.ContinuousValuePolicy):
    """It always does nothing, and its shortfalls are `factor` times the true ones."""

    spec, irresolution = SPEC, 1

    def __init__(self, factor=1.0, limit=3.0):
        self.factor, self.action_range = factor, (np.full(2, -limit), np.full(2, limit))

    def decide(self, features):
        return np.zeros_like(features)

    def _action_values(self, features, actions):
        return self.factor * bowl(features, actions)


@pytest.fixture(scope="module")
def logs():
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 2)).astype(np.float32)
    extras = {"true_shortfall": 7 - bowl(states, actions)}
    return Memory.from_arrays(states, actions, np.zeros(2000), terminated=np.ones(2000, bool), extras=extras, spec=SPEC)


def test_predict_finds_the_best_action_and_the_range_within_the_tolerance(logs):
    table = predict(Critic(), logs, tolerance=0.5)
    best, low, high = (table[[f"{end}_action_u", f"{end}_action_v"]].to_numpy() for end in ("best", "low", "high"))
    np.testing.assert_allclose(table.shortfall, logs.extras["true_shortfall"], atol=1e-3)
    np.testing.assert_allclose(best, logs.observations, atol=0.03)
    half_widths = np.tile(np.sqrt(0.5 / np.diag(CURVATURE)), (len(logs), 1))
    np.testing.assert_allclose([best - low, high - best], [half_widths] * 2, atol=0.02)
    assert table.attrs["tolerance"] == 0.5


def test_the_default_range_does_not_depend_on_the_rewards_units(logs):
    ranges = (predict(Critic(factor), logs).filter(like="_action_") for factor in (1, 1024))
    pd.testing.assert_frame_equal(*ranges)


def test_no_search_leaves_the_trusted_range(logs):
    with pytest.warns(ActionGapWarning, match="outside the range"):
        table = predict(Critic(limit=0.25), logs, tolerance=100)
    assert table.filter(like="_action_").abs().max().max() == 0.25
    assert table.shortfall.min() == 0


@pytest.mark.parametrize("truth", [bowl, Critic(), "true_shortfall"])
def test_shortfalls_are_compared_with_any_reference(logs, truth):
    (result,) = evaluate(Critic(factor=1.1), dataset=logs, truth=truth, tolerance=0.55)
    true = logs.extras["true_shortfall"]
    assert (result["shortfall_error"], result["true_shortfall_median"]) == pytest.approx((0.1, np.median(true)), 0.01)
    assert result["near_best_share"] == pytest.approx(np.mean(true <= 0.5), abs=0.002)
    assert result["near_best_width"] == pytest.approx({"u": 1, "v": 2**0.5}, abs=0.01)
    if isinstance(truth, str):
        assert result["regret"] is None
    else:
        # States have variance 1/3 and random actions 3, in each dimension.
        assert (result["regret"], result["relative_regret"]) == pytest.approx((np.trace(CURVATURE) / 3, 0.1), 0.06)


def test_the_regulators_oracle_has_no_error_against_itself_or_its_own_rollouts():
    best, logs = action_gap.oracle("lqr", gamma=0.5), action_gap.generate("lqr", 1)
    (exact,) = evaluate(best, dataset=logs, episodes=1, plots=False)
    assert (exact["truth"], exact["regret"], exact["shortfall_error"]) == ("oracle", 0, pytest.approx(0, abs=1e-4))
    (rolled,) = evaluate(best, dataset=logs, episodes=1, plots=False, truth="rollouts", rollout_states=20)
    assert rolled["shortfall_error"] < 0.2


def test_a_policy_without_a_critic_says_so(logs):
    class Bare(action_gap.Policy):
        spec, irresolution, decide = SPEC, 1, Critic.decide

    (result,) = evaluate(Bare(), dataset=logs, truth=bowl)
    assert result["shortfall_median"] is None
    assert result["regret"] > 0
    assert any("holds no critic" in note for note in result["notes"])
    with pytest.raises(DataError, match="holds no critic"):
        predict(Bare(), logs)
