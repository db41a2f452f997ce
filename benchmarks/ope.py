"""Fitted Q evaluation of 8 Pendulum policies, from poor to optimal, on one mixed dataset.

python benchmarks/ope.py [SEED]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import report
from scipy.stats import spearmanr

import action_gap
from action_gap.evaluation.ope import estimate_policy

GAMMA = 0.99
# At 600 steps the discount has fallen to 0.002, so these returns cover what the estimates do.
TRUE_EPISODES, TRUE_STEPS = 1000, 600
# The optimal policy; those that are optimal at a coarser irresolution or a shorter sight, used at every step; and
# those that are optimal under another gravity. They were chosen for their true returns alone.
PROBLEMS = {
    "optimal": {},
    "gravity 6": {"env_kwargs": {"g": 6.0}},
    "gravity 2": {"env_kwargs": {"g": 2.0}},
    "gravity 20": {"env_kwargs": {"g": 20.0}},
    "gamma 0.93": {"gamma": 0.93},
    "gamma 0.9": {"gamma": 0.9},
    "gamma 0.8": {"gamma": 0.8},
    "gamma 0.5": {"gamma": 0.5},
}


def solved(settings: dict) -> action_gap.Policy:
    with tempfile.TemporaryDirectory() as folder:
        return action_gap.oracle("pendulum", grid=128, out=Path(folder, "run"), **settings).policy()


def true_value(policy: action_gap.Policy) -> float:
    played = action_gap.generate(
        "Pendulum-v1", TRUE_EPISODES, behaviour=policy, epsilon=0.0, env_kwargs={"max_episode_steps": TRUE_STEPS}
    )
    return float(played.returns(GAMMA)[played.steps == 0].mean())


def mixed_logs(policies: list[action_gap.Policy], seed: int) -> action_gap.Memory:
    """25 episodes of each policy, which acts at random half of the time."""
    return action_gap.Memory.merge(
        [
            action_gap.generate("Pendulum-v1", 25, behaviour=policy, epsilon=0.5, seed=100 * seed + number + 1)
            for number, policy in enumerate(policies)
        ]
    )


def main(seed: int) -> bool:
    policies = {name: solved(settings) for name, settings in PROBLEMS.items()}
    logs = mixed_logs(list(policies.values()), seed)
    truths, estimates, covered = [], [], 0
    for name, policy in policies.items():
        truth, result = true_value(policy), estimate_policy(policy, logs, GAMMA, seed=seed)
        if result["fqe_value"] is None:
            print(f"{name}: true {truth:.1f}. {result['notes'][0]}", flush=True)
            continue
        low, high = result["fqe_interval"]
        print(f"{name}: true {truth:.1f}, FQE {result['fqe_value']:.1f} ({low:.1f} to {high:.1f})", flush=True)
        truths.append(truth)
        estimates.append(result["fqe_value"])
        covered += low <= truth <= high
    report("Policies with an estimate", len(estimates))
    report("Median relative error", float(np.median(np.abs(np.divide(estimates, truths) - 1))))
    report("Intervals that hold the true value", covered)
    return report("Rank correlation", spearmanr(truths, estimates).statistic, least=0.9)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 0))
