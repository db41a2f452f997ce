"""What findings gain on logs of the size that people have, and how often they are false.

ACTIONGAP_SMALL_LOGS names the program that writes those logs, whose TASKS also give the true worth of any advice.
ACTIONGAP_NULL_LOGS is how many logs each null gets, by default 200. Seeds count from 0. A rate of false findings is
held to 5% plus two of its standard errors.
"""

import os
import runpy
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from common import PUBLIC_DATA, report, run_parts
from scipy import sparse, special, stats

import action_gap
from action_gap.data.decisions import decisions_of
from action_gap.envs.tasks.inventory import Inventory
from action_gap.inference.decisions import Decisions, FeatureKinds
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap
from action_gap.inference.rules import Rule, advised, find_rules
from action_gap.inference.scores import Scores

LEVEL, LOGS, NULL_LOGS = 0.95, 20, int(os.environ.get("ACTIONGAP_NULL_LOGS", "200"))
MOST_FALSE = round(0.05 + 2 * (0.05 * 0.95 / NULL_LOGS) ** 0.5, 3)
# Each task's rows, and the least share of the attainable gain.
TASKS = {
    "trial": (600, 0.95),
    "mixed-trial": (2_000, 0.88),
    "stages": (1_500, 0.8),
    "nudges": (6_000, 0.45),
    "rare-sales": (10_000, 0.5),
}
# Causes of both action and outcome, of spread about 1, which no slope can stand in for.
CAUSES = {
    "product": lambda x: x[0] * x[1],
    "square": lambda x: (x[0] ** 2 - 1) / 1.4,
    "threshold": lambda x: 2.3 * (x[0] > 0.7) - 0.55,
    "corner": lambda x: 2.3 * ((x[0] > 0.3) & (x[1] > -0.3)) - 0.55,
}
warnings.simplefilter("ignore", action_gap.ActionGapWarning)


def part_for_each_task(judged: Callable[[str, int], Iterator[bool]]) -> Iterator[Callable[[], Iterator[bool]]]:
    """For `run_parts`. `judged` takes a task's name and its rows."""
    for name, (rows, _) in TASKS.items():
        part = partial(judged, name, rows)
        part.__name__ = name.replace("-", "_")
        yield part


@cache
def task_named(name: str, effect: float) -> Any:
    return runpy.run_path(os.environ["ACTIONGAP_SMALL_LOGS"])["TASKS"][name](effect)


def with_stage(task: Any, features: np.ndarray, steps: Any) -> np.ndarray:
    is_staged = task.terminates and task.length > 1
    return np.column_stack([features, np.broadcast_to(steps, len(features))]) if is_staged else features


def decisions(features: np.ndarray, actions: np.ndarray, rewards: np.ndarray, **given: Any) -> Decisions:
    """One-step and independent, unless `given` otherwise."""
    (count, width), rows = features.shape, np.arange(len(features))
    kinds = FeatureKinds(np.zeros(width, bool), np.zeros(width, np.float32))
    usual = {"discounts": np.zeros(count), "episodes": rows, "steps": 0 * rows, "clusters": rows}
    arrays = np.float32(features), np.int64(actions), np.float32(rewards)
    return Decisions(kinds, int(actions.max()) + 1, *arrays, **usual | given)


def task_log(name: str, effect: float, seed: int) -> Decisions:
    task = task_named(name, effect)
    table = task.logs(TASKS[name][0], seed)
    units, steps = table.unit.to_numpy(), table.step.to_numpy()
    return decisions(
        with_stage(task, table.filter(regex="^x").to_numpy(), steps),
        table.action.to_numpy(),
        table.reward.to_numpy(),
        discounts=task.gamma * ~np.broadcast_to(table.get("ended", False), len(table)),
        episodes=units,
        steps=steps,
        clusters=units,
        logged_chances=table.chance.to_numpy() if task.logs_chances else None,
    )


def analysed(rows: Decisions) -> tuple[Scores, list[Rule]]:
    scores = Scores.of(Overlap(Nuisances.of(rows, 0)))
    return scores, find_rules(scores, LEVEL)


def following(
    rules: list[Rule], features: np.ndarray, usual: np.ndarray, shown: np.ndarray | None = None
) -> np.ndarray:
    actions = np.array([rule.action for rule in rules] + [-1])
    shown = np.ones((len(features), actions.max() + 1), bool) if shown is None else shown
    advice = actions[advised(rules, features, shown)]
    return np.where(advice < 0, usual, advice)


