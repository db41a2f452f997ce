"""`eval --validate`: a policy's gaps against the outcomes of held-out episodes."""

from collections.abc import Callable
from typing import Any

from action_gap.data.memory import Memory
from action_gap.data.visited import Visited
from action_gap.ensemble.checking import GapChecks, claim_of, history_warnings
from action_gap.evaluation.subject import Subject
from action_gap.inference.checks import overlap_result
from action_gap.inference.overlap import Overlap
from action_gap.options import USUAL_LEVEL
from action_gap.runs.alignment import decision_windows

_FEWEST_CLUSTERS = 5
UNCHECKED = "The gaps cannot be validated"


def validate(subject: Subject, memory: Memory, overlap_of: Callable[[Memory], Overlap]) -> dict[str, Any]:
    """The checks that can be made, with "overlap", "notes" and "warnings". `memory` is in the subject's terms."""
    if (objective := subject.objective) is None:
        return unchecked("the policy has no value for each discrete action")
    rows = decision_windows(memory, subject.irresolution, objective.gamma, subject.record.options.get("mixed", "error"))
    if rows is None:
        return unchecked(f"the logs do not hold their actions for {subject.irresolution} steps, as the policy does")
    units = "clusters" if rows.metadata.cluster else "episodes"
    if rows.cluster_count < _FEWEST_CLUSTERS:
        return unchecked(f"that needs {_FEWEST_CLUSTERS} {units}, and there are {rows.cluster_count}")
    shown, visited = overlap_of(rows), Visited.of(rows)
    logs, variety = shown.nuisances, shown.variety
    overlap, tried = variety._asdict(), {"overlap": overlap_result(variety, rows.cluster_count, USUAL_LEVEL)}
    if overlap["fixed_rule"]:
        nothing = unchecked("the logged action is all but a fixed function of the state")
        return nothing | {"overlap": overlap, "check_results": tried}
    values = subject.values(visited.states, visited.allowed)
    if values is None or not (found := GapChecks.of(rows, logs, visited, values, objective)):
        return unchecked("no row has both a value and an outcome")
    claim = claim_of(subject.policy, rows, objective)
    checks = found.reported(claim, USUAL_LEVEL, bool(objective.caveat))
    checks["check_results"] |= tried
    failures, notes = checks["validation_failures"], []
    failed = [f"Its gaps are not validated: {'; '.join(failures.values())}."] if failures else []
    if checks["validated"] is None:
        too_few = f"{rows.cluster_count:,} {units} are too few to tell. Name more with --dataset"
        notes = unchecked("they do not estimate the true ones" if objective.caveat else too_few)["notes"]
    return checks | {"overlap": overlap, "notes": notes, "warnings": failed + history_warnings(checks)}


def unchecked(reason: str) -> dict[str, Any]:
    return {"notes": [f"{UNCHECKED}: {reason}."], "warnings": []}
