"""Setting a policy beside a reference: at the same rows, over the same actions, with the same gamma."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.evaluation.near_best import best_actions
from action_gap.evaluation.references.interface import NoTruth, Reference, answer_of
from action_gap.evaluation.references.policies import refuse_differences
from action_gap.evaluation.subject import Subject
from action_gap.metrics import compare_gaps, paired_gaps
from action_gap.metrics.shortfalls import compare_shortfalls
from action_gap.policy import ContinuousValuePolicy
from action_gap.spec import ContinuousActions, DiscreteActions, listing

_RANDOM_STREAM = 103


@dataclass
class Comparison:
    """`figures` are JSON keys. `values` holds the learned and true values [B, A], if their gaps are of one kind."""

    states: int = 0
    figures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    values: tuple[np.ndarray, np.ndarray] | None = None


def refuse_mismatch(reference: Reference, subject: Subject) -> None:
    pairs = {
        "gamma": (reference.gamma, subject.record.gamma),
        "irresolution": (reference.irresolution, subject.irresolution),
    }
    refuse_differences(reference, subject, pairs)


def compare(subject: Subject, reference: Reference, rows: Memory) -> Comparison:
    """`rows` are those at which the subject would decide, with the dataset's own features and actions."""
    rows = reference._rows(rows)
    found = (_discrete if subject.spec.discrete else _continuous)(subject, reference, rows)
    if found.states < len(rows):
        found.notes.append(f"The reference {reference} has values at only {found.states:,} of {len(rows):,} states.")
    assumed = {"gamma": subject.record.gamma, "irresolution": subject.irresolution}
    if unstated := [f"{name} {value:g}" for name, value in assumed.items() if getattr(reference, name) is None]:
        found.notes.append(f"The reference {reference} is taken to hold for the policy's {' and '.join(unstated)}.")
    accuracy = reference._accuracy(rows)
    found.notes += accuracy.pop("notes", [])
    found.figures |= accuracy
    return found


def action_columns(subject: Subject, offered: tuple[Any, ...], reference: Reference) -> np.ndarray:
    """The column [A] that each of the subject's actions has among those that a reference values."""
    own, columns = subject.spec.discrete_actions("A comparison of gaps"), _meanings(offered)
    if lacking := [value for value in _meanings(own.values) if value not in columns]:
        raise NoTruth(f"The reference {reference} has no values for these actions of {subject}: {listing(lacking)}.")
    return np.array([columns.index(value) for value in _meanings(own.values)])


