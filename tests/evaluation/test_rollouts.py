"""`--truth rollouts` against closed forms."""

import functools
import threading

import gymnasium as gym
import numpy as np
import pytest

import action_gap
from action_gap import DataError, evaluate, generate
from action_gap.envs.hidden_state import hidden_attributes
from action_gap.envs.tasks import Task
from action_gap.evaluation.references import own_states, rollouts
from action_gap.evaluation.subject import Subject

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


class Bet(gym.Env):
    """The first feature is the chance that a coin has come up heads. Action 1 wins or loses 1 by it, and 0 passes.

    The coin is already tossed, and hidden, unless the `kind` is "tally". Then all that is hidden is a useless number.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, features=1, kind=""):
        self.observation_space, self.kind = gym.spaces.Box(0, 1, (features,)), kind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.random(self.observation_space.shape, np.float32)
        self.secret = {"draws": [self.np_random.random()]}
        return self.shown, {}

    def step(self, action):
        chance = float(self.shown[0])
        pay = 2 * (chance if self.kind == "tally" else self.secret["draws"][0] < chance) - 1
        return self.shown, action * pay, True, False, {}


class Odds(action_gap.ValuePolicy):
    irresolution = 1

    def __init__(self, features):
        self.spec = Task("Bet-v0", {"features": features}).spec

    def _values(self, features):
        return (2 * features[:, :1] - 1) * [0, 1]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, kind in (("Drift-v0", Drift), ("Bet-v0", Bet)):
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, kind, max_episode_steps=4))
    monkeypatch.setattr(own_states, "_SURVEYED", 400)
    monkeypatch.setattr("action_gap.envs.branching._TRIAL_STEPS", 40)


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


def bet(features=1, kind="", **options):
    settings = {"env": "Bet-v0", "env_kwargs": {"features": features, "kind": kind}, "episodes": 1, "gamma": 1}
    return evaluate(Odds(features), truth="rollouts", rollout_states=20, **settings, **options)[0]


def test_hidden_state_is_averaged_over_nearby_observations_where_none_recurs():
    result = bet(rollouts=40)
    # Judged by the coin itself, every gap would be 1, and the best policy would have a regret of 0.25.
    assert result["regret"] < 0.03 and result["gap_absolute_error"] < 0.15
    assert any("(secret)" in note and "to within 0.1" in note for note in result["notes"])


def test_hidden_state_is_refused_where_no_observations_are_near_unless_it_changes_nothing(monkeypatch):
    monkeypatch.setattr(rollouts, "_BUDGET", 1000)
    with pytest.raises(DataError, match="too few observations recur"):
        bet(features=12)
    result = bet(features=12, kind="tally")
    assert (result["agreement"], result["gap_error"]) == pytest.approx((1, 0), abs=1e-6)


def test_a_hidden_state_counts_as_often_as_the_policy_decides_in_it(monkeypatch):
    class Lingering(Bet):
        """Half of its episodes have one bet that loses, and the rest have three that win."""

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.pays = [-1] if self.np_random.random() < 0.5 else [1, 1, 1]
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), action * self.pays.pop(), not self.pays, False, {}

    monkeypatch.setattr(gym.registry["Bet-v0"], "entry_point", Lingering)
    result = bet(rollouts=100)
    assert result["true_gap_median"] == pytest.approx((3 - 1) / 4, abs=0.15)


@pytest.mark.parametrize("recurs", [True, False])
def test_which_attributes_are_hidden(recurs):
    rng = np.random.default_rng(0)
    angle = rng.choice(np.linspace(-3.1, 3.1, 200), 2000) if recurs else rng.uniform(-np.pi, np.pi, 2000)
    coin = rng.integers(2, size=2000)
    shown = {"angle": angle, "square": angle**2, "side": angle > 1, "constant": 0 * angle}
    hidden = {"coin": coin, "blur": angle + 0.2 * rng.normal(size=2000), "at times": coin * (angle > 0)}
    hidden |= {"last digit": 1000 * angle + coin} if recurs else {}
    held = [{(0, name): np.array([each[row]], float) for name, each in (shown | hidden).items()} for row in range(2000)]
    found = hidden_attributes(np.column_stack([np.cos(angle), np.sin(angle)]), held, np.arange(2000))
    assert {name for _, name in found} == set(hidden)


CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def with_card(total, has_ace, card):
    """`has_ace` means one that counts as 11."""
    if card == 1 and total <= 10:
        return total + 11, True
    return (total + card - 10, False) if has_ace and total + card > 21 else (total + card, has_ace)


@functools.cache
def sticking(own, dealer, has_ace):
    if dealer >= 17:
        return 1 if dealer > 21 else np.sign(own - dealer)
    return sum(chance * sticking(own, *with_card(dealer, has_ace, card)) for card, chance in CARDS.items())


@functools.cache
def blackjack_values(own, has_ace, shown):
    if own > 21:
        return -1, -1
    hit = sum(chance * max(blackjack_values(*with_card(own, has_ace, card), shown)) for card, chance in CARDS.items())
    return sticking(own, *with_card(0, False, shown)), hit


def test_blackjacks_exact_values_are_found_though_the_dealer_has_a_hidden_card(monkeypatch):
    class Exact(action_gap.ValuePolicy):
        spec, irresolution = Task("Blackjack-v1").spec, 1

        def _values(self, features):
            return np.array([blackjack_values(own, ace, shown) for own, shown, ace in features.astype(int).tolist()])

    # Every first hand is 16 or 20 against a 10, so that a few hundred episodes will do. Later cards are as ever.
    deal = gym.envs.toy_text.BlackjackEnv.reset

    def reset(self, *, seed=None, options=None):
        deal(self, seed=seed)
        self.player, self.dealer[0] = [10, int(self.np_random.choice([6, 10]))], 10
        return self._get_obs(), {}

    monkeypatch.setattr(gym.envs.toy_text.BlackjackEnv, "reset", reset)
    subject = Subject.of(Exact()).with_gamma(1)
    reference = rollouts.Rollouts(subject, Task("Blackjack-v1"), 150, 4, 0)
    rows = reference._rows(None)
    assert len(np.unique(rows.observations, axis=0)) > 1
    # The standard error is under 0.08. Given the hidden card, sticking on 16 or 20 is mostly worth -1, 0 or 1.
    assert reference.values(rows) == pytest.approx(Exact().q_values(rows.observations), abs=0.2)


def test_by_default_only_unclear_gaps_get_more_rollouts(monkeypatch):
    monkeypatch.setattr(rollouts, "_MOST_ROLLOUTS", 48)
    assert rolled_out(Idle(linear=True), rollouts=None, linear=True)["rollout_error"]["rollouts"] == 16
    assert 16 < rolled_out(Idle(linear=False), rollouts=None)["rollout_error"]["rollouts"] <= 48
