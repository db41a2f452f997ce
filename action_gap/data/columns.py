"""The columns of a dataset as NumPy arrays, and the checks that every dataset passes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from action_gap import pictures
from action_gap.errors import DataError
from action_gap.pictures import Pictures
from action_gap.spec import DiscreteActions, Spec, listing, outside_categories

# Networks compute in float32, so a larger reward could be stored but never learned from.
_LARGEST = float(np.finfo(np.float32).max)
STACK = "picture_stack"


@dataclass(frozen=True)
class Columns:
    """N rows. A missing next observation is a row of NaN. Extras stay in Arrow, which keeps their nulls.

    The states are features [N, D] or `Pictures`, which once validated share one array of frames.
    The masks [N, A] are both None or both given. A next mask that allows nothing is unknown.
    """

    episode: np.ndarray
    step: np.ndarray
    observation: Any
    action: np.ndarray
    reward: np.ndarray
    next_observation: Any
    terminated: np.ndarray
    truncated: np.ndarray
    duration: np.ndarray
    extras: dict[str, pa.ChunkedArray]
    allowed: np.ndarray | None = None
    next_allowed: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.episode)

    @property
    def nbytes(self) -> int:
        held = [*self.arrays().values(), *self.extras.values()]
        frames = {id(each.frames): each.frames.nbytes for each in held if isinstance(each, Pictures)}
        return sum(frames.values()) + sum(getattr(each, "numbers", each).nbytes for each in held)

    @property
    def masked(self) -> bool:
        return self.allowed is not None

    def arrays(self) -> dict[str, np.ndarray]:
        named = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "extras"}
        return {name: array for name, array in named.items() if array is not None}

    def take(self, rows: np.ndarray) -> Self:
        extras = {name: column.take(rows) for name, column in self.extras.items()}
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()}, extras=extras)

    def compacted(self) -> Self:
        """The same rows, without the frames that only other rows showed, so that those can be freed."""
        if not isinstance(self.observation, Pictures):
            return self
        left, reached = pictures.compacted([self.observation, self.next_observation])
        return replace(self, observation=left, next_observation=reached)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Rows of all parts. An extra is null in the parts that lack it."""
        arrays = pictures.concatenate_columns([list(part.arrays().values()) for part in parts])
        tables = [pa.table({"episode": part.episode, **part.extras}) for part in parts]
        try:
            joined = pa.concat_tables(tables, promote_options="permissive").drop_columns("episode")
        except pa.ArrowException as error:
            raise DataError(f"An extra column has types that cannot be joined: {error}.") from error
        extras = dict(zip(joined.column_names, joined.columns, strict=True))
        return cls(**dict(zip(parts[0].arrays(), arrays, strict=True)), extras=extras)


class Fingerprint:
    """A SHA-256 of each standard column's own, so that rows can be added a part at a time."""

    def __init__(self) -> None:
        self._digests: dict[str, Any] = {}

    def add(self, columns: Columns, clusters: np.ndarray | None) -> Self:
        arrays = columns.arrays() | ({} if clusters is None else {"cluster": clusters})
        if isinstance(columns.observation, Pictures):  # in one go, as most next pictures are another row's own
            both = pictures.digests(pictures.concatenate([columns.observation, columns.next_observation]))
            arrays["observation"], arrays["next_observation"] = both.view(np.uint8).reshape(2, -1)
        for name, array in arrays.items():
            self._digests.setdefault(name, hashlib.sha256()).update(np.ascontiguousarray(array).data)
        return self

    def text(self) -> str:
        return hashlib.sha256(b"".join(digest.digest() for digest in self._digests.values())).hexdigest()


def observation_names(spec: Spec, prefix: str = "obs_") -> list[str]:
    return [prefix + name for name in (["picture"] if spec.picture else spec.feature_names)]


def action_names(spec: Spec) -> list[str]:
    if isinstance(spec.actions, DiscreteActions) or spec.actions.names == ("0",):
        return ["action"]
    return [f"action_{name}" for name in spec.actions.names]


def mask_names(count: int, prefix: str = "allowed_") -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def required_names(spec: Spec, masked: bool = False) -> list[str]:
    """Every column but the extras, in the order of the file."""
    count = _flag_count(spec) if masked else 0
    return [
        *("episode", "step", *observation_names(spec), *action_names(spec), "reward"),
        *(*observation_names(spec, "next_obs_"), "terminated", "truncated", "duration"),
        *([STACK] if spec.picture else []),
        *(*mask_names(count), *mask_names(count, "next_allowed_")),
    ]


