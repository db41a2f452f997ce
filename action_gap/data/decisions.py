"""A `Memory` with discrete actions, as the arrays that the statistics take."""

from dataclasses import replace

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.stages import stages_of
from action_gap.inference.decisions import Decisions, FeatureKinds
from action_gap.inference.schedule import Schedule
from action_gap.inference.thumbnails import features_of

# A chance of 1 that was stored in single precision, or multiplied over a window, may come out this far above.
_ROUNDING = 1e-6


def decisions_of(rows: Memory, gamma: float) -> Decisions:
    return Decisions(
        kinds=FeatureKinds.of(rows.spec),
        action_count=rows.spec.discrete_actions("A model of the behaviour").count,
        features=features_of(rows.observations),
        actions=rows.actions,
        rewards=rows.rewards,
        discounts=np.where(rows.terminated, 0.0, float(gamma) ** rows.durations),
        episodes=rows.episode_ids,
        steps=rows.steps,
        clusters=rows.clusters,
        allowed=rows.allowed,
        logged_chances=_logged_chances(rows),
        next_features=None if rows.spec.picture else rows.next_observations,
    )


def schedule_of(rows: Memory) -> Schedule | None:
    """For rows that come `with_stage`."""
    return None if (stages := stages_of(rows)) is None else Schedule.of(decisions_of(rows, 1.0), stages)


def with_offered_arms(rows: Memory) -> Memory:
    """With masks that leave out the actions which a row's stage never offers."""
    if not (schedule := schedule_of(rows)) or schedule.offers.all():
        return rows
    here, later = (
        schedule.offered(rows.observations, rows.allowed),
        schedule.offered(rows.next_observations, rows.next_allowed),
    )
    return Memory(replace(rows._columns, allowed=here, next_allowed=later), rows.spec, rows.metadata)


def _logged_chances(rows: Memory) -> np.ndarray | None:
    """Only if every row has one, and is exactly one of the behaviour's decisions."""
    column = rows._columns.extras.get("action_prob")
    if column is None or rows.metadata.hold != rows.irresolution:
        return None
    chances = column.to_numpy()
    is_sound = chances.dtype.kind in "iuf" and ((chances > 0) & (chances <= 1 + _ROUNDING)).all()
    return chances.astype(np.float64).clip(max=1) if is_sound else None
