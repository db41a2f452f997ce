"""Whether a streamed fit depends on the order of its file. It needs 5 GB of memory. Name parts to run only those."""

import functools
from unittest.mock import patch

import numpy as np
from common import report, run_parts
from scipy import stats

import action_gap
from action_gap import Memory
from action_gap.data import dataset, parquet

RANDOM_EPISODES, EXPERT_EPISODES, LENGTH = 49_000, 3_200, 200
SEEDS = range(20)


def streamed_fits(logs_in_order, is_last, **options):
    """A run for each seed, with the episodes sorted so that those of `is_last` end the file, and shuffled."""
    runs = {"sorted": [], "shuffled": []}
    for seed in SEEDS:
        shuffled = np.random.default_rng(seed).permutation(len(is_last))
        by_behaviour = shuffled[np.argsort(is_last[shuffled], kind="stable")]
        for order, episodes in (("sorted", by_behaviour), ("shuffled", shuffled)):
            logs_in_order(episodes).save("logs.parquet", force=True)
            runs[order].append(action_gap.fit("logs.parquet", seed=seed, **options))
            assert runs[order][-1].summary["streamed"]
    return runs


def medians(what, runs, measure):
    """Print each seed's measure, and give the medians for the sorted and the shuffled file."""
    found = {order: [measure(run) for run in seeds] for order, seeds in runs.items()}
    for order, values in found.items():
        print(f"{what}, {order}: median {np.median(values):.4g} of {', '.join(f'{value:.4g}' for value in values)}")
        print(f"  mean {np.mean(values):.4g}, with a standard error of {stats.sem(values):.2g}")
    return [np.median(values) for values in found.values()]


def pendulum_logs(expert, random_episodes, expert_episodes, seed):
    plain = {"hold": 1, "balance": False, "counterfactual": (), "seed": seed}
    random = action_gap.generate("pendulum", random_episodes, behaviour="uniform", **plain)
    skilled = action_gap.generate("pendulum", expert_episodes, behaviour=expert, epsilon=0.2, **plain)
    return Memory.merge([random, skilled])


def reordered(memory, episodes):
    order = (episodes[:, None] * LENGTH + np.arange(LENGTH)).ravel()
    rows = [column[order] for column in (memory.observations, memory.actions, memory.rewards)]
    ends = {"next_observations": memory.next_observations[order], "truncated": memory.truncated}
    return Memory.from_arrays(*rows, **ends, spec=memory.spec, metadata=memory.metadata)


def agreement():
    """Default fits to 10 million rows of Pendulum. A random policy made most of them, and an expert the last 6%."""
    oracle = action_gap.oracle("pendulum").policy()
    logs = pendulum_logs(oracle, RANDOM_EPISODES, EXPERT_EPISODES, seed=0)
    runs = streamed_fits(functools.partial(reordered, logs), np.arange(logs.episode_count) >= RANDOM_EPISODES)
    fresh = pendulum_logs(oracle, 100, 100, seed=1).observations
    best, is_expert = oracle.choose(fresh), np.arange(len(fresh)) >= 100 * LENGTH

    def weighted(weights):
        return lambda run: np.average(run.policy().choose(fresh) == best, weights=weights)

    as_logged = np.where(is_expert, EXPERT_EPISODES, RANDOM_EPISODES)
    for states, weights in (("states like the logged ones", as_logged), ("the expert's states", is_expert)):
        found = medians(f"Agreement at {states}", runs, weighted(weights))
        yield report("  Difference", abs(found[0] - found[1]), most=0.02)
    rate, _ = medians("Updates a second", runs, lambda run: run.summary["steps_per_second"])
    small = pendulum_logs(oracle, 470, 30, seed=0)
    in_memory = np.median([action_gap.fit(small, seed=seed).summary["steps_per_second"] for seed in SEEDS[:3]])
    yield report(f"  Share of {in_memory:,.0f} in memory", rate / in_memory, least=0.7)


def value():
    """2 million decisions in like states, of which the last 5% earn 1 more. Parts and updates are cut to an eighth."""
    rng, is_last = np.random.default_rng(0), np.arange(2_000_000) >= 1_900_000
    states, actions = rng.normal(size=(len(is_last), 2)), rng.integers(2, size=len(is_last))
    rewards = is_last + rng.normal(0, 0.1, len(is_last))

    def in_order(rows):
        return Memory.from_arrays(states[rows], actions[rows], rewards[rows], terminated=np.ones(len(rows), bool))

    def error(run):
        return abs(run.policy().q_values(states[:10_000]).mean() - rewards.mean())

    with (
        patch.object(dataset, "PART_CELLS", dataset.PART_CELLS // 8),
        patch.object(parquet, "ROW_GROUP", parquet.ROW_GROUP // 8),
    ):
        runs = streamed_fits(in_order, is_last, algo="regression", steps=1000, min_support=0, max_memory=0.25)
    found = medians(f"Error in a value of {rewards.mean():.3f}", runs, error)
    yield report("  Difference", abs(found[0] - found[1]), most=0.002)


if __name__ == "__main__":
    run_parts(agreement, value)
