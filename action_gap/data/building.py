"""Columns and a spec from what users have: arrays or a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from action_gap import pictures
from action_gap.data import masks
from action_gap.data.columns import STACK, Columns, flag_matrix, flags, mask_names, numeric
from action_gap.data.episodes import positions
from action_gap.data.tables import extra_column
from action_gap.errors import DataError
from action_gap.pictures import Pictures
from action_gap.spec import ContinuousActions, DiscreteActions, Feature, Part, Picture, Spec


def infer_actions(
    actions: np.ndarray, discrete: bool | None = None, names: Sequence[str] | None = None
) -> tuple[DiscreteActions | ContinuousActions, np.ndarray]:
    """The action space and the stored actions. Unless declared, floats are continuous and the rest labels."""
    flat = actions.reshape(len(actions), -1)
    if discrete is None:
        discrete = actions.dtype.kind != "f"
    if not discrete:
        return ContinuousActions.unbounded(names or [str(index) for index in range(flat.shape[1])]), flat
    if flat.dtype.kind == "O":
        if not all(isinstance(label, str) for label in flat.flat):
            raise DataError("Actions must be all numbers or all text, with none missing.")
        flat = flat.astype(str)
    if flat.dtype.kind == "f":
        if not np.isfinite(flat).all():
            raise DataError(f"Column action is not finite at row {np.argwhere(~np.isfinite(flat))[0, 0]}.")
        if (flat == np.round(flat)).all() and np.abs(flat).max() < 2**31:
            flat = flat.astype(np.int64)
    if flat.shape[1] == 1 and flat.dtype == np.int64 and flat.size and 0 <= flat.min() <= flat.max() < len(flat):
        is_taken = np.bincount(flat[:, 0]) > 0  # to count is quicker than to sort or hash
        values, indices = np.flatnonzero(is_taken), (np.cumsum(is_taken) - 1).take(flat)
    elif flat.shape[1] == 1:
        values = np.unique(flat)  # asking it for the indices too would sort every row
        indices = np.searchsorted(values, flat[:, 0])
    else:
        values, indices = np.unique(flat, axis=0, return_inverse=True)
    return DiscreteActions(tuple(values)), indices.ravel()


def infer_spec(observations: np.ndarray, actions: np.ndarray, discrete: bool | None) -> tuple[Spec, np.ndarray]:
    space, stored = infer_actions(actions, discrete)
    return unnamed_spec(observations, space), stored


def unnamed_spec(observations: np.ndarray, actions: DiscreteActions | ContinuousActions) -> Spec:
    """For observations [N, ...] of which only the shape and the type are known."""
    part = Part((), observations.shape[1:])
    if picture := Picture.of(part.shape, observations.dtype):
        return Spec((), actions, (part,), picture)
    return Spec(tuple(map(Feature, part.feature_names())), actions, (part,))


def held_states(observations: Any, reached: Any, picture: Picture | None) -> tuple[Any, Any]:
    """Arrays [N, ...] of observations, and of the next ones or None, as features [N, D] or else as `Pictures`."""
    if not picture:
        width = observations[0].size
        left = numeric(observations, ["observations"] * width)
        return left, None if reached is None else numeric(reached, ["next_observations"] * width)
    if reached is not None and reached.shape != observations.shape:
        raise DataError(
            f"The observations have the shape {observations.shape}, and the next ones {reached.shape}. Make them alike."
        )
    if all(isinstance(each, Pictures | None) for each in (observations, reached)):
        return observations, reached
    found = pictures.held(observations, reached, picture.cast)
    return found[0], None if reached is None else found[1]


def state_arrays(observations: Any, next_observations: Any, spec: Spec | None) -> dict[str, Any]:
    """A user's states by name, as `Pictures` if they are pictures, and otherwise as arrays of our own."""

    def read(states: Any) -> Any:
        if spec and (spec.picture or (spec.parts[0].path and not isinstance(states, np.ndarray))):
            return spec.flatten_batch(states)
        return states if isinstance(states, Pictures) else np.atleast_1d(states)

    left, reached = read(observations), None if next_observations is None else read(next_observations)
    picture = spec.picture if spec else Picture.of(left.shape[1:], left.dtype)
    if picture and len(left):
        left, reached = held_states(left, reached, picture)
    else:
        left, reached = np.array(left), None if reached is None else np.array(reached)
    return {"observation": left} | ({} if reached is None else {"next_observation": reached})


def with_flagged_actions(spec: Spec, stored: np.ndarray, count: int) -> tuple[Spec, np.ndarray]:
    """An inferred spec and its stored actions, widened to the `count` actions that have flags."""
    space = masks.actions_in_order(spec.actions, count)
    return replace(spec, actions=space), masks.renumbered(stored, spec.discrete_actions("A mask"), space)


def refuse_other_indexes(given: Mapping[str, Any]) -> None:
    """Rows are paired by position, and pandas would pair them by label. Where the two differ, either may be meant."""
    indexed = [(name, each.index) for name, values in given.items() for each in _pandas_objects(values)]
    for name, index in indexed[1:]:
        first, labels = indexed[0]
        if len(index) != len(labels) or index.equals(labels):
            continue
        is_shuffled = index.isin(labels).all() and labels.isin(index).all()
        if name.startswith("next_") and not is_shuffled:  # these may well be later rows of the same frame
            continue
        by_label = f"To pair them by label, pass {name}.loc[{first}.index]. " if is_shuffled and index.is_unique else ""
        raise DataError(
            f"The indexes of {first} and {name} disagree, so it is unclear which rows belong together. "
            f"{by_label}To pair them by position, pass {name}.to_numpy()."
        )


