"""Tiny problems whose first failure names the broken part.

Compiling an agent takes longer than solving a probe, so one environment deals them all, an episode each.
"""

import functools

import gymnasium as gym
import numpy as np
import pytest

from action_gap.agents import AGENTS
from action_gap.envs.stream import Stream
from action_gap.envs.tasks import Task

GAMMA = 0.9
PROBES = ("constant", "observation", "delayed", "action", "both", "truncation", "seventy")
SAMPLE = {("dqn", "discrete"), ("ppo", "discrete"), ("sac", "continuous")}
CASES = [
    pytest.param(*case, marks=() if case in SAMPLE else pytest.mark.slow)
    for case in [*((agent, kind) for agent, entry in AGENTS.items() for kind in entry.actions), ("sac-v", "continuous")]
]


def state(probe, cue=0):
    return np.float32([*np.equal(probe, PROBES), cue])


def best(probe, cue):
    """Out of 100. A discrete action stands for 30 or 70."""
    return {"action": 30, "both": 50 + 20 * cue, "seventy": 70}[probe]


class Probes(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (len(PROBES) + 1,))

    def __init__(self, kind):
        self.action_space = gym.spaces.Discrete(2) if kind == "discrete" else gym.spaces.Box(0, 100, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.probe, self.age = PROBES[self.np_random.integers(len(PROBES))], 0
        self.cue = self.np_random.choice([-1, 1]) if self.probe in ("observation", "both") else 0
        return state(self.probe, self.cue), {}

    def step(self, action):
        self.age += 1
        if self.probe == "truncation":
            return state(self.probe), 1.0, False, self.age == 5, {}
        if self.probe == "delayed":
            return state(self.probe, 1), self.age - 1.0, self.age == 2, False, {}
        if self.probe in ("constant", "observation"):
            return state(self.probe, self.cue), self.cue or 1.0, True, False, {}
        amount = action[0] if np.ndim(action) else 30 + 40 * action
        return state(self.probe, self.cue), 1 - ((amount - best(self.probe, self.cue)) / 25) ** 2, True, False, {}


gym.register("Probes-v0", Probes)


@functools.cache
def trained(agent, kind):
    entry, more = AGENTS[agent.removesuffix("-v")], {}
    if agent in ("ppo", "trpo"):
        more = {"steps": 14_000, "envs": 4, "rollout": 100}
        if agent == "ppo":  # while its Gaussian is wide, the action probes' rewards put noise in every value
            more["actor_lr"] = 0.005
    elif agent.startswith("sac"):  # so that the entropy bonus is too small to show in a value
        more = {"temperature": 0.01, "learn_temperature": False, "value_network": agent == "sac-v"}
    elif agent in ("ddpg", "td3", "dpg"):
        more = {"actor_lr": 0.003} | ({"steps": 5000} if agent == "dpg" else {})
    elif agent == "svg":
        more = {"model_hidden": (32, 32), "update_ratio": 1.0}
    common = {"steps": 3500, "gamma": GAMMA, "hidden": (32, 32), "batch_size": 64, "lr": 0.01, "rollout": 20}
    config = entry.config(**common | ({} if agent in ("ppo", "trpo") else {"polyak": 0.1}) | more)
    stream = Stream(Task.named("Probes-v0", {"kind": kind}), config.envs, 1, GAMMA, 0)
    loop = entry.start(config, stream)
    while stream.steps < config.steps:
        loop.advance()
    return loop


def values(loop, states):
    """By each of the agent's critics."""
    if hasattr(loop, "baseline"):
        return [loop.baseline.values(loop.baseline.inputs(states, None))]
    if hasattr(loop.policy, "q_values"):
        return loop.policy.q_values(states).T
    return [critic((states, loop.policy.act(states))) for critic in loop.agent.critics]


@pytest.mark.parametrize(("agent", "kind"), CASES)
@pytest.mark.parametrize(
    ("probe", "cues", "expected", "tolerance"),
    [
        ("constant", [0], [1], 0.05),
        ("observation", [-1, 1], [-1, 1], 0.05),
        ("delayed", [0, 1], [GAMMA, 1], 0.05),
        ("truncation", [0], [10], 0.3),  # 3.57 if truncation were taken for termination
    ],
)
def test_values(agent, kind, probe, cues, expected, tolerance):
    for found in values(trained(agent, kind), np.array([state(probe, cue) for cue in cues])):
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize(("agent", "kind"), CASES)
@pytest.mark.parametrize(("probe", "cue"), [("action", 0), ("both", -1), ("both", 1), ("seventy", 0)])
def test_actions(agent, kind, probe, cue):
    action = trained(agent, kind).policy.act([state(probe, cue)]).item()
    assert (30 + 40 * action if kind == "discrete" else action) == pytest.approx(best(probe, cue), abs=6)
