"""Users' functions that are shown a job as it goes, and may stop it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from action_gap.errors import UsageError


@dataclass(frozen=True)
class Snapshot:
    """What a callback is given. A callback that returns True stops the job, which then ends with this policy.

    Attributes:
        step: The updates so far in this phase of a fit, or an agent's environment steps.
        last_step: The step at which the phase ends, unless it is stopped.
        phase: What is being fitted, such as "values", or "training" for an agent. A fit that is redone begins another.
        metrics: The latest figures, under the names that `Run.metrics` gives them, such as "eval_return".
        policy: The `Policy` as it would be stored now. It shares the job's weights, so it changes as the job goes on.
    """

    step: int
    last_step: int
    phase: str
    metrics: dict[str, Any]
    policy: Any


Callback = Callable[[Snapshot], object]
Callbacks = Callback | Iterable[Callback] | None


def listed(callbacks: Callbacks) -> list[Callback]:
    found: list[Any] = list(callbacks) if isinstance(callbacks, Iterable) else [] if callbacks is None else [callbacks]
    if not all(map(callable, found)):
        raise UsageError(f"callbacks must be a list of functions that each take a Snapshot, not {callbacks!r:.80}.")
    return found


def latest_metrics(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Each figure's last known value in rows of metrics.csv. It is None if it has had none."""
    latest: dict[str, Any] = {}
    for row in rows:
        latest |= {name: value for name, value in row.items() if value is not None or name not in latest}
    return latest


def asks_to_stop(callbacks: Iterable[Callback], snapshot: Snapshot) -> bool:
    """Only True stops a job, so that a lambda which happens to return a count or a figure does not."""
    try:
        answers = [callback(snapshot) for callback in callbacks]
    except Exception as error:
        with suppress(AttributeError):  # its class may be frozen
            error.snapshot = snapshot  # type: ignore[attr-defined]
            error.add_note(f"A callback raised this at step {snapshot.step:,}. Its `snapshot` has that step's policy.")
        raise
    return any(answer is True or answer is np.True_ for answer in answers)
