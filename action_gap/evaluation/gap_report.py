"""How wide a policy's gaps are and, where the truth is known, how right."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.ensemble.policy import FindingsPolicy
from action_gap.errors import with_flags
from action_gap.evaluation.comparison import compare
from action_gap.evaluation.near_best import near_best
from action_gap.evaluation.references.columns import CounterfactualReference
from action_gap.evaluation.references.interface import NoTruth, Reference
from action_gap.evaluation.references.oracles import Oracle
from action_gap.evaluation.subject import Subject
from action_gap.inference.folds import some_rows
from action_gap.metrics import gap_statistics
from action_gap.metrics.gaps import QUANTILES
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import ContinuousActions

# Each continuous state costs a search of some hundred passes through the policy.
_MOST_CONTINUOUS_STATES = 5_000


@dataclass
class GapReport:
    """`figures` are JSON keys. For plots, `compared` holds the learned values [B, A] and those of the `truth`."""

    figures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    values: np.ndarray | None = None
    compared: tuple[np.ndarray, np.ndarray] | None = None
    truth: str = ""


def gap_report(
    subject: Subject, rows: Memory, reference: Reference | None, is_required: bool, tolerance: float | None
) -> GapReport:
    """A `reference` that turns out not to apply is an error if it `is_required`, and otherwise a note."""
    if not subject.spec.discrete and len(rows) > _MOST_CONTINUOUS_STATES:
        rows = rows.select(some_rows(len(rows), _MOST_CONTINUOUS_STATES, seed=0))
    report, seen, objective = GapReport({"gap_states": len(rows)}), subject.reads(rows), subject.objective
    report.values = subject.values(seen.observations, seen.allowed)
    report.notes += [subject.caveat] if subject.caveat else []
    if objective and report.values is not None:
        report.figures |= gap_statistics(report.values)
        if objective.horizon is not None and not isinstance(subject.policy, FindingsPolicy):
            _add_counterfactuals(report, subject, rows)
    elif isinstance(subject.policy, ContinuousValuePolicy):
        report.figures |= _shortfall_statistics(subject.policy, seen, tolerance)
    if reference:
        try:
            found = compare(subject, reference, rows)
        except NoTruth as reason:
            if is_required:
                raise
            report.notes.append(with_flags(reason))
        else:
            report.figures |= {"truth": str(reference), "truth_states": found.states, **found.figures}
            report.notes += found.notes
            if found.values:
                report.compared, report.truth = found.values, "oracle" if isinstance(reference, Oracle) else "reference"
    return report


def _add_counterfactuals(report: GapReport, subject: Subject, rows: Memory) -> None:
    try:
        reference = CounterfactualReference(rows, subject.objective, subject.irresolution)
        found = compare(subject, reference, rows)
    except NoTruth as reason:
        report.notes.append(with_flags(reason))
        return
    report.compared, report.truth = found.values, str(reference)
    report.figures["counterfactual"] = {"states": found.states, **found.figures}


def _shortfall_statistics(policy: ContinuousValuePolicy, rows: Memory, tolerance: float | None) -> dict[str, Any]:
    found, space = near_best(policy, rows.observations, rows.actions, tolerance), rows.spec.actions
    assert isinstance(space, ContinuousActions)
    return {
        "shortfall_median": float(np.median(found.shortfalls)),
        "shortfall_quantiles": {str(level): float(np.quantile(found.shortfalls, level)) for level in QUANTILES},
        "tolerance": found.tolerance,
        "near_best_share": float(np.mean(found.shortfalls <= found.tolerance)),
        "near_best_width": dict(zip(space.names, np.median(found.high - found.low, axis=0).tolist(), strict=True)),
    }
