"""Whether intervals of improvements hold the true worth of the advice that a run keeps, over fresh small logs.

ACTIONGAP_SMALL_LOGS is the path of the file of tasks. ACTIONGAP_LOGS sets how many logs each gets, and
ACTIONGAP_FIRST_SEED the seed of the first. The truth is found by playing the advice on the task.
"""

import os
import runpy
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from common import report, run_parts
from small_logs import part_for_each_task

from action_gap import Memory
from action_gap.data.decisions import decisions_of
from action_gap.data.stages import with_stage
from action_gap.evaluation.improvement import Baseline
from action_gap.inference.budget import Budget
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import advised, find_rules
from action_gap.inference.scores import Scores
from action_gap.inference.worth import KEEP, Advice, following

TASKS = runpy.run_path(os.environ.get("ACTIONGAP_SMALL_LOGS", "../shared/small_logs.py"))
LOGS, FIRST_SEED = int(os.environ.get("ACTIONGAP_LOGS", 200)), int(os.environ.get("ACTIONGAP_FIRST_SEED", 0))
LEVEL, TARGET, BUDGET = 0.95, 0.93, 0.25
PLAYED_ROWS, PLAYED_STEPS = 40_000, 60

Rule = Callable[[np.ndarray], np.ndarray]


def memory_of(task: Any, rows: int, seed: int) -> Memory:
    table = task.logs(rows, seed)
    return Memory.from_arrays(
        *(table.filter(regex=r"^x\d").to_numpy(), table.action.to_numpy(), table.reward.to_numpy()),
        episode=table.unit.to_numpy(),
        terminated=table.ended.to_numpy() if task.terminates else None,
        extras={"action_prob": table.chance.to_numpy()} if task.logs_chances else None,
    )


def played(task: Any, rule: Rule, seed: int) -> float:
    """The mean discounted return. `rule` sees the features, and then the stage if there are stages."""
    random, total, steps = np.random.default_rng([1, seed]), 0.0, min(task.length, PLAYED_STEPS)
    state = task.start(random, PLAYED_ROWS * 2 // (1 + steps))
    for step in range(steps):
        usual, features = TASKS["draw"](random, task.behaviour(state)), task.observe(state)
        if task.terminates and task.length > 1:
            features = np.column_stack([features, np.full(len(features), step, np.float32)])
        actions = rule(features)
        state, reward = task.step(random, state, np.where(actions == KEEP, usual, actions))
        total += task.gamma**step * reward.mean()
    return total


def one_log(task: Any, size: int, seed: int) -> Iterator[tuple[str, float | None, Any, float]]:
    """For each kind of advice: its name, the estimate, the interval and the truth."""
    rows = with_stage(memory_of(task, size, seed))
    overlap = Overlap(Nuisances.of(decisions_of(rows, task.gamma), seed))
    scores, features = Scores.of(overlap), rows.observations
    baseline, rules = Baseline(rows, task.gamma, overlap, scores=scores, seed=seed), find_rules(scores, LEVEL)

    def by_findings(states: np.ndarray) -> np.ndarray:
        shown = np.ones((len(states), scores.matrix.shape[1]), bool)
        return np.array([*(rule.action for rule in rules), KEEP])[advised(rules, states, shown)]

    def by_values(states: np.ndarray) -> np.ndarray:
        return scores.model.values(states).argmax(axis=1)

    def by_truth(states: np.ndarray) -> np.ndarray:
        return task.best(states, states[:, -1], None)

    usual = played(task, lambda states: np.full(len(states), KEEP), seed)
    for name, rule, advice in (
        ("findings", by_findings, following(overlap, scores, rules, LEVEL)),
        ("best action", by_values, Advice.of(by_values(features), scores.fitted.argmax(axis=1))),
        ("a fixed rule", by_truth, Advice.of(by_truth(features))),
    ):
        found = baseline.improvement(advice, LEVEL)
        yield name, found.value, found.interval, played(task, rule, seed) - usual
    if task.length == 1 and (budget := Budget.of(scores, scores.matrix.shape[1] - 1, 0, BUDGET)):
        truth = 0.0
        for tier in (each for each in budget.tiers if each.portion):

            def by_tier(states: np.ndarray, tier: Any = tier) -> np.ndarray:
                held = np.all([np.ones(len(states)), *(each.holds(states) for each in tier.conditions)], axis=0)
                return held * (scores.matrix.shape[1] - 1)

            nobody = played(task, lambda states: np.zeros(len(states), int), seed)
            truth += tier.portion * (played(task, by_tier, seed) - nobody)
        yield "a budget", budget.gain.value, budget.gain.interval(LEVEL), truth


def judged(name: str, size: int) -> Iterator[bool]:
    for title, effect in ((name, 1.0), (f"{name}-null", 0.0)):
        found = defaultdict(list)
        for seed in range(FIRST_SEED, FIRST_SEED + LOGS):
            for kind, value, interval, truth in one_log(TASKS["TASKS"][name](effect), size, seed):
                found[kind] += [(value, *interval, truth)] if interval else []
        for kind, given in found.items():
            value, low, high, truth = np.reshape(given, (-1, 4)).T
            holds, claims = (low - 1e-9 <= truth) & (truth <= high + 1e-9), high > low
            what = (
                f"{title}, {kind}: {len(given)} of {LOGS} given, mean {value.mean():.3f} against {truth.mean():.3f}, "
                f"half width {np.mean(high - low) / 2:.3f}, {holds[claims].sum()} of {claims.sum()} that depart hold. "
                "Of all, hold"
            )
            yield report(what, holds.mean(), least=TARGET)


if __name__ == "__main__":
    run_parts(*part_for_each_task(judged))
