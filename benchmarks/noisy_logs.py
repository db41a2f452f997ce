"""`auto`, each of its candidates, and d3rlpy on noisy logs whose true gaps are known.

The logs come from the built-in tasks. To use another program's instead, set ACTIONGAP_NOISY_LOGS to a folder with
NAME-SEED.parquet and NAME-fresh.parquet, whose columns are x*, y* (the next x*), action, reward and true_q_*.
ACTIONGAP_SEEDS, such as 0,1, changes the seeds.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from common import command, peer_python, report, run_parts, run_peer

import action_gap
from action_gap.envs.exact_values import exact_value
from action_gap.metrics import compare_gaps
from action_gap.offline.auto import fitting

SEEDS = [int(seed) for seed in os.environ.get("ACTIONGAP_SEEDS", "0,1,2").split(",")]
FOLDER = os.environ.get("ACTIONGAP_NOISY_LOGS")
SCORES = ("agreement", "relative_regret", "gap_error")
# The environment, its arguments, and the targets for the three scores.
TASKS = {
    "converse": ("converse", {}, (0.90, 0.02, 0.35)),
    "converse50": ("converse", {"features": 50, "actions": 4}, (0.85, 0.035, 0.5)),
    "gusty3": ("gusty-pendulum", {"features": 3}, (0.95, 0.002, 0.15)),
    "gusty20": ("gusty-pendulum", {}, (0.93, 0.005, 0.25)),
    "gusty20-rotated": ("gusty-pendulum", {"rotate": True}, (0.90, 0.01, 0.5)),
}
GAMMAS, LENGTHS = {"converse": 0.9, "gusty-pendulum": 0.99}, {"converse": 50, "gusty-pendulum": 200}
PEER_UPDATES = 20_000


def logs(name: str, seed: int | str, rows: int = 50_000) -> action_gap.Memory:
    if FOLDER and rows <= 50_000:
        return action_gap.import_dataset(Path(FOLDER, f"{name}-{seed}.parquet"), obs="x*", next_obs="y*")
    environment, arguments, _ = TASKS[name]
    episodes = rows // LENGTHS[environment]
    return action_gap.generate(environment, episodes, env_kwargs=arguments, seed=100 if seed == "fresh" else seed)


def fresh_states(name: str) -> tuple[np.ndarray, np.ndarray]:
    """5,000 of them, with their true action values."""
    rows = logs(name, "fresh", 5_000)
    if FOLDER:
        return rows.observations, rows.to_pandas().filter(like="true_q_").to_numpy()
    environment, arguments, _ = TASKS[name]
    return rows.observations, action_gap.oracle(environment, env_kwargs=arguments).policy().q_values(rows.observations)


def with_candidates(memory: action_gap.Memory, **options: object) -> dict[str, action_gap.Policy]:
    """What `auto` returns, and the policies that it chose among."""
    with mock.patch.object(fitting, "choose", wraps=fitting.choose) as choosing:
        chosen = action_gap.learn(memory, algo="auto", **options)
    print(f"  auto kept {chosen.record.learner}, and warned: {chosen.record.warnings}", flush=True)
    return {"auto": chosen} | {name: each.fitted.policy for name, each in choosing.call_args.args[0].items()}


def judged(name: str, by_seed: list[dict[str, dict]], targets: tuple[float | None, ...]) -> Iterator[bool]:
    """Print every learner's median scores, and judge auto's, and its choice at every seed."""
    found = defaultdict(list)
    for seed, results in zip(SEEDS, by_seed, strict=True):
        for learner, result in results.items():
            found[learner].append([result.get(score) or 0.0 for score in SCORES])
        least = min(result["relative_regret"] for result in results.values())
        what = f"{name}, seed {seed}: auto's relative regret"
        yield report(what, results["auto"]["relative_regret"], most=max(1.5 * least, least + 0.005))
    for learner, rows in found.items():
        print(f"{name}, {learner}: {np.median(rows, axis=0).round(4)} from {np.round(rows, 4).tolist()}")
    for score, value, target in zip(SCORES, np.median(found["auto"], axis=0), targets, strict=False):
        yield report(f"{name}: {score}", value, **{"least" if score == "agreement" else "most": target})


def known_gaps(name: str) -> Callable[[], Iterator[bool]]:
    def part() -> Iterator[bool]:
        (states, truth), (environment, _, targets) = fresh_states(name), TASKS[name]
        fits = (with_candidates(logs(name, seed), gamma=GAMMAS[environment], seed=seed) for seed in SEEDS)
        scores = [{key: compare_gaps(each.q_values(states), truth) for key, each in fit.items()} for fit in fits]
        return judged(name, scores, targets)

    part.__name__ = name
    return part


def evaluated(policies: dict[str, action_gap.Policy], rows: action_gap.Memory, gamma: float) -> dict[str, dict]:
    results = action_gap.evaluate(list(policies.values()), dataset=rows, gamma=gamma, episodes=1)
    return dict(zip(policies, results, strict=True))


def pendulum() -> Iterator[bool]:
    training, held_out = map(action_gap.Memory.load, action_gap.generate_dataset("pendulum"))
    scores = [evaluated(with_candidates(training, seed=seed), held_out, 0.99) for seed in SEEDS]
    return judged("Pendulum", scores, (0.98, None, 0.05))


def inventory() -> Iterator[bool]:
    fits = [with_candidates(action_gap.generate("inventory", 500, seed=seed), seed=seed) for seed in SEEDS]
    fresh = action_gap.generate("inventory", 50, seed=100)
    yield from judged("inventory", [evaluated(fit, fresh, 0.99) for fit in fits], ())
    logged, best = exact_value(None, "inventory"), exact_value(action_gap.oracle("inventory").policy(), "inventory")
    for learner in fits[0]:
        shares = np.array([(exact_value(fit[learner], "inventory") - logged) / (best - logged) for fit in fits])
        what = f"inventory, {learner}: share of the way from {logged:.1f} to {best:.1f}, median of {shares.round(3)}"
        yield report(what, np.median(shares), least=0.85 if learner == "auto" else None)


def sepsis() -> Iterator[bool]:
    fits = [with_candidates(action_gap.generate("icu-sepsis", 10_000, seed=seed), seed=seed) for seed in SEEDS]
    fresh = action_gap.generate("icu-sepsis", 500, seed=100)
    yield from judged("ICU-Sepsis", [evaluated(fit, fresh, 1.0) for fit in fits], ())
    for learner in fits[0]:
        survival = np.array([exact_value(fit[learner], "icu-sepsis") for fit in fits])
        values = np.ma.masked_invalid([fit[learner].q_values(np.arange(716)) for fit in fits])
        least, most = (0.78, 0) if learner == "auto" else (None, None)
        yield report(
            f"ICU-Sepsis, {learner}: survival, median of {survival.round(3)}", np.median(survival), least=least
        )
        yield report(f"ICU-Sepsis, {learner}: values outside [0, 1]", ((values < 0) | (values > 1)).sum(), most=most)


def lqr() -> Iterator[bool]:
    fresh = action_gap.generate("lqr", 100, seed=100)
    fits = (with_candidates(action_gap.generate("lqr", 1000, seed=seed), seed=seed) for seed in SEEDS)
    scores = [evaluated(fit, fresh, 0.9) for fit in fits]
    yield from judged("lqr", scores, ())
    for learner in scores[0]:
        error = np.median([results[learner]["shortfall_error"] for results in scores])
        yield report(f"lqr, {learner}: shortfall error", error, most=0.15 if learner == "auto" else None)


def d3rlpy() -> Iterator[bool]:
    for name, (environment, _, _) in TASKS.items():
        (states, truth), found = fresh_states(name), defaultdict(list)
        for seed in SEEDS:
            rows = logs(name, seed)
            arrays = {"observations": rows.observations, "actions": rows.actions, "rewards": rows.rewards}
            np.savez("logs.npz", **arrays, timeouts=rows.truncated, terminals=rows.terminated, probes=states)
            arguments = "logs.npz", GAMMAS[environment], seed, PEER_UPDATES
            for algo, values in run_peer(peer_python("d3rlpy"), "d3rlpy_gaps.py", *arguments).items():
                found[algo].append([compare_gaps(np.array(values), truth)[score] for score in SCORES])
        for algo, scores in found.items():
            print(f"{name}, d3rlpy's {algo}: {np.median(scores, axis=0).round(3)}", flush=True)
    return iter(())


def cost() -> Iterator[bool]:
    """The whole command, on the 20-feature task that keeps every candidate busy."""
    seconds = []
    for rows in (50_000, 500_000):
        logs("gusty20-rotated", 0, rows).save(f"{rows}.parquet")
        _, took, gigabytes = command("fit", f"{rows}.parquet", "--algo", "auto", "--gamma", 0.99)
        is_small = not seconds
        seconds.append(took)
        yield report(f"auto on {rows:,} rows: seconds", took, most=240 if is_small else 10 * seconds[0])
        yield report(f"auto on {rows:,} rows: gigabytes", gigabytes, most=2.5 if is_small else None)


if __name__ == "__main__":
    run_parts(*map(known_gaps, TASKS), pendulum, inventory, sepsis, lqr, d3rlpy, cost)
