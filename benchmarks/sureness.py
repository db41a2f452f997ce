"""Whether neural learners' intervals and verdicts keep their promises, and what `gaps` recommends.

Each log is 50,000 rows and takes minutes. ACTIONGAP_LOGS, such as 0-19, gives their seeds. ACTIONGAP_NOISY_LOGS is as
for noisy_logs.py. With it, ACTIONGAP_SIMULATORS names the program that wrote those logs, whose TASKS then give the true
improvements.
"""

import os
import runpy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
from common import peer_python, report, run_parts, run_peer
from noisy_logs import FOLDER, GAMMAS, TASKS, fresh_states, logs
from verdicts import cautious_chances, improvement_of, judged, scores

import action_gap
from action_gap.advice import steps
from action_gap.envs.tasks import Task

FIRST, LAST = map(int, os.environ.get("ACTIONGAP_LOGS", "0-19").split("-"))
SEEDS = range(FIRST, LAST + 1)
# The learner that auto chooses on each.
LEARNERS = {"converse": "model", "gusty-pendulum": "planner"}
LEAST_DECIDED = {"converse": 0.55, "gusty3": 0.7}
TASKS["null"] = ("converse", {"effect": 0}, ())
# For one-step logs: the second action's lead, and what both actions earn.
DESIGNS = {
    "smooth": lambda x: (np.tanh(x[0] + x[1]) + 0.3 * x[2], 2 * np.sin(x[0]) + x[3] * x[4]),
    "stepped": lambda x: ((x[0] > 0) - 0.8 * (x[1] > 0.5), 2 * np.sin(x[0]) + x[3] * x[4]),
    "cornered": lambda x: (1.5 / (1 + np.exp(-6 * x[0])) / (1 + np.exp(-6 * x[1])), np.maximum(x[0], abs(x[2]))),
}
warnings.simplefilter("ignore", action_gap.ActionGapWarning)


class BuiltInSimulator:
    """Many episodes of a built-in task at once, with the methods that the other program's tasks have."""

    def __init__(self, name: str) -> None:
        environment, arguments, _ = TASKS[name]
        self._task, self._oracle = (
            Task.named(environment, arguments),
            action_gap.oracle(environment, env_kwargs=arguments),
        )
        self.q, self.behaviour = self._oracle.policy().q_values, self._task.known.usual

    def start(self, rng: np.random.Generator, count: int) -> np.ndarray:
        self._envs = [self._task.make().unwrapped for _ in range(count)]
        return np.array([env.reset(seed=int(rng.integers(2**31)))[0] for env in self._envs])

    def step(self, rng: np.random.Generator, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, None]:
        return np.array([env.step(action)[0] for env, action in zip(self._envs, actions, strict=True)]), None

    def observe(self, states: np.ndarray) -> np.ndarray:
        return states


@cache
def simulator(name: str) -> object:
    return runpy.run_path(os.environ["ACTIONGAP_SIMULATORS"])["TASKS"][name]() if FOLDER else BuiltInSimulator(name)


