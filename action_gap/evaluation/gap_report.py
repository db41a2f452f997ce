"""How wide a run's gaps are and, where the truth is known, how right."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.evaluation.truth import NoTruth, Oracle, counterfactual_values
from action_gap.metrics import compare_gaps, gap_statistics, unwidened
from action_gap.offline.objective import Objective
from action_gap.policy import Policy, ValuePolicy
from action_gap.tabular.oracles import grid_error


@dataclass
class GapReport:
    """`figures` are JSON keys. `compared` holds the learned and true values [B, A] behind them, for plots."""

    figures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    values: np.ndarray | None = None
    compared: tuple[np.ndarray, np.ndarray] | None = None
    truth: str = "oracle"


def gap_report(
    policy: Policy, objective: Objective | None, states: np.ndarray, memory: Memory | None, oracle: Oracle | None
) -> GapReport:
    report = GapReport({"gap_states": len(states)})
    if objective and isinstance(policy, ValuePolicy):
        report.values = policy.q_values(states)
        report.figures |= gap_statistics(report.values)
        report.notes += [objective.caveat] if objective.caveat else []
        if objective.horizon is not None and memory:
            _against_counterfactuals(report, policy, objective, memory)
    if oracle:
        try:
            _against_oracle(report, policy, objective, states, oracle)
        except NoTruth as reason:
            report.notes.append(str(reason))
    return report


def estimates_optimal_gaps(objective: Objective | None) -> bool:
    """Whether dividing out the operator's known widening leaves an estimate of the optimal gap."""
    return objective is not None and objective.horizon is None and not objective.caveat


def comparable_values(policy: Policy, objective: Objective | None, states: np.ndarray, oracle: Oracle) -> np.ndarray:
    """Values to set against the oracle's. A policy that has none gets 1 for its choice and 0 for the rest."""
    if objective and isinstance(policy, ValuePolicy):
        values = unwidened(policy.q_values(states), objective.alpha, objective.clip)
    else:
        values = np.arange(len(oracle.action_columns)) == policy.decide(states)[:, None]
    return oracle.in_own_columns(values)


def _against_oracle(
    report: GapReport, policy: Policy, objective: Objective | None, states: np.ndarray, oracle: Oracle
) -> None:
    compared = comparable_values(policy, objective, states, oracle), oracle.true_values(states)
    report.figures |= compare_gaps(*compared)
    report.figures["oracle_error"] = grid_error(oracle.policy, oracle.features(states))
    if objective and estimates_optimal_gaps(objective):
        report.compared = compared
        return
    report.figures |= {"gap_error": None, "gap_absolute_error": None}
    if objective and objective.horizon is not None:
        report.notes.append("Regression learns the behaviour's gaps, so it has no gap error against the oracle.")


def _against_counterfactuals(report: GapReport, policy: ValuePolicy, objective: Objective, memory: Memory) -> None:
    try:
        states, true_values = counterfactual_values(memory, objective, policy.irresolution)
    except NoTruth as reason:
        report.notes.append(str(reason))
        return
    report.compared, report.truth = (policy.q_values(states), true_values), "counterfactual"
    report.figures["counterfactual"] = {"states": len(states), **compare_gaps(*report.compared)}
