"""Keeping every discrete learner to the actions that the logs support, in its rows and in its policy."""

from dataclasses import replace

import numpy as np

from action_gap.data.support import Support, default_least_chance
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.spec import DiscreteActions
from action_gap.training.preparation import Prepared

_MEASURED_ROWS = 10_000
# Past this share of states with one action left, the policy mostly repeats the behaviour.
_MOSTLY_FORCED = 0.5


def with_support(data: Prepared, config: FitConfig) -> Prepared:
    """The same rows, held-out and streamed ones too, with unsupported actions masked."""
    rows = data.traced["train"]
    if not isinstance(rows.spec.actions, DiscreteActions) or config.min_support == 0:
        return data
    support = Support.fit(rows, config.min_support or default_least_chance(rows.spec.actions.count))
    if data.feed:
        data.feed.restrict = support.restrict
    picked = np.random.default_rng(0).choice(len(rows), min(len(rows), _MEASURED_ROWS), replace=False)
    allowed = None if rows.allowed is None else rows.allowed[picked]
    left = support.supported(rows.observations[picked], allowed).sum(axis=1)
    offered = np.full(len(picked), rows.spec.actions.count) if allowed is None else allowed.sum(axis=1)
    return replace(
        data,
        traced={name: support.restrict(memory) for name, memory in data.traced.items()},
        support=support,
        unrestricted=rows,
        unsupported_share=float(1 - left.sum() / offered.sum()),
        forced_share=float(np.mean((left == 1) & (offered > 1))),
    )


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
