"""Earlier observations and actions as features, for logs whose observations are not the whole state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from action_gap.data.episodes import continued, positions
from action_gap.data.memory import Memory
from action_gap.data.reading import ACTION_PREFIX, Reading, match_key
from action_gap.errors import DataError
from action_gap.spec import MAX_FEATURES, ContinuousActions, DiscreteActions, Feature, refuse_above

Named = dict[str, np.ndarray]


def action_features(space: DiscreteActions | ContinuousActions, actions: np.ndarray) -> Named:
    """A flag [N] for each discrete action. Or else each dimension, with a flag to tell an action of 0 from none."""
    if isinstance(space, DiscreteActions):
        return {ACTION_PREFIX + _word(value): actions == index for index, value in enumerate(space.values)}
    named = {ACTION_PREFIX + name: column for name, column in zip(space.names, actions.T, strict=True)}
    return named | {"has_action": np.ones(len(actions))}


def past_features(
    now: Mapping[str, np.ndarray], actions: Mapping[str, np.ndarray], starts: np.ndarray, steps: int, rows: int = 0
) -> Named:
    """What `now` and the `actions` [N] were 1 to `steps` rows earlier. `rows` is 1 to look back from the next state.

    Before a row that `starts` [N] a stretch, its observation is repeated and there is no action.
    """
    place, each = positions(starts) + rows, np.arange(len(starts)) + rows
    found: Named = {}
    for lag in range(1, steps + 1):
        earlier = each - np.minimum(lag, place)
        found |= {f"{name}_lag{lag}": column[earlier] for name, column in now.items()}
        found |= {f"{name}_lag{lag}": np.where(place >= lag, column[earlier], 0) for name, column in actions.items()}
    return found


def changes(now: Mapping[str, np.ndarray], past: Mapping[str, np.ndarray], names: Sequence[str]) -> Named:
    """A speed is a small difference of two nearly equal features, which a learner would hardly find by itself."""
    return {f"{name}_change": now[name] - past[f"{name}_lag1"] for name in names}


def with_history(memory: Memory, steps: int) -> Memory:
    spec, columns, reading = memory.spec, memory._columns, memory.metadata.reading or Reading((), {})
    if spec.picture:
        raise DataError("--history is for features, and these are pictures. Leave it out. Fit with --frames N.")
    actions, starts = action_features(spec.actions, columns.action), np.roll(~continued(columns), 1)
    amounts = [each.name for each in spec.features if not (each.categories or reading.is_indicator(each.name))]
    count = len(spec.features) + len(amounts) + steps * (len(spec.features) + len(actions))
    refuse_above(count, MAX_FEATURES, "features with that --history")
    here, reached = (
        dict(zip(spec.feature_names, each.T, strict=True)) for each in (columns.observation, columns.next_observation)
    )
    states = []
    for rows, now in enumerate((here, reached)):
        past = past_features(here, actions, starts, steps, rows)
        added = past | changes(now, past, amounts)
        states.append(np.column_stack([*now.values(), *added.values()]).astype(np.float32))
    states[1][np.isnan(columns.next_observation[:, 0])] = np.nan
    kinds = {f"{each.name}_lag{lag}": each for each in spec.features for lag in range(1, steps + 1)}
    features = (*spec.features, *(replace(kinds.get(name, Feature(name)), name=name) for name in added))
    columns = replace(columns, observation=states[0], next_observation=states[1])
    return Memory(columns, replace(spec, features=features, parts=()), memory.metadata)


def _word(value: Any) -> str:
    if isinstance(value, tuple):
        return "_".join(map(_word, value))
    return (
        np.format_float_positional(np.float32(value), trim="-") if isinstance(value, float) else match_key(str(value))
    )