def _flag_count(spec: Spec) -> int:
    if not isinstance(spec.actions, DiscreteActions):
        raise DataError("Only discrete actions can be allowed or forbidden, and these are continuous.")
    return spec.actions.count


def validated(columns: Columns, spec: Spec, clocked: bool = False) -> Columns:
    """Columns in the stored types, sorted and read-only, or an error that names the column and row."""
    rows = len(columns)
    if rows == 0:
        raise DataError("The dataset has no rows.")
    for name, column in [*columns.arrays().items(), *columns.extras.items()]:
        if len(column) != rows:
            raise DataError(f"Columns differ in length: {name} has {len(column):,} rows, not {rows:,}.")
    if clashes := sorted(set(columns.extras) & set(required_names(spec, columns.masked))):
        raise DataError(f"The extra column {clashes[0]} has the name of a standard column. Rename it.")
    observation, next_observation = _states(columns, spec)
    checked = Columns(
        episode=whole_numbers(columns.episode, "episode"),
        step=whole_numbers(columns.step, "step", low=0),
        observation=observation,
        action=_actions(columns.action, spec),
        reward=_reals(columns.reward, ["reward"], np.float64)[:, 0],
        next_observation=next_observation,
        terminated=flags(columns.terminated, "terminated"),
        truncated=flags(columns.truncated, "truncated"),
        duration=_times(columns.duration)
        if clocked
        else whole_numbers(columns.duration, "duration", low=1, high=2**31 - 1),
        extras=columns.extras,
    )
    if (columns.allowed is None) != (columns.next_allowed is None):
        raise DataError("The allowed actions are given for the states or for the next states, and must be for both.")
    if columns.allowed is not None and columns.next_allowed is not None:
        checked = _with_checked_masks(checked, columns.allowed, columns.next_allowed, _flag_count(spec))
    checked = _sorted(checked)
    for array in checked.arrays().values():
        for held in (array.frames, array.numbers) if isinstance(array, Pictures) else (array,):
            held.flags.writeable = False
    return checked


def _states(columns: Columns, spec: Spec) -> Sequence[Any]:
    if not spec.picture:
        return _features(columns.observation, spec, "obs_"), _features(columns.next_observation, spec, "next_obs_")
    both = [columns.observation, columns.next_observation]
    if not all(
        isinstance(each, Pictures) and (each.shape[1:], each.dtype) == (spec.shape, spec.dtype) for each in both
    ):
        raise DataError(f"The rows' observations are not the spec's {spec.describe_states()}.")
    if (lacking := pictures.unknown(columns.observation)).any():
        raise DataError(f"Column obs_picture is empty at row {lacking.argmax()}. Correct or remove such rows.")
    return pictures.shared(both)


def _times(durations: np.ndarray) -> np.ndarray:
    times = _reals(durations, ["duration"], np.float64)[:, 0]
    if (times <= 0).any():
        raise DataError(f"Column duration must be above 0, and is not at row {np.argmax(times <= 0)}.")
    return times


def _with_checked_masks(columns: Columns, allowed: np.ndarray, following: np.ndarray, count: int) -> Columns:
    allowed = flag_matrix(allowed, mask_names(count))
    following = flag_matrix(following, mask_names(count, "next_allowed_"))
    # Nothing follows a termination, but a maximum over no action would be -inf, and 0 times that NaN.
    following = following | (columns.terminated & ~following.any(axis=1))[:, None]
    columns = replace(columns, allowed=allowed, next_allowed=following)
    refuse_bad_masks(columns)
    return columns


def forbidden_rows(columns: Columns) -> np.ndarray:
    """Rows [N] whose mask forbids the logged action."""
    assert columns.allowed is not None
    return ~columns.allowed[np.arange(len(columns)), columns.action]


def refuse_bad_masks(columns: Columns, where: Callable[[int], str] = "row {}".format) -> None:
    """`where` names a row as the user would find it."""
    assert columns.allowed is not None
    faults = {
        "No action is allowed": ~columns.allowed.any(axis=1),
        "The logged action is forbidden": forbidden_rows(columns),
    }
    for fault, bad in faults.items():
        if len(rows := np.flatnonzero(bad)):
            places = listing([where(row) for row in rows[:6].tolist()], 5)
            total = f" ({len(rows):,} rows in all)" if len(rows) > 5 else ""
            raise DataError(f"{fault} at {places}{total}. Correct the flags, or remove such rows.")


