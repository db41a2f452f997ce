"""Every check of a policy's gaps, each with its result."""

from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.offline.earnings import Claim, Earnings
from action_gap.offline.objective import Objective
from action_gap.policy import Policy
from action_gap.validation import calibration, history
from action_gap.validation.calibration import Calibration
from action_gap.validation.history import History
from action_gap.validation.results import FAILED, INCONCLUSIVE, PASSED, all_passed, judged

KEYS = (
    "validated",
    "validation_failures",
    "check_results",
    "high_value",
    "most_earned",
    *calibration.KEYS,
    *history.KEYS,
)
# The least share of logged states in which every action must have had a real chance.
LEAST_OVERLAP = 0.8


def claim_of(policy: Policy, rows: Memory, objective: Objective) -> Claim | None:
    """Its values beside what the rows earned. Sums of a few logged rewards cannot run away, and make no claim."""
    return Earnings(rows, objective.gamma, objective.slack).claim(policy) if objective.horizon is None else None


def check_gaps(
    found: Calibration, past: History, claim: Claim | None, level: float, is_distorted: bool
) -> dict[str, Any]:
    """`KEYS`. Gaps that their learner `is_distorted` on purpose can fail, but are never validated as the true ones."""
    results = found.results(level)
    failures = {name: found.failure(name) for name, result in results.items() if result == FAILED}
    if claim:
        beyond = FAILED if claim.has_run_away else INCONCLUSIVE
        results["values"] = PASSED if claim.value <= claim.most else beyond
        failures |= {"values": claim.in_words()} if results["values"] == FAILED else {}
    return {
        "validated": all_passed([*results.values(), INCONCLUSIVE if is_distorted else PASSED]),
        "validation_failures": failures,
        "check_results": results | past.results(level),
        "high_value": claim and claim.value,
        "most_earned": claim and claim.most,
        **found.figures(level),
        **past.figures(),
    }


def check_overlap(overlap: dict[str, Any], episodes: int, level: float) -> dict[str, str]:
    """Its result, by Clopper and Pearson's interval. Only whole episodes count as independent."""
    from scipy.special import betaincinv

    tried, tail = overlap["every_action"] * episodes, (1 - level) / 2
    low, high = betaincinv(tried, episodes - tried + 1, tail), betaincinv(tried + 1, episodes - tried, 1 - tail)
    interval = np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)
    return {"overlap": FAILED if overlap["fixed_rule"] else judged(interval, LEAST_OVERLAP, 1.0)}