@cache
def share_gained(name: str) -> float:
    task, shares = task_named(name, 1.0), []
    for seed in range(LOGS):
        rules = analysed(task_log(name, 1.0, seed))[1]
        shares.append(
            task.share_gained(lambda x, t, usual, rules=rules: following(rules, with_stage(task, x, t), usual))
        )
    return float(np.mean(shares))


def null_rates(log_of: Callable[[int], Decisions], logs: int = NULL_LOGS) -> tuple[float, float]:
    """The share of logs with any finding, and of their last action's effects whose interval holds 0."""
    false, held = [], []
    for seed in range(logs):
        scores, rules = analysed(log_of(seed))
        contrast = np.diff(np.eye(scores.matrix.shape[1])[[0, -1]], axis=0)
        false.append(bool(rules))
        held.append(scores.mean(contrast, scores.shown.all(axis=1)).p_value() > 1 - LEVEL)
    return float(np.mean(false)), float(np.mean(held))


@cache
def task_null_rates(name: str) -> tuple[float, float]:
    return null_rates(partial(task_log, name, 0.0))


def reported(name: str, rates: tuple[float, float], most: float = MOST_FALSE) -> Iterator[bool]:
    yield report(f"{name}: logs with any finding", rates[0], most=most)
    yield report(f"{name}: intervals that hold the truth", rates[1], least=0.93)


def gain() -> Iterator[bool]:
    for name, (rows, least) in TASKS.items():
        yield report(f"{name}, {rows:,} rows: share of the attainable gain", share_gained(name), least=least)


def nulls() -> Iterator[bool]:
    for name in TASKS:
        yield from reported(f"{name}-null", task_null_rates(name))


def confounded_log(rows: int, causes: list[str], seed: int) -> Decisions:
    """Logs take turns among the `causes`. Every other turn's moves the outcome too little to be seen there."""
    rng, (turn, index) = np.random.default_rng(seed), divmod(seed, len(causes))
    features = rng.normal(size=(rows, 10))
    cause, strength = CAUSES[causes[index]](features.T), 3 / rows**0.5 if turn % 2 else 1.0
    actions = rng.random(rows) < 0.1 + 0.8 * special.expit(1.5 * cause)
    return decisions(features, actions, strength * cause + features[:, 2] + rng.normal(size=rows))


def confounded() -> Iterator[bool]:
    for cause in CAUSES:
        yield from reported(f"500 rows, confounded by a {cause}", null_rates(partial(confounded_log, 500, [cause])))


def confounded_large() -> Iterator[bool]:
    yield from reported("25,000 rows, by each in turn", null_rates(partial(confounded_log, 25_000, list(CAUSES))))


def clustered() -> Iterator[bool]:
    def log(seed: int) -> Decisions:
        rng = np.random.default_rng(seed)
        people, features = np.repeat(np.arange(30), 60), rng.normal(size=(1_800, 4))
        features[:, :2] = rng.normal(size=(30, 2))[people]
        rewards = rng.normal(size=30)[people] + features[:, 1:3].sum(axis=1) / 2 + rng.normal(size=1_800)
        return decisions(features, (rng.permutation(30) < 15)[people], rewards, clusters=people)

    yield from reported("30 clusters, with the action given by cluster", null_rates(log), most=0.06)


def inventory() -> Iterator[bool]:
    """The true gains under the usual behaviour are solved for exactly."""
    task, tables = Inventory(), Inventory().tables()
    chances, places = task.usual(tables.states), {tuple(state): index for index, state in enumerate(tables.states)}
    choice = sparse.csr_array(
        (chances.ravel(), np.arange(chances.size), np.arange(0, chances.size + 1, len(chances.T)))
    )
    moves, rewards, values = choice @ tables.transitions, choice @ tables.rewards.ravel(), np.zeros(len(chances))
    for _ in range(2_000):
        values = rewards + task.gamma * (moves @ values)
    gains = tables.rewards + task.gamma * (tables.transitions @ values).reshape(chances.shape) - values[:, None]
    confirmed, held = [], []
    for seed in range(LOGS):
        rows = decisions_of(action_gap.generate("inventory", 500, seed=seed), task.gamma)
        (scores, rules), truth = analysed(rows), gains[[places[tuple(each)] for each in rows.features.tolist()]]
        covered = advised(rules, rows.features, scores.shown)
        confirmed.append(
            bool(rules) and all(truth[covered == at, rule.action].mean() > 0 for at, rule in enumerate(rules))
        )
        for action, shown in enumerate(scores.shown.T):
            found = scores.mean(np.eye(rows.action_count)[action], shown)
            held.append(found.p_value(truth[shown, action].mean()) > 1 - LEVEL)
    yield report("inventory: logs with findings, all true", np.mean(confirmed), least=1 / LOGS)
    yield report("inventory: intervals that hold the truth", np.mean(held), least=0.93)


