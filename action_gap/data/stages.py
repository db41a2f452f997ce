"""Episodes that end on a schedule. What an action is worth then depends on the stage, which belongs in the state."""

import math
from dataclasses import replace

import numpy as np

from action_gap.data.episodes import continued, episode_starts
from action_gap.data.memory import Memory
from action_gap.data.reading import match_key
from action_gap.errors import DataError, warn
from action_gap.spec import Feature, Spec, Stages

# The chance below which episodes did not end together by luck.
_NO_LUCK = 1e-4
# A schedule ends nearly all the episodes that get so far, and those are more than the tail of lengths that vary.
_NEARLY_ALL, _MORE_THAN_A_TAIL = 0.9, 0.1
# Whole numbers that span more, such as dates, do not serve as categories.
_WIDEST_CATEGORIES = 1000
# In longer episodes, only a small share of the decisions would feel an end.
_SHORT_EPISODE = 10


def last_decision(rows: Memory) -> float:
    """The number of rows at which every episode that gets so far terminates, or inf if the logs show no such limit."""
    last = rows.steps.max()
    is_limit = rows.terminated[rows.steps == last].all() and (last == 0 or _deadlines(rows.steps, rows.terminated)[-1])
    return float(last + 1) if is_limit else math.inf


def stages_of(rows: Memory) -> np.ndarray | None:
    """Each row's stage [N], from 0, if episodes end on a schedule after more than one decision."""
    if rows.spec.stages:
        return np.searchsorted(rows.spec.stages.values, rows.observations[:, -1]) // rows.irresolution
    return found[0] if (found := _schedule(rows)) else None


def stage_names(rows: Memory) -> list[str]:
    """By the imported step column, where that numbers the stages."""
    if not (stages := rows.spec.stages or ((found := _schedule(rows)) and found[1])):
        return []
    values = stages.values[:: rows.irresolution]
    return [f"{stages.column} {value:g}" if stages.column else f"stage {at}" for at, value in enumerate(values)]


def with_stage(rows: Memory) -> Memory:
    """With the stage as the last feature, if episodes end on a schedule and no feature tells the stage already."""
    if rows.spec.stages or not (found := _schedule(rows)) or _is_told(found[0], rows.observations):
        return rows
    return _appended(rows, _feature(rows.spec, found[1]), found[0] * rows.irresolution)


def with_stage_for(rows: Memory, spec: Spec) -> Memory:
    """With the stage as `spec` has it, if it does. Rows that go on past its last stage count as being at that."""
    staged, is_past = staged_like(rows, spec)
    if is_past.any():
        warn(f"{is_past.sum():,} row(s) come after the last stage that the model knows, and are read as being at it.")
    return staged


def staged_like(rows: Memory, spec: Spec) -> tuple[Memory, np.ndarray]:
    """The same with no warning, and those rows [N]."""
    if not (stages := spec.stages) or rows.spec.stages:
        return rows, np.zeros(len(rows), bool)
    places, reading = rows.steps * rows.irresolution, rows.metadata.reading
    if reading and stages.column and match_key(_step_column(rows)) == match_key(stages.column):
        if (logged := _logged_steps(rows)) is not None:
            places = places_among(logged, stages)
        elif reading.first_step is not None:
            places = places + places_among(np.array([reading.first_step]), stages)
        elif rows.episode_count > 1:
            raise DataError(f"These rows have lost their {stages.column}, which gives the stage. Import them again.")
    return _appended(rows, spec.features[-1], places), places >= len(stages.values)


def places_among(steps: np.ndarray, stages: Stages) -> np.ndarray:
    """The place [N] of each of a column's `steps` among the stages' values. An end state's is past the last.

    Any other step, or later steps without the first, show that the column counts in another way.
    """
    values = np.array(stages.values)
    is_end = np.isnan(steps) | ((steps > values[-1]) & (steps == values[0]).any())
    if (is_odd := ~is_end & ~np.isin(steps, values)).any():
        raise DataError(
            f"{stages.column} is {steps[is_odd][0]:g} in some rows, and the model's stages are those at which it is "
            f"{stages.describe()}. Number the stages so, and leave out rows that are no decision."
        )
    return np.searchsorted(values, steps)


