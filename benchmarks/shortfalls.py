"""Shortfalls of continuous actions on the linear-quadratic regulator, against its closed form."""

from collections.abc import Iterator

import numpy as np
from common import report, run_parts

import action_gap


def measure(algo: str) -> Iterator[bool]:
    """50,000 rows to learn from and 5,000 fresh ones to judge at, with default options. The median of 3 seeds."""
    errors = []
    for seed in range(3):
        policy = action_gap.learn(action_gap.generate("lqr", 1000, seed=seed), algo=algo, seed=seed)
        (result,) = action_gap.evaluate(policy, dataset=action_gap.generate("lqr", 100, seed=100 + seed), episodes=1)
        errors.append(result["shortfall_error"])
        report(f"{algo}, seed {seed}", errors[-1])
    yield report(f"{algo}: shortfall error", float(np.median(errors)), most=0.15)


def model() -> Iterator[bool]:
    return measure("model")


def td3bc() -> Iterator[bool]:
    return measure("td3bc")


def iql() -> Iterator[bool]:
    return measure("iql")


if __name__ == "__main__":
    run_parts(model, td3bc, iql)