def _refuse(bad: np.ndarray, values: np.ndarray, names: Sequence[str], wanted: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad.reshape(len(bad), -1))[0]
        value = values.reshape(len(bad), -1)[row, column]
        others = f" ({bad.sum():,} such values in all)" if bad.sum() > 1 else ""
        raise DataError(
            f"Column {names[column]} has {'NaN or null' if value != value else value} at row {row}{others}; "
            f"it must hold {wanted}. Correct or remove such rows."
        )


def numeric(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Numbers [N, len(names)]."""
    if values.dtype.kind not in "biuf":
        raise DataError(f"Column {names[0]} must hold numbers, not {values.dtype}.")
    if values.size != len(values) * len(names):
        raise DataError(f"Expected {len(names)} value(s) a row for {names[0]}, not shape {values.shape}.")
    return values.reshape(len(values), len(names))


def whole_numbers(values: np.ndarray, name: str, low: int = -(2**62), high: int = 2**62) -> np.ndarray:
    values = numeric(values, [name])[:, 0]
    if values.dtype.kind == "f":
        _refuse(values != np.round(values), values, [name], "whole numbers")
    if values.min().item() < low or values.max().item() > high:
        wide = values.astype(np.float64)
        span = f"from {low} to {high}" if high < 2**62 else f"of at least {low}"
        _refuse((wide < low) | (wide > high), values, [name], f"whole numbers {span}")
    return values.astype(np.int64, copy=False)


def flags(values: np.ndarray, name: str) -> np.ndarray:
    return flag_matrix(values, [name])[:, 0]


def flag_matrix(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Booleans [N, len(names)]."""
    values = numeric(values, names)
    if values.dtype != bool:
        _refuse((values != 0) & (values != 1), values, names, "true or false (1 or 0)")
    return values.astype(bool, copy=False)


def _reals(values: np.ndarray, names: Sequence[str], dtype: type, may_lack_rows: bool = False) -> np.ndarray:
    values = numeric(values, names)
    if not (float(values.min()) >= -_LARGEST and float(values.max()) <= _LARGEST):
        bad = ~(np.isfinite(values) if values.dtype == np.float32 else np.abs(values) <= np.float32(_LARGEST))
        if may_lack_rows:
            rows = np.flatnonzero(bad[:, 0])
            bad[rows[np.isnan(values[rows]).all(axis=1)]] = False
        _refuse(bad, values, names, "finite numbers that fit in float32")
    return values.astype(dtype, copy=False)


def _features(values: np.ndarray, spec: Spec, prefix: str) -> np.ndarray:
    names = observation_names(spec, prefix)
    values = _reals(values, names, np.float32, may_lack_rows=prefix == "next_obs_")
    for name, feature, column in zip(names, spec.features, values.T, strict=True):
        if feature.categories:
            wanted = f"whole numbers from {feature.start} to {feature.start + feature.categories - 1}"
            _refuse(outside_categories(column, feature) & ~np.isnan(column), column, [name], wanted)
    return values


def _actions(values: np.ndarray, spec: Spec) -> np.ndarray:
    if isinstance(spec.actions, DiscreteActions):
        return whole_numbers(values, "action", low=0, high=spec.actions.count - 1)
    values = _reals(values, action_names(spec), np.float32)
    low, high = spec.actions.bounds
    wanted = f"values within the action bounds, {low.tolist()} to {high.tolist()}"
    _refuse((values < low) | (values > high), values, action_names(spec), wanted)
    return values


def _sorted(columns: Columns) -> Columns:
    episode, step = columns.episode, columns.step
    if ((episode[1:] > episode[:-1]) | ((episode[1:] == episode[:-1]) & (step[1:] > step[:-1]))).all():
        return columns
    order = np.lexsort((step, episode))
    repeats = np.flatnonzero((np.diff(episode[order]) == 0) & (np.diff(step[order]) == 0))
    if len(repeats):
        first, second = order[repeats[0] : repeats[0] + 2]
        raise DataError(
            f"Rows {first} and {second} are both step {step[first]} of episode {episode[first]}. "
            "Remove the repeat, or join separate datasets with `actiongap merge`, which renumbers episodes."
        )
    return columns.take(order)