def _pandas_objects(values: Any) -> list[Any]:
    """An observation's parts may each be one."""
    if isinstance(values, Mapping | tuple):
        return [
            each
            for part in (values.values() if isinstance(values, Mapping) else values)
            for each in _pandas_objects(part)
        ]
    return [values] if hasattr(values, "iloc") else []


def in_columns_of(following: Any, frame: Any) -> Any:
    """A frame of next values, with its columns in the order of `frame` if it has the same ones."""
    names, others = (list(getattr(each, "columns", ())) for each in (frame, following))
    return (
        following[names]
        if names != others and len(set(names)) == len(others) and set(names) == set(others)
        else following
    )


def columns_from_arrays(arrays: Mapping[str, np.ndarray], extras: Mapping[str, Any]) -> Columns:
    """Rows in time order. Episodes end where `episode` changes or, without it, at each flag."""
    rows = len(arrays["reward"])
    for name, array in arrays.items():
        if len(array) != rows:
            raise DataError(f"Arrays differ in length: {name} has {len(array):,} rows and reward has {rows:,}.")
    if not {"episode", "terminated", "truncated"} & set(arrays):
        raise DataError("Nothing marks the episodes. Give episode ids, or terminated or truncated flags.")
    terminated, truncated = (
        flags(arrays[name], name) if name in arrays else np.zeros(rows, bool) for name in ("terminated", "truncated")
    )
    ends = terminated | truncated
    if "episode" in arrays:
        ids = arrays["episode"].ravel()
        ends[:-1] = ids[1:] != ids[:-1]
        if ends[:-1].sum() + 1 != len(np.unique(ids)):
            raise DataError("Rows of different episodes are interleaved. Sort them by episode, then by time.")
    ends[-1] = True
    starts = np.roll(ends, 1)
    observation, next_observation = arrays["observation"], arrays.get("next_observation")
    if has_features := not isinstance(observation, Pictures):
        observation = numeric(observation, ["obs"] * observation[0].size)
    if next_observation is None:
        next_observation = pictures.forgotten(pictures.following(observation), ends)
    keeps_ids = "episode" in arrays and arrays["episode"].dtype.kind in "iu"
    columns = Columns(
        episode=arrays["episode"] if keeps_ids else np.cumsum(starts) - 1,
        step=positions(starts),
        observation=observation,
        action=arrays["action"],
        reward=arrays["reward"],
        next_observation=next_observation,
        terminated=terminated,
        truncated=truncated | (ends & ~terminated),
        duration=np.ones(rows, np.int64),
        extras={name: extra_column(name, values) for name, values in extras.items()},
    )
    if "allowed" not in arrays:
        if "next_allowed" in arrays:
            raise DataError("next_allowed needs allowed, the flags of the states that the rows leave.")
        return columns
    if has_features:
        columns = replace(columns, next_observation=numeric(next_observation, ["next_obs"] * observation.shape[1]))
    allowed, next_allowed = (
        flag_matrix(arrays[name], mask_names(arrays[name][0].size, f"{name}_")) if name in arrays else None
        for name in ("allowed", "next_allowed")
    )
    return masks.with_masks(columns, allowed, next_allowed)


def with_named_index(frame: Any) -> Any:
    """The frame with a column for each level of its index that has a name of its own."""
    names = list(frame.index.names)
    levels = [name for name in names if name is not None and name not in frame.columns and names.count(name) == 1]
    return frame.reset_index(levels) if levels else frame


def table_from_frame(frame: Any) -> pa.Table:
    names = [str(name) for name in frame.columns]
    # A deep copy, as Arrow would otherwise share memory that the caller can still change.
    columns = [extra_column(name, frame.iloc[:, index].copy()) for index, name in enumerate(names)]
    return pa.table(columns, names=names)


def spec_from_table(table: pa.Table, flagged: int = 0) -> tuple[Spec, pa.Table]:
    """The spec of a table that has a dataset's column names but no metadata, and the table with stored actions."""
    if STACK in table.column_names and "obs_picture" in table.column_names:
        raise DataError("The frame has pictures, and has lost the attrs that give their shape. Pass its spec.")
    features = tuple(Feature(name[4:]) for name in table.column_names if name.startswith("obs_"))
    names = [name for name in table.column_names if name.startswith("action_") and name != "action_prob"]
    if not features or not (names or "action" in table.column_names):
        raise DataError("The frame needs obs_<name> columns, and an action or action_<name> columns.")
    if "action" not in table.column_names:
        return Spec(features, ContinuousActions.unbounded([name[7:] for name in names])), table
    if table["action"].null_count:
        raise DataError("Column action has missing values. Correct or remove those rows.")
    space, stored = infer_actions(table["action"].to_numpy())
    spec = Spec(features, space)
    if flagged:
        spec, stored = with_flagged_actions(spec, stored, flagged)
    return spec, table.set_column(table.column_names.index("action"), "action", [stored.ravel()])