def regrets(name: str, gamma: float, episodes: int, chances_at: Callable) -> np.ndarray:
    """Each episode's discounted regret, which is how far its policy's value falls below the optimal one."""
    task, rng, total = simulator(name), np.random.default_rng(0), np.zeros(episodes)
    states = task.start(rng, episodes)
    for step in range(round(4 / (1 - gamma))):
        chances, truth = chances_at(task.observe(states), task.behaviour(states)), task.q(states)
        total += gamma**step * (truth.max(axis=1) - (chances * truth).sum(axis=1))
        actions = (rng.random((episodes, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        states = task.step(rng, states, actions)[0]
    return total


@cache
def logged_regret(name: str, gamma: float) -> float:
    return regrets(name, gamma, 1000, lambda _, usual: usual).mean()


def true_gains(name: str, policy: action_gap.MembersPolicy, gamma: float) -> np.ndarray:
    """Of the greedy and the cautious policy, which play alternate episodes."""

    def chances_at(observations: np.ndarray, usual: np.ndarray) -> np.ndarray:
        gaps = policy.gap_intervals(observations)
        chances = cautious_chances(gaps, usual)
        chances[::2] = np.eye(usual.shape[1])[gaps.best[::2]]
        return chances

    both = regrets(name, gamma, 2 * round(1000 * (1 - gamma)), chances_at)
    return logged_regret(name, gamma) - both.reshape(-1, 2).mean(axis=0)


def known_gaps(name: str) -> Callable[[], Iterator[bool]]:
    def part() -> Iterator[bool]:
        (states, truth), environment, found = fresh_states(name), TASKS[name][0], []
        for seed in SEEDS:
            memory, gamma = logs(name, seed), GAMMAS[environment]
            policy = action_gap.learn(memory, algo=LEARNERS[environment], members=8, gamma=gamma, seed=seed)
            gains = (0, 0) if name == "null" else true_gains(name, policy, gamma)
            found.append(scores(policy.gap_intervals(states), truth))
            found[-1] |= improvement_of(policy, memory.split(0.1)[1], *gains)
            print(f"  {name} {seed}: {found[-1]}", flush=True)
        return judged(name, found, 0.85, LEAST_DECIDED.get(name), 0.02 if name == "null" else None)

    part.__name__ = name
    return part


def shuffled() -> Iterator[bool]:
    """fqi finds a gap of the usual size in such logs."""
    states, shares = fresh_states("gusty3")[0], []
    for seed in SEEDS:
        memory = logs("gusty3", seed)
        columns = replace(memory._columns, action=np.random.default_rng(seed).permutation(memory.actions))
        policy = action_gap.learn(action_gap.Memory(columns, memory.spec), algo="fqi", members=8, gamma=0.99, seed=seed)
        shares.append(np.mean(policy.gap_intervals(states).verdict == "decided"))
    yield report(f"gusty3 with actions shuffled ({len(shares)} logs): decided", np.mean(shares), most=0.02)


def validation() -> Iterator[bool]:
    learners = {"fqi without guards": {"algo": "fqi", "guards": False}, "model": {"algo": "model"}}
    for name, options in learners.items():
        results = []
        for seed in SEEDS[:3]:
            training, held_out = logs("converse", seed).split(0.1)
            policy = action_gap.learn(training, eval_dataset=held_out, gamma=0.9, seed=seed, **options)
            results += action_gap.evaluate(policy, dataset=held_out, validate=True, oracle=False, episodes=1)
        what = f"{name}, with slopes {[round(each['calibration_slope'], 2) for each in results]}: validated"
        yield report(
            what,
            np.mean([bool(each["validated"]) for each in results]),
            **{"least" if name == "model" else "most": int(name == "model")},
        )


def one_step_logs(design: str, rows: int, seed: int) -> tuple[action_gap.Memory, np.ndarray]:
    """The first feature drives both the choice and the reward. Also each row's true lead of the second action."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 10))
    lead, shared = DESIGNS[design](x.T)
    actions = (rng.random(rows) < 0.5 + 0.35 * np.tanh(x[:, 0])).astype(int)
    rewards = shared + (actions - 0.5) * lead + rng.normal(size=rows)
    return action_gap.Memory.from_arrays(x, actions, rewards, terminated=np.ones(rows, bool)), lead


def one_step() -> Iterator[bool]:
    for design in DESIGNS:
        (fresh, truth), found = one_step_logs(design, 2000, 10**6), {"actiongap": [], "EconML": []}
        for seed in SEEDS[:3]:
            memory, probes = one_step_logs(design, 10_000, seed)[0], fresh.observations
            policy = action_gap.learn(memory, algo="auto", members=8, seed=seed)
            gaps = policy.gap_intervals(probes)
            ends = np.where(gaps.best == 1, [gaps.low, gaps.high], [-gaps.high, -gaps.low])
            np.savez(
                "logs.npz",
                observations=memory.observations,
                actions=memory.actions,
                rewards=memory.rewards,
                probes=probes,
            )
            peer = run_peer(peer_python("econml"), "econml_forest.py", "logs.npz", seed)
            results = (np.diff(gaps.values)[:, 0], *ends), (peer["lead"], peer["low"], peer["high"])
            for name, (lead, low, high) in zip(found, results, strict=True):
                is_bounded, holds = np.isfinite(low), (low <= truth) & (truth <= high)
                error, width = np.sqrt(np.mean(np.square(lead - truth))), np.median(np.subtract(high, low))
                found[name].append([error, holds[is_bounded].mean(), width])
            print(
                f"  {design} {seed}, by {policy.record.learner}: {np.round([each[-1] for each in found.values()], 3)}"
            )
        ours, theirs = (np.mean(each, axis=0) for each in found.values())
        yield report(f"{design}: root mean square error", ours[0], most=theirs[0])
        yield report(
            f"{design}: coverage, at a width of {ours[2]:.2f} against {theirs[2]:.2f}", ours[1], least=theirs[1]
        )


def irresolution() -> Iterator[bool]:
    """Each logged action is a random one, held for 10 steps or for 1, and the readings and rewards are noisy."""
    holds, arguments = (1, 2, 5, 10), {"dt": 0.01, "max_episode_steps": 1000}
    for hold in (10, 1):
        logged = action_gap.generate(
            "pendulum", 60, behaviour="uniform", hold=hold, balance=False, env_kwargs=arguments
        )
        rng, columns = np.random.default_rng(hold), logged._columns
        errors = rng.normal(size=(len(logged) + 1, 3)).astype(np.float32) * np.float32([0.003, 0.003, 0.03])
        noisy = replace(
            columns,
            observation=columns.observation + errors[:-1],
            next_observation=columns.next_observation + errors[1:],
            reward=columns.reward + rng.normal(size=len(logged)),
        )
        with mock.patch.object(steps, "compare_holds", wraps=steps.compare_holds) as comparing:
            noisy_logs = action_gap.Memory(noisy, logged.spec, logged.metadata)
            result = action_gap.gaps(noisy_logs, irresolution=holds, gamma=0.998, workers=1)
        returns = {
            candidate: action_gap.measure_returns(fit.fitted().policy, "pendulum", 50, env_kwargs=arguments).mean()
            for candidate, fit in comparing.call_args.args[0].items()
        }
        print(f"  returns {returns}; by {result['learner']}: {result['irresolutions']}", flush=True)
        best, chosen = max(returns.values()), result["irresolution"]
        yield report(f"logs held for {hold}: share lost by {chosen}", (best - returns[chosen]) / abs(best), most=0.05)


if __name__ == "__main__":
    run_parts(*map(known_gaps, TASKS), shuffled, validation, one_step, irresolution)
