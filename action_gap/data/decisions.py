"""A `Memory` with discrete actions, as the arrays that the statistics take."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.inference.decisions import Decisions, FeatureKinds

# A chance of 1 that was stored in single precision, or multiplied over a window, may come out this far above.
_ROUNDING = 1e-6


def decisions_of(rows: Memory, gamma: float) -> Decisions:
    return Decisions(
        kinds=FeatureKinds.of(rows.spec),
        action_count=rows.spec.discrete_actions("A model of the behaviour").count,
        features=rows.observations,
        actions=rows.actions,
        rewards=rows.rewards,
        discounts=np.where(rows.terminated, 0.0, float(gamma) ** rows.durations),
        episodes=rows.episode_ids,
        steps=rows.steps,
        clusters=rows.clusters,
        allowed=rows.allowed,
        logged_chances=_logged_chances(rows),
        next_features=rows.next_observations,
    )


def _logged_chances(rows: Memory) -> np.ndarray | None:
    """Only if every row has one, and is exactly one of the behaviour's decisions."""
    column = rows._columns.extras.get("action_prob")
    if column is None or rows.metadata.hold != rows.irresolution:
        return None
    chances = column.to_numpy()
    is_sound = chances.dtype.kind in "iuf" and ((chances > 0) & (chances <= 1 + _ROUNDING)).all()
    return chances.astype(np.float64).clip(max=1) if is_sound else None
