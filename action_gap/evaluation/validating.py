"""`eval --validate`: a policy's gaps against the outcomes of held-out episodes."""

from typing import Any

from action_gap.data.memory import Memory
from action_gap.data.overlap import EstimatedBehaviour
from action_gap.data.support import default_least_chance
from action_gap.evaluation.subject import Subject
from action_gap.runs.alignment import decision_windows
from action_gap.validation import calibration, history
from action_gap.validation.outcomes import Advantages, Visited

KEYS = (*calibration.KEYS, *history.KEYS)


def validate(subject: Subject, memory: Memory) -> dict[str, Any]:
    """Those of `KEYS` that can be found, with "overlap", "notes" and "warnings". `memory` is in the subject's terms."""
    if (objective := subject.objective) is None:
        return _unchecked("the policy has no value for each discrete action")
    rows = decision_windows(memory, subject.irresolution, objective.gamma, subject.record.options.get("mixed", "error"))
    if rows is None:
        return _unchecked(f"the logs do not hold their actions for {subject.irresolution} steps, as the policy does")
    if rows.episode_count < calibration.FEWEST_EPISODES:
        return _unchecked(f"that needs {calibration.FEWEST_EPISODES} episodes, and there are {rows.episode_count}")
    behaviour, visited = EstimatedBehaviour.of(rows), Visited.of(rows)
    overlap = behaviour.overlap(rows, default_least_chance(behaviour.chances.shape[1]))
    if overlap["fixed_rule"]:
        return _unchecked("the logged action is all but a fixed function of the state") | {"overlap": overlap}
    values = subject.values(visited.states, visited.allowed)
    if values is None or not (found := Advantages.of(rows, visited, values, behaviour.chances, objective)):
        return _unchecked("no row has both a value and an outcome")
    checks = calibration.check_calibration(found, 0.95) | history.check_history(found)
    failures = checks["validation_failures"]
    failed = [] if checks["validated"] else [f"Its gaps are not validated: {'; '.join(failures.values())}."]
    return checks | {"overlap": overlap, "notes": [], "warnings": failed + history.history_warnings(checks)}


def _unchecked(reason: str) -> dict[str, Any]:
    return {"notes": [f"The gaps cannot be validated: {reason}."], "warnings": []}