def refuse_unmarked_schedule(rows: Memory) -> None:
    """Short episodes that stop together, with nothing to say why, may have ended there or have been cut."""
    options = rows.metadata.reading.options if rows.metadata.reading else None
    if options is None or {"ends", "horizon", "terminated", "truncated", "done"} & set(options):
        return
    stops = np.roll(episode_starts(rows._columns), -1)
    if rows.terminated.any() or rows.steps.max() >= _SHORT_EPISODE or not _ended_on_time(rows.steps, stops):
        return
    raise DataError(
        f"The episodes stop after {rows.steps.max() + 1} decisions, and the table did not say why. That decides what "
        "the last decisions are worth. If nothing follows them, import it again with `--ends terminated`. If they were "
        "cut from something that goes on, import it again with `--ends truncated`."
    )


def _deadlines(stages: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Booleans [S] for the stages that end nearly all who get there: more than the rate of the one before explains."""
    from scipy.special import bdtrc

    reached, ended = np.bincount(stages), np.bincount(stages, ends).astype(np.int64)
    luck = bdtrc(ended[1:] - 1, reached[1:], (ended[:-1] + 1) / (reached[:-1] + 2))
    return np.append(False, (ended[1:] >= _NEARLY_ALL * reached[1:]) & (luck < _NO_LUCK))


def _ended_on_time(stages: np.ndarray, ends: np.ndarray) -> int:
    """The most episodes that one stage ends by a schedule."""
    ended = int((np.bincount(stages, ends) * _deadlines(stages, ends)).max())
    return ended if ended >= _MORE_THAN_A_TAIL * ends.sum() else 0


def _schedule(rows: Memory) -> tuple[np.ndarray, Stages] | None:
    """Each row's stage [N], and what they are called.

    The step column gives it if it agrees with the rows' places, or tells the end better, as when some units join late.
    """
    on_time = _ended_on_time(rows.steps, rows.terminated)
    column, logged = _step_column(rows), _logged_steps(rows)
    if column == "step" and logged is None and "source_step" not in rows._columns.extras:
        logged = rows.steps  # an import keeps no column that only repeats the dataset's own
    if rows.irresolution == 1 and logged is not None:
        values, stages = np.unique(logged, return_inverse=True)
        moves = np.diff(stages)[continued(rows._columns)[:-1]]
        is_count = len(moves) and np.median(moves) == 1 and np.array_equal(values, values.astype(np.float32))
        if is_count and _ended_on_time(stages, rows.terminated) > (0 if (stages == rows.steps).all() else on_time):
            return stages, Stages(tuple(values.tolist()), column)
    return (rows.steps, Stages(tuple(range((rows.steps.max() + 1) * rows.irresolution)))) if on_time else None


def _step_column(rows: Memory) -> str:
    return rows.metadata.reading.options.get("step") or "" if rows.metadata.reading else ""


def _logged_steps(rows: Memory) -> np.ndarray | None:
    """The imported step column [N], if the rows still have it and it holds numbers."""
    key, extras = match_key(_step_column(rows)), {match_key(name): each for name, each in rows._columns.extras.items()}
    if not key or (column := extras.get(key, extras.get(f"source_{key}"))) is None:
        return None
    return values if (values := column.to_numpy()).dtype.kind in "iuf" else None


def _is_told(stages: np.ndarray, features: np.ndarray) -> bool:
    """Whether the features that are the same for all rows of a stage differ between any two stages."""
    _, first, place = np.unique(stages, return_index=True, return_inverse=True)
    clocks = [column[first] for column in features.T if (column == column[first][place]).all()]
    return bool(clocks) and np.unique(clocks, axis=1).shape[1] == len(first)


def _feature(spec: Spec, stages: Stages) -> Feature:
    """It is a number, so that a rule can say "before the last", unless that would cost a table its being one."""
    name, (low, *_, high) = stages.column or "stage", stages.values
    while name.lower() in map(str.lower, spec.feature_names):
        name = f"episode_{name}"
    are_whole = all(value == int(value) for value in stages.values) and high - low < _WIDEST_CATEGORIES
    if are_whole and all(feature.categories for feature in spec.features):
        return Feature(name, int(high - low) + 1, int(low), stages=stages)
    return Feature(name, stages=stages)


def _appended(rows: Memory, feature: Feature, places: np.ndarray) -> Memory:
    """`places` [N] are among the feature's values."""
    assert feature.stages
    columns, values = rows._columns, np.array(feature.stages.values, np.float32)
    reached = np.where(continued(columns), np.roll(places, -1), places + rows.irresolution)
    later = np.where(np.isnan(columns.next_observation[:, 0]), np.nan, values.take(reached, mode="clip"))
    columns = replace(
        columns,
        observation=np.column_stack([columns.observation, values.take(places, mode="clip")]),
        next_observation=np.column_stack([columns.next_observation, later]),
    )
    return Memory(columns, replace(rows.spec, features=(*rows.spec.features, feature), parts=()), rows.metadata)
