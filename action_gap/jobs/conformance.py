"""`check_learner`: what every learner must do, tried on small logs, for its author's tests."""

import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import ActionGapWarning, UsageError
from action_gap.jobs.fitting import fit
from action_gap.jobs.learning import learn
from action_gap.offline import LEARNERS
from action_gap.offline.interface import Learner
from action_gap.policy import Policy, ValuePolicy
from action_gap.runs.folder import record_of
from action_gap.spec import ContinuousActions, DiscreteActions, Feature, Spec

_EPISODES, _STEPS, _STATES = 40, 12, 5
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def check_learner(name: str, **options: Any) -> None:
    """Fit a registered learner to small logs a few times, and raise a `UsageError` that lists what it does wrong.

    It checks that the policy's actions and values have the right shapes, that a seed repeats, that the policy is
    stored without a pickle and comes back the same, and that the declared abilities have an effect. It does not
    check that the values are accurate. An exception in the learner's own code is left to show its traceback.

    Args:
        name: The learner's name.
        options: Its options, such as `steps=50` to make the check quick.
    """
    learner, problems = LEARNERS[name], []
    with warnings.catch_warnings(action="ignore", category=ActionGapWarning), tempfile.TemporaryDirectory() as folder:
        for kind in learner.actions:
            found = _problems(learner, {"algo": name, "gamma": 0.9, **options}, kind == "discrete", Path(folder, kind))
            problems += [f"With {kind} actions, {problem}." for problem in found]
    if problems:
        raise UsageError("\n".join([f"The learner {name} does not conform.", *problems]))


def _problems(learner: Learner, options: dict[str, Any], discrete: bool, out: Path) -> Iterator[str]:
    logs = _logs(discrete)
    policy = learn(logs, **options)
    if problem := _malformed_outputs(policy, logs):
        yield problem
        return
    if not _alike(policy, learn(logs, **options), logs):
        yield "the same seed gives another policy: draw random numbers from config.seed"
    run = fit(logs, out=out, **options)
    if not _alike(policy, run.policy(), logs):
        yield "the policy that is saved and loaded differs from the one that was fitted"
    for path in out.rglob("*"):
        if path.is_file() and path.read_bytes().startswith(_PICKLE_STARTS):
            yield f"{path.name} is a pickle, which can run code when it is loaded"
    held: dict[str, Any] = options | {"irresolution": 2}
    learn(logs, **held)  # which refuses a policy that does not say that it holds actions
    objective = record_of(run).objective
    if isinstance(policy, ValuePolicy) and objective is None:
        yield "the policy has values, but Fitted has no Objective that says what they estimate"
    if isinstance(policy, ValuePolicy) and objective and objective.target == "bellman":
        if learner.durations and _alike(policy, learn(_with_longer_rows(logs), **options), logs):
            yield "it declares durations=True, but its values ignore how long each row lasts"
        if learner.masks and _alike(policy, learn(_logs(discrete, masked=True), **options), logs):
            yield "it declares masks=True, but its values ignore which actions are allowed"


def _logs(discrete: bool, masked: bool = False) -> Memory:
    """A walk along a short line that pays more to the right. Each action is held for two steps."""
    rng = np.random.default_rng(0)
    right = rng.integers(2, size=(_EPISODES, _STEPS // 2)).repeat(2, axis=1)
    states = [rng.integers(_STATES, size=_EPISODES)]
    for moves in right.T:
        states.append(np.clip(states[-1] + 2 * moves - 1, 0, _STATES - 1))
    path = np.stack(states, axis=1)
    space = DiscreteActions((0, 1)) if discrete else ContinuousActions(("push",), (-1.0,), (1.0,), (1,))
    only_logged = np.eye(2, dtype=bool)[np.column_stack([right, right[:, -1]])]
    return Memory.from_arrays(
        path[:, :-1].ravel(),
        right.ravel() if discrete else right.ravel() - 0.5,
        path[:, 1:].ravel() / _STATES,
        next_observations=path[:, 1:].ravel(),
        episode=np.arange(_EPISODES).repeat(_STEPS),
        allowed=only_logged[:, :-1].reshape(-1, 2) if masked else None,
        next_allowed=only_logged[:, 1:].reshape(-1, 2) if masked else None,
        spec=Spec((Feature("position"),), space),
    )


def _with_longer_rows(logs: Memory) -> Memory:
    return Memory(replace(logs._columns, duration=logs.durations * (1 + 2 * logs.actions)), logs.spec, logs.metadata)


def _malformed_outputs(policy: Policy, logs: Memory) -> str | None:
    actions = np.asarray(policy.decide(logs.observations))
    if actions.shape != logs.actions.shape:
        return f"decide gives the shape {actions.shape} for {len(logs)} rows, not {logs.actions.shape}"
    if not logs.spec.discrete:
        return None if (np.abs(actions) <= 1).all() else "decide gives actions outside the bounds of the spec"
    if actions.dtype.kind not in "iu" or not np.isin(actions, (0, 1)).all():
        return "decide must give the indices of actions"
    if isinstance(policy, ValuePolicy):
        values = policy.q_values(logs.observations)
        if values.shape != (len(logs), 2) or not (values < np.inf).all():
            return f"the values must have the shape {(len(logs), 2)}, and each must be finite or -inf"
    return None


def _alike(one: Policy, other: Policy, logs: Memory) -> bool:
    first, second = (
        (policy.q_values if isinstance(policy, ValuePolicy) else policy.decide)(logs.observations)
        for policy in (one, other)
    )
    return bool(np.allclose(first, second, rtol=1e-6, atol=1e-9))
