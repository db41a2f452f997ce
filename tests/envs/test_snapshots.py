"""Counterfactual returns and rollouts of environments that save and restore their state, against closed forms."""

import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TimeLimit, TransformReward

import action_gap as ag
from action_gap.envs.branching import Branches
from action_gap.envs.tasks import Task
from action_gap.errors import DataError
from action_gap.evaluation.references import own_states

DECAY, GAMMA = 0.8, 0.5


class Sealed(gym.Env):
    """x' = 0.8 x + action + noise, for a reward of x. It can be neither copied nor set."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.lock = threading.Lock()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal()
        return np.float32([self.x]), {}

    def step(self, action):
        reward, self.x = self.x, DECAY * self.x + action + self.np_random.normal()
        return np.float32([self.x]), reward, False, False, {}


class Offering(Sealed):
    def save_state(self):
        return self.x

    def restore_state(self, state):
        self.x = state


class Forgetful(Offering):
    def restore_state(self, state):
        pass


class Opening(gym.Wrapper):
    def save_state(self):
        return {"x": self.unwrapped.x}

    def restore_state(self, state):
        self.env.reset()
        self.unwrapped.x = state["x"]


class EndsAtLimit(gym.Wrapper):
    def step(self, action):
        seen, reward, _, truncated, info = self.env.step(action)
        return seen, reward, truncated, False, info


def paid_for_the_next_state():
    env = TimeLimit(Offering(), 5)
    return TransformReward(env, lambda _: env.unwrapped.x)


class Idle(ag.ValuePolicy):
    """It never pushes, and its values are the true ones for that."""

    spec, irresolution = Task.named(Sealed).spec, 1

    def _values(self, features):
        return (features + GAMMA * np.arange(2)) / (1 - DECAY * GAMMA)


@pytest.mark.parametrize(
    ("make", "delay"),
    [
        (lambda: TimeLimit(Offering(), 5), 1),
        (lambda: Opening(TimeLimit(Sealed(), 5)), 1),
        (lambda: FlattenObservation(FrameStackObservation(TimeLimit(Offering(), 5), 3)), 1),
        (paid_for_the_next_state, 0),
    ],
)
def test_counterfactual_gaps_stop_at_the_time_limit_and_share_the_luck(make, delay):
    rows = ag.generate(make, 3, counterfactual=(3,)).to_pandas()
    paid_steps = np.minimum(3, 5 - rows["step"]) - delay
    np.testing.assert_allclose(rows["return_h3_a1"] - rows["return_h3_a0"], (1 - DECAY**paid_steps) / (1 - DECAY))


def rolled_out(make):
    settings = {"truth": "rollouts", "rollouts": 4, "rollout_states": 5, "episodes": 1, "gamma": GAMMA}
    return ag.evaluate(Idle(), env=make, **settings)[0]


@pytest.mark.parametrize("make", [lambda: TimeLimit(Offering(), 3), lambda: Opening(TimeLimit(Sealed(), 3))])
def test_rollouts_run_past_the_limit_each_with_its_own_luck(make, monkeypatch):
    monkeypatch.setattr(own_states, "_SURVEYED", 200)
    result = rolled_out(make)
    assert result["true_gap_median"] == pytest.approx(GAMMA / (1 - DECAY * GAMMA), rel=1e-3)
    assert result["rollout_error"]["rollouts"] == 4  # it would stop at one if all met the same future


@pytest.mark.parametrize("kind", [Sealed, Forgetful])
def test_what_cannot_be_restored_is_refused_with_the_way_out(kind):
    for job in (rolled_out, partial(ag.generate, episodes=2, counterfactual=(2,))):
        with pytest.raises(DataError, match="save_state"):
            job(lambda: TimeLimit(kind(), 5))


@pytest.mark.parametrize(("wrapper", "ends"), [(EndsAtLimit, True), (gym.Wrapper, False)])
def test_rollouts_keep_a_limit_only_if_a_wrapper_acts_on_it(wrapper, ends):
    batch = Branches(Task.named(lambda: wrapper(TimeLimit(Offering(), 1))))
    batch.reset([0])
    *_, terminated, truncated = batch.step(np.array([0]), np.array([0]))
    assert (terminated | truncated)[0] == ends


class Corridor(gym.Env):
    """A lit pixel goes left or right among four places, and earns the number of the place that it reaches."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, side):
        self.observation_space = gym.spaces.Box(0, 255, (side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(self.observation_space.shape, np.uint8)
        self.state[0, self.np_random.integers(4)] = 255
        return self.state, {}

    def step(self, action):
        place = min(max(self.state.argmax() + 2 * action - 1, 0), 3)
        self.state = np.zeros_like(self.state)
        self.state[0, place] = 255
        return self.state, place, False, False, {}


@pytest.mark.parametrize(("side", "frames"), [(4, 1), (48, 2)])
def test_rollouts_of_a_policy_that_reads_pictures(side, frames, monkeypatch):
    class Rightward(ag.ValuePolicy):
        spec, irresolution = Task.named(Corridor, {"side": side}).spec.stacked(frames, 1), 1

        def _values(self, features):
            place = np.asarray(features).reshape(len(features), frames, -1)[:, -1].argmax(axis=1)
            reached = np.clip(place[:, None] + [-1, 1], 0, 3)
            return sum(GAMMA**time * np.minimum(reached + time, 3) for time in range(30))

    monkeypatch.setattr(own_states, "_SURVEYED", 200)
    settings = {"truth": "rollouts", "rollout_states": 8, "episodes": 1, "gamma": GAMMA}
    (result,) = ag.evaluate(Rightward(), env=lambda: TimeLimit(Corridor(side), 4), **settings)
    assert (result["agreement"], result["gap_error"]) == pytest.approx((1, 0), abs=1e-6)
