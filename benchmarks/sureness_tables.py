"""Whether tables' intervals and verdicts keep their promises, over many fresh logs. ACTIONGAP_LOGS sets how many."""

import os
import warnings
from collections.abc import Iterator

import numpy as np
from common import run_parts
from verdicts import cautious_chances, improvement_of, judged, scores

import action_gap
from action_gap.envs.tasks import Task

LOGS = int(os.environ.get("ACTIONGAP_LOGS", 200))


class Chain:
    """Twenty states in a ring, with three actions that drift left or right. It mixes slowly, and rewards are noisy."""

    gamma, size, length = 0.9, 20, 40

    def __init__(self, effect: float = 1.0) -> None:
        rng, steps = np.random.default_rng(0), np.array([np.roll(np.eye(self.size), by, 1) for by in (-1, 0, 1)])
        self.moves = np.einsum("ak,kst->sat", 1 / 3 + effect * (0.6 * np.eye(3) - 0.2), steps)
        self.rewards = rng.normal(size=(self.size, 1)) + 0.3 * effect * rng.normal(size=(self.size, 3))
        self.usual, self.states = 0.1 + 0.7 * rng.dirichlet(np.ones(3), self.size), np.arange(self.size)[:, None]
        self.allowed, self.truth = None, np.zeros((self.size, 3))
        for _ in range(500):
            self.truth = self.rewards + self.gamma * self.moves @ self.truth.max(axis=1)

    def logs(self, episodes: int, seed: int) -> action_gap.Memory:
        rng = np.random.default_rng(seed)

        def draw(chances: np.ndarray) -> np.ndarray:
            return (rng.random((episodes, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)

        states, actions = [rng.integers(self.size, size=episodes)], []
        for _ in range(self.length):
            actions.append(draw(self.usual[states[-1]]))
            states.append(draw(self.moves[states[-1], actions[-1]]))
        left, reached, taken = (np.array(each).T.ravel() for each in (states[:-1], states[1:], actions))
        rewards, ids = self.rewards[left, taken] + rng.normal(size=len(left)), np.repeat(range(episodes), self.length)
        return action_gap.Memory.from_arrays(left, taken, rewards, next_observations=reached, episode=ids)

    def value_of(self, chances: np.ndarray) -> float:
        moves = np.einsum("sa,sat->st", chances, self.moves)
        return np.linalg.solve(np.eye(self.size) - self.gamma * moves, (chances * self.rewards).sum(axis=1)).mean()


class BuiltIn:
    def __init__(self, name: str) -> None:
        self.name, self.task = name, Task.named(name).known
        self.gamma, self.states = self.task.gamma, self.task.tables().states.astype(np.float32)
        self.allowed, self.usual = self.task.allowed(self.states), self.task.usual(self.states)
        self.truth = action_gap.oracle(name).policy().q_values(self.states)

    def logs(self, episodes: int, seed: int) -> action_gap.Memory:
        return action_gap.generate(self.name, episodes, seed=seed)

    def value_of(self, chances: np.ndarray) -> float:
        return self.task.value_of(chances, self.gamma)


def repeated(task: Chain | BuiltIn, episodes: int, logs: int, algo: str = "tabular") -> list[dict]:
    """States count by how often fresh episodes visit them."""
    place = {tuple(state): index for index, state in enumerate(task.states.tolist())}
    visits = np.array([place[tuple(state)] for state in task.logs(200, 10**6).observations.tolist()])
    logged, found = task.value_of(task.usual), []
    for seed in range(logs):
        training, held_out = task.logs(episodes, seed).split(0.1)
        with warnings.catch_warnings(action="ignore"):
            policy = action_gap.learn(
                training, algo=algo, members=8, gamma=task.gamma, eval_dataset=held_out, seed=seed
            )
        gaps = policy.gap_intervals(task.states, task.allowed)
        greedy = np.eye(task.usual.shape[1])[policy.choose(task.states, task.allowed)]
        gains = [task.value_of(chances) - logged for chances in (greedy, cautious_chances(gaps, task.usual))]
        found.append(scores(gaps, task.truth, visits) | improvement_of(policy, held_out, *gains))
    return found


def chain() -> Iterator[bool]:
    for episodes, logs in ((250, LOGS), (1000, LOGS // 4)):
        yield from judged(f"chain, {episodes:,} episodes", repeated(Chain(), episodes, logs), coverage=0.93)


def null() -> Iterator[bool]:
    return judged("chain where no action matters", repeated(Chain(0), 200, LOGS), coverage=0.93, most_decided=0.02)


def sepsis() -> Iterator[bool]:
    task = BuiltIn("icu-sepsis")
    yield from judged("ICU-Sepsis, 1,000 episodes", repeated(task, 1000, LOGS), coverage=0.93)
    yield from judged("ICU-Sepsis, 10,000 episodes", repeated(task, 10_000, max(LOGS // 50, 1)), coverage=0.93)


def inventory() -> Iterator[bool]:
    task = BuiltIn("inventory")
    yield from judged("inventory, tabular", repeated(task, 500, max(LOGS // 20, 1)), coverage=0.93)
    yield from judged("inventory, trees", repeated(task, 500, max(LOGS // 50, 1), "trees"), coverage=0.85)


if __name__ == "__main__":
    run_parts(chain, null, sepsis, inventory)
