"""A policy's improvement on logs that it was not fitted to: if it is always followed, and only where it is sure."""

from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.ensemble.policy import MembersPolicy, NoMembersPolicy
from action_gap.evaluation.horizon import Horizon
from action_gap.evaluation.improvement import KEYS, Baseline, Improvement
from action_gap.inference.overlap import Overlap
from action_gap.inference.worth import Advice
from action_gap.options import USUAL_LEVEL
from action_gap.policy import ContinuousValuePolicy, Policy, ValuePolicy


def estimate_improvement(
    policy: Policy, rows: Memory, gamma: float, overlap: Overlap | None, seed: int = 0, level: float = USUAL_LEVEL
) -> dict[str, Any]:
    """`improvement.KEYS`. The `rows` and their `overlap` are as `Baseline` takes them."""
    names = ["improvement", "cautious_improvement"][: 1 + isinstance(policy, MembersPolicy)]
    if reason := _unsuited(policy, rows):
        found = [Improvement(withheld=reason)] * len(names)
    else:
        values, advised = _advised(policy, rows, level)
        baseline = Baseline(rows, gamma, overlap, values=values, seed=seed)
        found = [baseline.improvement(Advice.of(actions), level) for actions in advised]
    result = dict.fromkeys(KEYS) | Horizon.of(rows, gamma).described()
    for name, each in zip(names, found, strict=True):
        result |= each.named(name)
    return result


def _unsuited(policy: Policy, rows: Memory) -> str | None:
    if policy.irresolution != rows.irresolution:
        return f"the policy holds each action for {policy.irresolution} steps, and the logs do not"
    return "the policy has no values, and only repeats the logs" if isinstance(policy, NoMembersPolicy) else None


def _advised(policy: Policy, rows: Memory, level: float) -> tuple[np.ndarray | None, list[np.ndarray]]:
    """Any values [S, A] at the visited states, and its actions [N], and then any that it is sure of."""
    states, allowed, _ = Visited.of(rows)
    states = states[:, : len(policy.spec.features)]  # it may know nothing of the stage
    chosen = [policy.choose(states[: len(rows)], rows.allowed)]
    if isinstance(policy, MembersPolicy):
        chosen.append(policy._advice(states[: len(rows)], rows.allowed, level).action)
    if isinstance(policy, ValuePolicy):
        return np.asarray(policy.q_values(states, allowed), np.float64), chosen
    if isinstance(policy, ContinuousValuePolicy):
        return policy.action_values(states, policy.decide(states))[:, None], chosen
    return None, chosen
