"""Small datasets with known answers, and the commands that the docs show."""

import html
import re
import shlex
from pathlib import Path

import numpy as np

from action_gap import DiscreteActions, Feature, Memory, Spec
from action_gap.data.decisions import decisions_of
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.scores import Scores
from action_gap.tabular import MDP

PROJECT = Path(__file__).parent.parent


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)


def doc_commands(page):
    """The arguments of each `actiongap` line in the sh blocks of a page, such as "docs/index.md"."""
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("actiongap ")]


def episode(rewards, actions=None, terminated=False, **more):
    """One episode that walks through the states 0, 1, 2, ..."""
    rows = len(rewards)
    return Memory.from_arrays(
        np.arange(rows, dtype=float),
        np.zeros(rows, int) if actions is None else actions,
        rewards,
        next_observations=np.arange(1.0, rows + 1),
        terminated=np.arange(rows) == (rows - 1 if terminated else -1),
        **more,
    )


def table_spec(states, actions):
    return Spec((Feature("state", states),), DiscreteActions(tuple(range(actions))))


# A deterministic problem in which holding an action matters: NEXT[s][a] follows, and REWARDS[s][a] is paid.
NEXT = np.array([[0, 1], [2, 1], [0, 3], [3, 0]])
REWARDS = np.array([[0.2, 0.0], [0.5, -0.4], [-0.5, 1.0], [-0.2, 0.4]])


def small_mdp(gamma):
    return MDP(np.eye(4)[NEXT], REWARDS, gamma)


def small_logs():
    """Every transition of that problem once, each an episode of its own."""
    state, action = np.divmod(np.arange(8), 2)
    return Memory.from_arrays(
        state,
        action,
        REWARDS.ravel(),
        next_observations=NEXT.ravel(),
        truncated=np.ones(8, bool),
        spec=table_spec(4, 2),
    )


def risky_walk(rows=6000, offset=0.0):
    """x' = x / 2 plus noise of spread 0.3 (action 0) or 0.8 (action 1), at a cost of x**2 a step."""
    rng = np.random.default_rng(0)
    position, action = rng.normal(size=rows), rng.integers(2, size=rows)
    reached = position / 2 + np.where(action, 0.8, 0.3) * rng.normal(size=rows)
    return Memory.from_arrays(
        position[:, None],
        action,
        offset - position**2,
        next_observations=reached[:, None],
        truncated=np.ones(rows, bool),
    )


def risky_walk_values(position, gamma, hold=1):
    """Q [B, 2] of `risky_walk`. Each step's noise adds its variance to every later cost, shrinking by a quarter."""
    weight, variances = 1 / (1 - gamma / 4), np.array([0.3, 0.8]) ** 2
    noise = variances * (1 - gamma**hold) + variances[0] * gamma**hold
    return -weight * (position[:, None] ** 2 + gamma * noise / (1 - gamma))


def noisy_walks(episodes, seed=0, length=20, effect=1.0, chance=0.5):
    """The small problem with unit noise on its rewards. With no `effect`, another action than the logged acts."""
    rng = np.random.default_rng(seed)
    logged = (rng.random((episodes, length)) < chance).astype(int)
    acting = logged if effect else rng.integers(2, size=logged.shape)
    states = np.tile(rng.integers(4, size=(episodes, 1)), length + 1)
    for step in range(length):
        states[:, step + 1] = NEXT[states[:, step], acting[:, step]]
    return Memory.from_arrays(
        states[:, :-1].ravel(),
        logged.ravel(),
        REWARDS[states[:, :-1], acting].ravel() + rng.normal(size=logged.size),
        next_observations=states[:, 1:].ravel(),
        episode=np.repeat(range(episodes), length),
        spec=table_spec(4, 2),
    )


def small_values(gamma, chances=None):
    """Q [4, 2] of the small problem: the optimal one, or that of choosing by `chances` [4, 2]."""
    values = np.zeros((4, 2))
    for _ in range(300):
        values = REWARDS + gamma * (values.max(axis=1) if chances is None else (chances * values).sum(axis=1))[NEXT]
    return values


def one_step_logs(rows, seed=0, chances=None, names=("x", "y"), actions=(0, 1)):
    """The second action leads by 2 where x is above 0, and trails by 2 elsewhere. y adds to both."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(rows, 2))
    taken = (rng.random(rows) < (0.5 if chances is None else chances(states))).astype(int)
    rewards = (2 * taken - 1) * np.sign(states[:, 0]) + states[:, 1] + rng.normal(size=rows)
    spec = Spec(tuple(map(Feature, names)), DiscreteActions(actions))
    return Memory.from_arrays(states, taken, rewards, terminated=np.ones(rows, bool), spec=spec)


def scored(rows, gamma=1.0, seed=0):
    return Scores.of(Overlap(Nuisances.of(decisions_of(rows, gamma), seed)))


def one_step(states, actions, rewards, **more):
    return Memory.from_arrays(states, 1 * actions, rewards, terminated=np.ones(len(actions), bool), **more)


def printed(result):
    """Its summary, wherever the lines break."""
    return " ".join(result.summary().split())


def words_of(answer):
    """The text of its report."""
    text = re.sub(r"(?s)<style.*</style>|<.*?>", "", Path(answer["report"]).read_text())
    return " ".join(html.unescape(text).split())