def acrobot() -> Iterator[bool]:
    """Gymnasium plays the fitted behaviour, alone and overruled by each finding."""
    memory = action_gap.import_dataset(
        PUBLIC_DATA / "csv/coach_acrobot_dataset.csv",
        obs="state_feature_*",
        episode="episode_id",
        step="transition_number",
        action_prob="all_action_probabilities",
        horizon=500,
        ends="terminated",
    )
    scores, rules = analysed(decisions_of(memory, 0.99))

    def returns(followed: list[Rule], episodes: int = 60) -> np.ndarray:
        envs, rng = gym.make_vec("Acrobot-v1", episodes, "sync"), np.random.default_rng(0)
        states, total, is_running = envs.reset(seed=0)[0], np.zeros(episodes), np.ones(episodes, bool)
        while is_running.any():
            usual = (rng.random((episodes, 1)) > scores.logs.behaviour.model.chances(states).cumsum(axis=1)).sum(axis=1)
            states, rewards, ended, cut, _ = envs.step(following(followed, states, usual))
            total, is_running = total + rewards * is_running, is_running & ~ended & ~cut
        return total

    practice, confirmed = returns([]), 0
    report("Acrobot: return of the fitted behaviour", practice.mean())
    for rule in rules:
        report(f"Acrobot: return with action {rule.action} where {rule.conditions}", (ours := returns([rule])).mean())
        confirmed += stats.ttest_ind(ours, practice, equal_var=False, alternative="greater").pvalue < 0.01
    yield report("Acrobot: findings that the simulator confirms", confirmed, least=max(len(rules), 1))


def doubleml_advice(rows: Decisions) -> Callable | None:
    """Its policy tree, from half of the rows, if that beats the practice on the other half.

    Its trees choose between two actions, so each action gets one against the first, and they share the error rate.
    """
    import doubleml
    from doubleml.utils import DoubleMLPolicyTree
    from sklearn.linear_model import LogisticRegression, RidgeCV

    data, half = doubleml.DoubleMLData.from_arrays(rows.features, rows.rewards, rows.actions), len(rows) // 2
    np.random.seed(0)  # noqa: NPY002  it draws its folds from the global state
    fits = (
        doubleml.DoubleMLAPO(data, RidgeCV(), LogisticRegression(), each).fit() for each in range(rows.action_count)
    )
    values, tested = np.column_stack([each.psi_elements["psi_b"].ravel() for each in fits]), []
    for action in range(1, rows.action_count):
        tree = DoubleMLPolicyTree((values[:, action] - values[:, 0])[:half], pd.DataFrame(rows.features[:half])).fit()
        gains = (
            values[np.arange(len(rows)), action * tree.policy_tree.predict(rows.features).astype(int)] - rows.rewards
        )
        tested.append((stats.ttest_1samp(gains[half:], 0, alternative="greater").pvalue, action, tree.policy_tree))
    chance, action, tree = min(tested)
    return (lambda x, t, usual: action * tree.predict(x).astype(int)) if chance * len(tested) < 1 - LEVEL else None


def peer() -> Iterator[bool]:
    for name in ("trial", "mixed-trial", "rare-sales"):
        advice = (doubleml_advice(task_log(name, 1.0, seed)) for seed in range(LOGS))
        share = np.mean([task_named(name, 1.0).share_gained(each) if each else 0.0 for each in advice])
        false = np.mean([doubleml_advice(task_log(name, 0.0, seed)) is not None for seed in range(NULL_LOGS)])
        yield report(f"{name}: share of the gain, against DoubleML's", share_gained(name), least=share)
        yield report(f"{name}-null: logs with advice, against DoubleML's", task_null_rates(name)[0], most=false)


if __name__ == "__main__":
    run_parts(gain, nulls, peer, clustered, confounded, confounded_large, inventory, acrobot)