def in_columns(values: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """The subject's values [B, A] under a reference's `width` actions: -inf for those that the subject lacks."""
    wide = np.full((len(values), width), -np.inf)
    wide[:, columns] = values
    return wide


def _shown(reference: Reference, rows: Memory) -> Memory:
    return rows if reference._reads else rows.conform(rows.spec.unstacked())


def _discrete(subject: Subject, reference: Reference, rows: Memory) -> Comparison:
    true = answer_of(reference, reference.values, _shown(reference, rows))
    columns = action_columns(subject, _actions_valued(subject, reference, rows, true.shape), reference)
    if np.isposinf(true).any():
        raise DataError(f"The reference {reference} holds +inf. A forbidden action is null or -inf.")
    true, seen = np.where(np.isnan(true), -np.inf, true), subject.reads(rows)
    if seen.allowed is not None:
        true[:, columns] = np.where(seen.allowed, true[:, columns], -np.inf)
    known = np.isfinite(true[:, columns]).any(axis=1)
    if not known.any():
        raise NoTruth(f"The reference {reference} has no value at any row of the dataset.")
    true, features = true[known], seen.observations[known]
    allowed = None if seen.allowed is None else seen.allowed[known]

    found, offered = Comparison(len(true)), np.isfinite(true[:, columns])
    choices = np.array(subject.policy.choose(features, allowed))
    if (strays := ~offered[np.arange(len(true)), choices]).any():
        choices[strays] = subject.policy.choose(features[strays], offered[strays])
        found.notes.append(
            f"At {strays.sum():,} states the policy prefers an action that {reference} forbids, and is judged by its "
            "choice among the rest. Import the logs with --allowed, so that it learns which those are."
        )
    if forced := int((np.isfinite(true).sum(axis=1) == 1).sum()):
        found.notes.append(
            f"Only one action is allowed at {forced:,} of {len(true):,} states, which count as agreeing."
        )

    values, objective = subject.plain_values(features, allowed), subject.objective
    learned = in_columns(np.zeros(offered.shape) if values is None else values, columns, true.shape[1])
    found.figures = compare_gaps(learned, true, columns[choices])
    if values is not None and objective and not objective.caveat and objective.horizon == reference._horizon:
        found.values = np.where(np.isfinite(true), learned, -np.inf), true
        learned_gaps, true_gaps = paired_gaps(*found.values)
        if unstated := int((np.isnan(learned_gaps) & ~np.isnan(true_gaps)).sum()):
            found.notes.append(
                f"At {unstated:,} of {len(true):,} states the policy has no value for one of the truly best two "
                "actions, which its logs almost never took there. Each counts as the worst gap error."
            )
        return found
    found.figures |= {"gap_error": None, "gap_absolute_error": None}
    if objective and objective.horizon != reference._horizon:
        found.notes.append(
            f"Regression learns the behaviour's gaps over its horizon, so there is no gap error against {reference}."
        )
    return found


def _actions_valued(subject: Subject, reference: Reference, rows: Memory, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """What each column means. A small dataset may lack an action, or have continuous ones that the policy binned."""
    choices = [spec.actions.values for spec in (rows.spec, subject.spec) if isinstance(spec.actions, DiscreteActions)]
    for actions in [reference._actions] if reference._actions else choices:
        if shape == (len(rows), len(actions)):
            return actions
    raise DataError(
        f"The reference {reference} must give a value for each of {len(choices[0])} actions at each of {len(rows):,} "
        f"rows, and its shape is {shape}."
    )


def _meanings(actions: tuple[Any, ...]) -> list[Any]:
    """Comparable labels: a level is the same action whether it was stored alone or in a list, in 32 bits or 64."""
    labels = [np.ravel(value) for value in actions]
    labels = [label.astype(np.float32) if label.dtype.kind == "f" else label for label in labels]
    return [label.item() if label.size == 1 else tuple(label.tolist()) for label in labels]


def _continuous(subject: Subject, reference: Reference, rows: Memory) -> Comparison:
    def true_shortfalls(actions: np.ndarray) -> np.ndarray:
        shortfalls = answer_of(reference, reference.shortfalls, _shown(reference, rows), actions)
        if shortfalls.shape != (len(rows),):
            raise DataError(f"The reference {reference} must give a shortfall for each row, not {shortfalls.shape}.")
        return shortfalls

    policy, features, true = subject.policy, subject.reads(rows).observations, true_shortfalls(rows.actions)
    if not (known := np.isfinite(true)).any():
        raise NoTruth(f"The reference {reference} has no value at any row of the dataset.")
    if np.median(true[known]) < 0 and not reference._follows_policy:
        raise DataError(f"The shortfalls of {reference} are negative. Each is the best value less the action's.")
    found = Comparison(int(known.sum()), {"true_shortfall_median": float(np.median(true[known]))})
    chosen = policy.decide(features)
    if isinstance(policy, ContinuousValuePolicy):
        if reference._follows_policy:
            learned = policy.action_values(features, chosen) - policy.action_values(features, rows.actions)
        else:
            learned = best_actions(policy, features, rows.actions)[1] - policy.action_values(features, rows.actions)
            learned = np.maximum(learned, 0.0)
        found.figures |= compare_shortfalls(learned[known], true[known])
    if not reference._logged_only:
        regret, by_chance = (float(true_shortfalls(actions)[known].mean()) for actions in (chosen, _random(rows)))
        found.figures |= {"regret": regret, "relative_regret": regret / by_chance if by_chance > 0 else None}
    return found


def _random(rows: Memory) -> np.ndarray:
    """Uniformly random actions [B, A] within their bounds. The logged extremes stand in for a bound that is absent."""
    space = rows.spec.actions
    assert isinstance(space, ContinuousActions)
    logged = rows.actions.min(axis=0), rows.actions.max(axis=0)
    low, high = np.where(np.isfinite(space.bounds), space.bounds, logged)
    # Not a plain seed, which may also have drawn the states.
    random = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(_RANDOM_STREAM,)))
    return random.uniform(low, high, rows.actions.shape).astype(np.float32)
