"""`--truth rollouts` against closed forms."""

import threading

import gymnasium as gym
import numpy as np
import pytest

import action_gap
from action_gap import DataError, evaluate, generate
from action_gap.envs.tasks import Task

GAMMA, DECAY, PUSHES = 0.5, 0.8, np.array([-1.0, 0.0, 0.5])


class Drift(gym.Env):
    """x' = 0.8 x + push + noise, for a reward of x or -x**2. `flaw` says what stands in the way of rollouts."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(3)

    def __init__(self, linear=False, noise=0.5, flaw="", continuous=False):
        self.linear, self.noise, self.flaw = linear, noise, flaw
        self.lock = threading.Lock() if "lock" in flaw else None
        self.own = np.random.default_rng(0)
        if continuous:
            self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.normal() if "hidden" in self.flaw else 0.0
        self.state = self.np_random.normal(size=1)
        return np.float32(self.state + self.offset), {}

    def step(self, action):
        source = np.random if "global" in self.flaw else self.own if "own" in self.flaw else self.np_random
        x = self.state[0] + self.offset
        push = action[0] if np.ndim(action) else PUSHES[action]
        reached = DECAY * x + push + (self.noise and self.noise * source.normal())
        self.state = np.array([reached - self.offset])
        return np.float32([reached]), x if self.linear else -(x**2), False, False, {}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(gym.registry, "Drift-v0", gym.envs.registration.EnvSpec("Drift-v0", Drift, max_episode_steps=4))


class Idle(action_gap.ValuePolicy):
    """It never pushes, and knows the values of that, up to a constant."""

    irresolution = 1

    def __init__(self, linear):
        self.spec, self.linear = Task("Drift-v0").spec, linear

    def decide(self, features):
        return np.ones(len(features), int)

    def _values(self, features):
        reached = DECAY * features + PUSHES
        return GAMMA * (reached / (1 - GAMMA * DECAY) if self.linear else -(reached**2) / (1 - GAMMA * DECAY**2))


def rolled_out(policy, rollouts=4, states=12, **kwargs):
    dataset = generate("Drift-v0", 6, env_kwargs=kwargs, counterfactual=())
    options = {"rollouts": rollouts, "rollout_states": states, "episodes": 1, "gamma": GAMMA}
    return evaluate(policy, dataset=dataset, truth="rollouts", **options)[0]


@pytest.mark.parametrize("flaw", ["", "lock", "hidden", "own"])
def test_shared_noise_cancels_exactly_where_values_are_linear(flaw):
    result = rolled_out(Idle(linear=True), linear=True, noise=30, flaw=flaw)
    # The best push is 0.5, against the policy's 0. A random one is 2/3 short of it.
    assert result["true_gap_median"] == pytest.approx(0.5 * GAMMA / (1 - GAMMA * DECAY), rel=1e-3)
    assert (result["agreement"], result["relative_regret"]) == pytest.approx((0, 0.75))
    assert result["gap_error"] < 1e-3
    assert result["rollout_error"]["standard_error"] < 1e-6
    assert any("own episodes" in note for note in result["notes"]) == (flaw in ("hidden", "own"))


@pytest.mark.parametrize("flaw", ["", "own"])
def test_the_stated_error_is_the_size_of_the_real_one(flaw):
    result = rolled_out(Idle(linear=False), rollouts=12, states=40, flaw=flaw)
    # The median size of a normal error is 0.67 standard errors.
    assert 0.4 < result["gap_absolute_error"] / result["rollout_error"]["standard_error"] < 1.1
    assert result["rollout_error"]["rollouts"] == 12


def test_one_rollout_does_where_there_is_no_luck():
    result = rolled_out(Idle(linear=False), noise=0)
    assert (result["rollout_error"]["rollouts"], result["rollout_error"]["standard_error"]) == (1, 0)
    assert result["gap_error"] < 1e-4


def test_a_continuous_actions_shortfall_is_from_the_policys_own():
    class Full(action_gap.ContinuousValuePolicy):
        spec, irresolution = Task("Drift-v0", {"continuous": True}).spec, 1
        action_range = (-np.ones(1), np.ones(1))

        def decide(self, features):
            return np.ones((len(features), 1), np.float32)

        def _action_values(self, features, actions):
            return GAMMA * actions[:, 0] / (1 - GAMMA * DECAY)

    result = rolled_out(Full(), linear=True, continuous=True)
    assert result["shortfall_error"] < 1e-3
    assert result["regret"] is None


@pytest.mark.parametrize(("flaw", "message"), [("hidden lock", "set or copied"), ("global", "with one seed differ")])
def test_an_environment_that_cannot_be_rolled_out_is_refused(flaw, message):
    with pytest.raises(DataError, match=message):
        rolled_out(Idle(linear=True), flaw=flaw)


def test_rollouts_of_taxis_oracle_keep_to_its_masks_and_find_its_gaps():
    best = action_gap.oracle("Taxi", gamma=0.9)
    options = {"dataset": generate("Taxi", 1, counterfactual=()), "episodes": 1, "plots": False}
    (result,) = evaluate(best, truth="rollouts", rollouts=2, rollout_states=3, **options)
    assert (result["agreement"], result["gap_absolute_error"]) == pytest.approx((1, 0), abs=1e-6)
