"""The true value of what `trees` and `tabular` learn from the logs of inventory and ICU-Sepsis, over three seeds."""

from collections.abc import Iterator

import numpy as np
from common import report, run_parts

import action_gap
from action_gap.envs.exact_values import exact_value

LEARNERS = ("trees", "tabular")
SEEDS = range(3)


def inventory() -> Iterator[bool]:
    logged, best = exact_value(None, "inventory"), exact_value(action_gap.oracle("inventory").policy(), "inventory")
    logs = [action_gap.generate("inventory", 500, seed=seed) for seed in SEEDS]
    for algo in LEARNERS:
        values = [exact_value(action_gap.learn(logs[seed], algo=algo, seed=seed), "inventory") for seed in SEEDS]
        shares = (np.array(values) - logged) / (best - logged)
        what = f"inventory, {algo}, share of the way from {logged:.1f} to {best:.1f}, median of {shares.round(3)}"
        yield report(what, np.median(shares), least=0.85 if algo == "trees" else None)


def sepsis() -> Iterator[bool]:
    masked = [action_gap.generate("icu-sepsis", 10_000, seed=seed) for seed in SEEDS]
    for kind, logs in (("with masks", masked), ("without masks", list(map(_without_masks, masked)))):
        for algo in LEARNERS:
            policies = [action_gap.learn(logs[seed], algo=algo, seed=seed) for seed in SEEDS]
            survival = np.array([exact_value(policy, "icu-sepsis") for policy in policies])
            values = np.ma.masked_invalid([policy.q_values(np.arange(716)) for policy in policies])
            what = f"ICU-Sepsis {kind}, {algo}"
            yield report(f"{what}, survival, median of {survival.round(3)}", np.median(survival), least=0.78)
            yield report(f"{what}, values outside [0, 1]", ((values < 0) | (values > 1)).sum(), most=0)


def _without_masks(memory: action_gap.Memory) -> action_gap.Memory:
    return action_gap.Memory.from_arrays(
        memory.observations,
        memory.actions,
        memory.rewards,
        next_observations=memory.next_observations,
        terminated=memory.terminated,
        episode=memory.episode_ids,
        spec=memory.spec,
        metadata=memory.metadata,
    )


if __name__ == "__main__":
    run_parts(inventory, sepsis)
