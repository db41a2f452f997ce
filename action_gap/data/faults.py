"""The faults that a few whole episodes show by themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from action_gap import pictures
from action_gap.data.columns import Columns, action_names, mask_names, observation_names
from action_gap.data.episodes import continued, episode_starts, trace_ends
from action_gap.data.jumps import reset_like
from action_gap.spec import DiscreteActions, Spec, outside_categories

_LARGEST = float(np.finfo(np.float32).max)
_MISMATCH = (
    "The next observation is not the following row's observation: a row is missing, the columns are out of line, or a "
    "reset went unflagged."
)

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    """One kind of fault in a dataset.

    Attributes:
        kind: A short name for it.
        severity: "error" or "warning".
        message: A sentence that describes it.
        rows: The rows that have it. They count from 0 in the file's order, as `DataFrame.iloc` does.
    """

    kind: str
    severity: Severity
    message: str
    rows: list[int]


def _found(kind: str, severity: Severity, bad: np.ndarray, message: str) -> Iterator[Finding]:
    if bad.any():
        yield Finding(kind, severity, message, np.flatnonzero(bad).tolist())


def _by_column(kind: str, bad: np.ndarray, names: Sequence[str], message: str) -> Iterator[Finding]:
    for index in np.flatnonzero(bad.any(axis=0)).tolist():
        yield from _found(kind, "error", bad[:, index], f"Column {names[index]} {message}")


def is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.round(values)) & (np.abs(values) <= 2**62) if values.dtype.kind == "f" else values == values


def _has_next(columns: Columns) -> np.ndarray:
    reached = columns.next_observation
    return ~(pictures.unknown(reached) if isinstance(reached, pictures.Pictures) else np.isnan(reached).all(axis=1))


def value_faults(columns: Columns, spec: Spec, clocked: bool = False) -> Iterator[Finding]:
    states = [
        (columns.observation, observation_names(spec), np.True_),
        (columns.next_observation, observation_names(spec, "next_obs_"), _has_next(columns)[:, None]),
    ]
    if spec.picture:
        states = []
        yield from _found("non_finite", "error", pictures.unknown(columns.observation), "Column obs_picture is empty.")
    others = [(columns.action, action_names(spec), np.True_), (columns.reward[:, None], ["reward"], np.True_)]
    for values, names, needed in (*states, *others):
        bad = ~(np.abs(values) <= np.float32(_LARGEST)) & needed
        yield from _by_column("non_finite", bad, names, "is NaN, null, infinite or too large for float32.")
    for values, names, _ in states:
        for feature, name, column in zip(spec.features, names, values.T, strict=True):
            if feature.categories:
                bad = outside_categories(column, feature) & np.isfinite(column)
                span = f"{feature.start} to {feature.start + feature.categories - 1}"
                yield from _found("invalid_values", "error", bad, f"Column {name} is not a category from {span}.")
    wanted = {
        "episode": (is_whole(columns.episode), "a whole number"),
        "step": (is_whole(columns.step) & (columns.step >= 0), "a whole number of at least 0"),
        "duration": (
            is_whole(columns.duration) & (columns.duration >= 1) & (columns.duration < 2**31),
            "a count of steps",
        )
        if not clocked
        else (np.isfinite(columns.duration) & (columns.duration > 0), "a time above 0"),
        "terminated": (np.isin(columns.terminated, (0, 1)), "true or false"),
        "truncated": (np.isin(columns.truncated, (0, 1)), "true or false"),
    }
    for name, (good, what) in wanted.items():
        yield from _found("invalid_values", "error", ~good, f"Column {name} is not {what}.")


def action_faults(columns: Columns, spec: Spec) -> Iterator[Finding]:
    space = spec.actions
    if not isinstance(space, DiscreteActions):
        low, high = space.bounds
        actions = columns.action.astype(np.float32)
        bad = ((actions < low) | (actions > high)) & np.isfinite(actions)
        for index, name in enumerate(action_names(spec)):
            message = f"Column {name} is outside its bounds, {low[index]:g} to {high[index]:g}."
            yield from _found("actions_out_of_bounds", "error", bad[:, index], message)
        return
    actions = columns.action[:, 0]
    valid = is_whole(actions) & (actions >= 0) & (actions < space.count)
    message = f"Column action is not an index from 0 to {space.count - 1}."
    yield from _found("actions_out_of_bounds", "error", ~valid & np.isfinite(actions), message)


def mask_faults(columns: Columns, spec: Spec) -> Iterator[Finding]:
    if columns.allowed is None or columns.next_allowed is None:
        return
    count = columns.allowed.shape[1]
    for mask, prefix in ((columns.allowed, "allowed_"), (columns.next_allowed, "next_allowed_")):
        bad = (mask != 0) & (mask != 1)
        yield from _by_column("invalid_values", bad, mask_names(count, prefix), "is not true or false.")
    empty = (columns.allowed == 0).all(axis=1)
    yield from _found(
        "no_allowed_action", "error", empty, "No action is allowed. Correct the flags, or remove the row."
    )
    forbidden = ((columns.action == np.arange(count)) & (columns.allowed == 0)).any(axis=1) & ~empty
    message = "The logged action is forbidden by its own row. Correct the flags or the action, or remove the row."
    yield from _found("forbidden_action", "error", forbidden, message)


def next_mask_faults(columns: Columns) -> Iterator[Finding]:
    if columns.allowed is None or columns.next_allowed is None:
        return
    known = columns.next_allowed.any(axis=1)
    yield from _found(
        "missing_next_allowed",
        "warning",
        ~known & ~columns.terminated & _has_next(columns),
        "The actions that the next state allows are unknown. Such rows are left out of Bellman targets.",
    )
    yield from _found(
        "next_allowed_differs",
        "warning",
        known & ~trace_ends(columns) & (columns.next_allowed != np.roll(columns.allowed, -1, axis=0)).any(axis=1),
        "The next state's allowed actions are not those of the following row. Bellman targets use next_allowed.",
    )


def probability_faults(columns: Columns, spec: Spec) -> Iterator[Finding]:
    if "action_prob" not in columns.extras:
        return
    try:
        values = columns.extras["action_prob"].cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        values = np.zeros(len(columns))
    # A little over 1 is float32's rounding. A density may be any size.
    bad = (values <= 0) | (values > 1 + 1e-6 if spec.discrete else np.isinf(values))
    wanted = "a probability above 0 and at most 1" if spec.discrete else "a finite density above 0"
    yield from _found("invalid_action_prob", "error", bad, f"Column action_prob is not {wanted}.")


def boundary_faults(columns: Columns) -> Iterator[Finding]:
    starts = episode_starts(columns)
    ends, flagged = np.roll(starts, -1), columns.terminated | columns.truncated
    advance = np.append(np.diff(columns.step), 1)
    repeated = ~ends & (advance == 0)
    yield from _found(
        "duplicate_steps",
        "error",
        repeated | np.roll(repeated, 1),
        "Rows share their episode and step. Remove the repeats, or join separate datasets with `actiongap merge`.",
    )
    inside = flagged & ~ends & ~repeated
    doubled = inside.any() and (np.roll(flagged & ends, -1) | ~inside).all()
    yield from _found(
        "flags_inside_episodes",
        "error",
        inside,
        "A terminated or truncated flag is set inside an episode, and values stop there. "
        + (
            "Each is doubled: the next row, the episode's last, is flagged too. Clear the earlier flag if it is wrong."
            if doubled
            else "Clear the flag, or start a new episode after it."
        ),
    )
    yield from _found(
        "missing_steps",
        "warning",
        ~ends & (advance > 1) | ends & ~flagged,
        "The step that follows is missing, though nothing ended the episode. Its return covers only the rows present.",
    )
    yield from _found(
        "missing_end_states",
        "warning",
        ~_has_next(columns) & ~columns.terminated,
        "The next state is unknown. Such rows count in returns, but are left out of Bellman targets.",
    )


def continuity_faults(columns: Columns, spec: Spec) -> Iterator[Finding]:
    state, reached = columns.observation, columns.next_observation
    if spec.picture:  # these often recur or change altogether, so only a plain mismatch tells anything
        following = pictures.following(state)
        known = ~trace_ends(columns) & ~pictures.unknown(reached) & ~pictures.unknown(following)
        yield from _found(
            "next_observation_mismatch", "error", known & pictures.differing(reached, following), _MISMATCH
        )
        return
    following = np.roll(state, -1, axis=0)
    is_finite = np.isfinite(state).all(axis=1)
    known = is_finite & np.roll(is_finite, -1) & np.isfinite(reached).all(axis=1)
    spread = state[is_finite].std(axis=0, dtype=np.float64) if is_finite.any() else np.zeros(state.shape[1])
    # Logs often round the two copies of a state differently.
    agrees = (np.abs(reached - following) <= 1e-4 * spread + 2 * np.spacing(np.abs(following))).all(axis=1)
    goes_on = known & ~trace_ends(columns)
    yield from _found("next_observation_mismatch", "error", goes_on & ~agrees, _MISMATCH)
    real = np.array([not feature.categories for feature in spec.features])
    jumps = reset_like(np.abs(reached - state)[:, real], spread[real], goes_on)
    yield from _found(
        "unflagged_resets",
        "warning",
        jumps,
        "The state jumps from this row to the next far more than it usually moves. If the environment was reset, "
        "an episode ends here.",
    )
    cut_short = known & columns.truncated & ~columns.terminated & ~continued(columns)
    cut_short[-1] = False
    # Where states recur, as on a grid, an episode may well end where the next begins.
    if real.any() and (cut_short & agrees).sum() > cut_short.sum() / 2:
        yield from _found(
            "end_state_is_next_start",
            "warning",
            cut_short & agrees,
            "The end state is the next episode's first state. Unless one run was cut into episodes, it was logged "
            "after a reset, and values will leak from one episode to the next.",
        )
