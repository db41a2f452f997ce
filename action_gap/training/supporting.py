"""Keeping every discrete learner to the actions that the logs support, in its rows and in its policy."""

from dataclasses import replace
from functools import partial

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.memory import Memory
from action_gap.inference.decisions import distinct_rows
from action_gap.inference.folds import some_rows
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap, Support
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.spec import DiscreteActions
from action_gap.training.preparation import Prepared

_MEASURED_ROWS = 10_000
# Past this share of states with one action left, the policy mostly repeats the behaviour.
_MOSTLY_FORCED = 0.5


def overlap_of(rows: Memory, config: FitConfig) -> Overlap:
    """This is where a fit's behaviour is estimated."""
    return Overlap(Nuisances.of(decisions_of(rows, config.gamma), config.seed), config.min_support)


def nuisances_at(logs: Nuisances, rows: Memory) -> Nuisances | None:
    """At those rows, if they are all among the rows of `logs`, and unchanged."""
    if rows.spec.picture:
        return None
    known = logs.decisions
    places = places_among(known.episodes, known.steps, rows)
    is_same = (
        np.array_equal(known.features[places], rows.observations) and (known.actions[places] == rows.actions).all()
    )
    return logs.select(places) if is_same and places.min() >= 0 else None


def places_among(episodes: np.ndarray, steps: np.ndarray, rows: Memory) -> np.ndarray:
    """Where each of the `rows` [N] is among those with these `episodes` and `steps`, or -1."""
    names = np.concatenate([np.column_stack([episodes, steps]), np.column_stack([rows.episode_ids, rows.steps])])
    _, first, place = distinct_rows(names)
    places = first[place[len(episodes) :]]
    return np.where(places < len(episodes), places, -1)


def with_support(data: Prepared, config: FitConfig) -> Prepared:
    """The same rows, held-out and streamed ones too, with unsupported actions masked."""
    rows = data.traced["train"]
    if not isinstance(rows.spec.actions, DiscreteActions) or config.min_support == 0 or rows.spec.picture:
        return data
    overlap = data.overlap or overlap_of(rows, config)
    support = overlap.support
    if data.feed:
        data.feed.restrict = partial(restricted, support)
    picked = some_rows(len(rows), _MEASURED_ROWS, config.seed)
    allowed = None if rows.allowed is None else rows.allowed[picked]
    left = support.supported(rows.observations[picked], allowed).sum(axis=1)
    offered = np.full(len(picked), rows.spec.actions.count) if allowed is None else allowed.sum(axis=1)
    return replace(
        data,
        traced={name: restricted(support, memory) for name, memory in data.traced.items()},
        support=support,
        unrestricted=rows,
        overlap=overlap,
        unsupported_share=float(1 - left.sum() / offered.sum()),
        forced_share=float(np.mean((left == 1) & (offered > 1))),
    )


def restricted(support: Support, memory: Memory) -> Memory:
    """The same rows with masks that leave out unsupported actions, except that each keeps its logged action."""
    if not support.cuts[int(memory.allowed is not None)].any():
        return memory
    allowed, given = support.supported(memory.observations, memory.allowed), memory.next_allowed
    # Most next states are the following row's state, and need no second pass through the trees.
    is_new = (memory.next_observations != np.roll(memory.observations, -1, axis=0)).any(axis=1)
    if given is not None:
        is_new |= (given != np.roll(np.asarray(memory.allowed), -1, axis=0)).any(axis=1)
    following = np.roll(allowed, -1, axis=0)
    following[is_new] = support.supported(memory.next_observations[is_new], None if given is None else given[is_new])
    allowed[np.arange(len(memory)), memory.actions] = True
    return Memory(replace(memory._columns, allowed=allowed, next_allowed=following), memory.spec, memory.metadata)


def apply_support(fitted: Fitted, data: Prepared) -> Fitted:
    """Make the policy keep to the support that its rows had, and report how much that leaves out."""
    if data.support is None:
        return fitted
    if data.support.excludes:
        object.__setattr__(fitted.policy, "_support", data.support)  # a user's class may be frozen
    warning = (
        f"In {data.forced_share:.0%} of logged states the logs support only one action, so there the policy repeats "
        "the logs and has no gap. Log more varied actions, or pass --min-support 0 to trust extrapolation."
    )
    is_new = data.forced_share > _MOSTLY_FORCED and warning not in fitted.warnings
    details = {**fitted.details, "unsupported_pairs": data.unsupported_share}
    return replace(fitted, details=details, warnings=fitted.warnings + [warning] * is_new)
