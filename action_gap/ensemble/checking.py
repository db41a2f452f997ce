"""The checks of a policy's gaps on a `Memory`: their figures and results as they are reported, and what they mean."""

from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.inference.checks import FAILED, INCONCLUSIVE, PASSED, Advantages, Calibration, all_passed
from action_gap.inference.history import History
from action_gap.inference.nuisances import Nuisances
from action_gap.metrics.gaps import action_gaps, unwidened
from action_gap.offline.earnings import Claim, Earnings
from action_gap.offline.objective import Objective
from action_gap.policy import Policy

KEYS = (
    *("validated", "validation_failures", "check_results", "high_value", "most_earned", "validation_rows"),
    *("calibration_slope", "calibration_interval", "calibration_fifths", "gap_score", "gap_score_interval"),
    *("placebo_slope", "placebo_interval", "history_share", "history_matters"),
)
_FAILURES = {
    "calibration": "realised gaps are {slope:.2g} times as large as predicted ones",
    "score": 'the gaps explain outcomes no better than "no action matters" does',
    "placebo": "actions from other episodes seem to matter too, so states are being mistaken for actions",
}


class GapChecks(NamedTuple):
    calibration: Calibration
    history: History

    @classmethod
    def of(
        cls,
        rows: Memory,
        logs: Nuisances,
        visited: Visited,
        values: np.ndarray,
        objective: Objective,
        inflation: float = 1.0,
    ) -> Self | None:
        """From `values` [S, A] at the `visited` states. None if no row has both a value and an outcome."""
        values = unwidened(np.asarray(values, np.float64), objective.alpha, objective.clip)
        outcomes, values = visited.outcomes(rows, values, objective.gamma, objective.horizon), values[: len(rows)]
        found = Advantages.of(logs, values, outcomes, action_gaps(values))
        return found and cls(Calibration.of(found, inflation), History.of(found))

    def reported(self, claim: Claim | None, level: float, is_distorted: bool) -> dict[str, Any]:
        """`KEYS`. Gaps that their learner `is_distorted` on purpose can fail, but are never validated as true."""
        found, share = self.calibration, self.history.share and self.history.share.known
        results = found.results(level)
        failures = {
            name: _FAILURES[name].format(slope=found.slope.value) for name in results if results[name] == FAILED
        }
        if claim:
            beyond = FAILED if claim.has_run_away else INCONCLUSIVE
            results["values"] = PASSED if claim.is_borne_out else beyond
            failures |= {"values": claim.in_words()} if results["values"] == FAILED else {}
        return {
            "validated": all_passed([*results.values(), INCONCLUSIVE if is_distorted else PASSED]),
            "validation_failures": failures,
            "check_results": results | self.history.results(level),
            "high_value": claim and claim.value,
            "most_earned": claim and claim.most,
            "validation_rows": found.rows,
            "calibration_slope": found.slope.known,
            "calibration_interval": found.slope.interval(level),
            "calibration_fifths": fifths_of(found, level),
            "gap_score": found.score.known,
            "gap_score_interval": found.score.interval(level),
            "placebo_slope": found.placebo.known,
            "placebo_interval": found.placebo.interval(level),
            "history_share": None if share is None else max(share, 0.0),
            "history_matters": None if share is None else self.history.matters,
        }


def fifths_of(found: Calibration, level: float) -> list[dict[str, Any]]:
    return [{"predicted": gap, "realised": part.known, "interval": part.interval(level)} for gap, part in found.fifths]


def claim_of(policy: Policy, rows: Memory, objective: Objective) -> Claim | None:
    """Its values beside what the rows earned. Sums of a few logged rewards cannot run away, and make no claim."""
    return Earnings(rows, objective.gamma, objective.slack).claim(policy) if objective.horizon is None else None


def history_warnings(checks: dict[str, Any]) -> list[str]:
    if not checks.get("history_matters"):
        return []
    return [
        f"The previous step explains {min(checks['history_share'], 1):.0%} of the variation in outcomes beyond the "
        "current one. So the features may not be the whole state, or the learner misses much of what they say. Either "
        "can bias the gaps. Add what is missing, such as earlier readings."
    ]
