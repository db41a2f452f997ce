"""What observations and actions look like. A `Spec` is stored with every dataset and model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from action_gap.documents import typed
from action_gap.errors import DataError, brief
from action_gap.pictures import Pictures

MAX_FEATURES = 4096
MAX_CATEGORIES = 65_536
MAX_ACTIONS = 4096
MAX_ACTION_DIMENSIONS = 1024
MAX_PICTURE_VALUES = 2**25
MAX_FRAMES = 32
_PIXEL_TYPES = ("bool", "uint8", "int8", "uint16", "int16", "int32", "float16", "float32")


def refuse_above(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise DataError(f"There are {count:,} {what}, and the limit is {limit:,}. Reduce them first.")


@dataclass(frozen=True)
class Stages:
    """The `values` that mark each step of a schedule: those of the imported step `column`, or else a count from 0."""

    values: tuple[float, ...]
    column: str | None = None

    def describe(self) -> str:
        return listing([f"{value:g}" for value in self.values])


@dataclass(frozen=True)
class Feature:
    """One column of the observations. It holds real numbers, unless it has `categories`.

    Attributes:
        name: Its name. A dataset stores it in the column `obs_<name>`.
        categories: For a categorical feature, how many whole numbers it can take.
        start: The lowest of those numbers.
        labels: The words that the numbers from 1 on stand for, if they are codes of an imported column. 0 is none.
        stages: Set for the last feature of a policy, if that is the stage of an episode, which `gaps` added. Its
            `values` are the feature's at each step.
    """

    name: str
    categories: int | None = None
    start: int = 0
    labels: tuple[str, ...] = ()
    stages: Stages | None = None


def coded_feature(name: str, labels: Sequence[str]) -> Feature:
    return Feature(name, len(labels) + 1, 0, tuple(labels))


@dataclass(frozen=True)
class Part:
    """One array of an observation, reached by dict keys and tuple positions. Parts fill features in order."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def feature_names(self) -> list[str]:
        size, stem = math.prod(self.shape), "_".join(map(str, self.path))
        return [stem] if stem and size == 1 else [f"{stem}_{index}" if stem else str(index) for index in range(size)]


@dataclass(frozen=True)
class Picture:
    """An observation that is kept whole and in its own type, and not as features.

    Attributes:
        shape: Its shape, as the environment gives it.
        dtype: The name of its NumPy type. Types of 64 bits are kept in 32.
        frames: How many of them a policy sees at once, oldest first.
        every: The environment steps from one of those to the next.
    """

    shape: tuple[int, ...]
    dtype: str
    frames: int = 1
    every: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if self.dtype not in _PIXEL_TYPES:
            raise DataError(f"A picture's type must be one of {listing(_PIXEL_TYPES)}, not {self.dtype}.")
        if not self.shape or min(*self.shape, self.frames, self.every) < 1 or self.frames > MAX_FRAMES:
            raise DataError(f"A picture needs at least one value, and is stacked from 1 to {MAX_FRAMES} times.")
        if (size := math.prod(self.shape)) > MAX_PICTURE_VALUES:
            raise DataError(
                f"A picture of {self.describe()} has {size:,} values, and the limit is {MAX_PICTURE_VALUES:,}. "
                "Shrink it, as gymnasium.wrappers.ResizeObservation does."
            )

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any) -> Self | None:
        """What such an array is as a picture, or None if it is features."""
        dtype = np.dtype(dtype)
        is_picture = len(shape) > 2 - (dtype.name in ("uint8", "bool")) or math.prod(shape) > MAX_FEATURES
        if not is_picture or dtype.kind not in "biuf":
            return None
        return cls(shape, dtype.name if dtype.name in _PIXEL_TYPES else "float32" if dtype.kind == "f" else "int32")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def span(self) -> int:
        """The environment steps that a stack reaches over."""
        return (self.frames - 1) * self.every + 1

    def stack_of(self, history: Sequence[np.ndarray]) -> np.ndarray:
        """What a policy sees, from the pictures of an episode's latest `span` steps. Each may be a batch."""
        if self.frames == 1:
            return history[-1]
        chosen = [history[max(len(history) - 1 - back, 0)] for back in range(self.span - 1, -1, -self.every)]
        return np.stack(chosen, axis=history[-1].ndim - len(self.shape))

    def cast(self, values: np.ndarray) -> np.ndarray:
        """Pixels in this type. Any that it cannot hold are refused, since a cast would wrap or round them."""
        if values.dtype.kind not in "biuf":
            raise DataError(f"A picture must hold numbers, not {values.dtype}.")
        with np.errstate(all="ignore"):
            pixels = values.astype(self.dtype, copy=False)
        if pixels.dtype.kind == "f":
            if not np.isfinite(pixels).all():
                raise DataError(f"A picture holds NaN, or a value too large for {self.dtype}. Correct or remove it.")
        elif pixels is not values and (differs := pixels != values).any():
            raise DataError(
                f"The pictures are of {self.dtype}, which cannot hold the value {values[differs][0]}. "
                "Pass them unscaled, as the environment gives them."
            )
        return pixels

    def describe(self) -> str:
        stacked = f", the last {self.frames} stacked" if self.frames > 1 else ""
        return f"{' x '.join(map(str, self.shape))} {self.dtype}{stacked}"


@dataclass(frozen=True)
class DiscreteActions:
    """A finite set of actions. Datasets and policies refer to each by its index.

    Attributes:
        values: What each index means, in the form that the environment takes.
    """

    values: tuple[Any, ...]

    def __post_init__(self) -> None:
        refuse_above(len(self.values), MAX_ACTIONS, "discrete actions")
        object.__setattr__(self, "values", tuple(map(_frozen, self.values)))
        if not self.values or len(set(self.values)) < len(self.values):
            raise DataError("Discrete actions need at least one value, and no value twice.")

    @property
    def count(self) -> int:
        """The number of actions."""
        return len(self.values)

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.asarray(self.values)
        return table.astype(np.float32) if table.dtype.kind == "f" else table

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """The actions [B, ...] in the form that the environment takes.

        Args:
            indices: The actions' indices [B].
        """
        return self._table[indices]

    def describe(self) -> str:
        shown = ", ".join(_short(value) for value in self.values[:8])
        return f"{self.count} discrete ({shown}{', ...' if self.count > 8 else ''})"


@dataclass(frozen=True)
class ContinuousActions:
    """Actions that are vectors of real numbers. A dataset stores them in their own units, a column for each dimension.

    Attributes:
        names: The name of each dimension.
        low: The lower bound of each dimension, or None where it has none.
        high: The upper bounds, likewise.
        shape: The shape of one action as the environment takes it.
    """

    names: tuple[str, ...]
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        refuse_above(len(self.names), MAX_ACTION_DIMENSIONS, "action dimensions")
        for name in ("names", "low", "high", "shape"):
            object.__setattr__(self, name, _frozen(getattr(self, name)))
        if not 0 < len(set(self.names)) == len(self.low) == len(self.high) == math.prod(self.shape):
            raise DataError("Continuous actions need one distinct name and two bounds for each dimension.")

    @classmethod
    def unbounded(cls, names: Sequence[str]) -> Self:
        return cls(tuple(names), (None,) * len(names), (None,) * len(names), (len(names),))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds [A], infinite where there is none."""
        low = [-np.inf if bound is None else bound for bound in self.low]
        high = [np.inf if bound is None else bound for bound in self.high]
        return np.array(low, np.float32), np.array(high, np.float32)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """The actions [B, ...] in the shape that the environment takes.

        Args:
            actions: Actions [B, A], as a dataset stores them.
        """
        return actions.reshape(len(actions), *self.shape)

    def describe(self) -> str:
        return f"continuous, {len(self.names)}-dimensional"


@dataclass(frozen=True)
class Spec:
    """What a task's observations and actions look like. Every dataset and policy has one.

    Attributes:
        features: The columns of an observation, in order. A picture has none.
        actions: The discrete actions' values, or the continuous actions' bounds.
        parts: Where each array of a dict or tuple observation goes. `spec_from_spaces` fills it in.
        picture: The shape and type of the observation, if it is a picture.
    """

    features: tuple[Feature, ...]
    actions: DiscreteActions | ContinuousActions
    parts: tuple[Part, ...] = ()
    picture: Picture | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", tuple(self.features))
        if self.picture:
            object.__setattr__(self, "parts", tuple(self.parts) or (Part((), self.picture.shape),))
            if self.features or [part.shape for part in self.parts] != [self.picture.shape]:
                raise DataError("An observation that is a picture has no features, and no other part.")
            return
        object.__setattr__(self, "parts", tuple(self.parts) or (Part((), (len(self.features),)),))
        refuse_above(len(self.features), MAX_FEATURES, "observation features")
        refuse_above(sum(f.categories or 0 for f in self.features), MAX_CATEGORIES, "observation categories")
        if not 0 < len({name.lower() for name in self.feature_names}) == len(self.features):
            twice = [name for name, count in Counter(map(str.lower, self.feature_names)).items() if count > 1]
            clash = f" Rename the column behind {listing(twice)}." if twice else ""
            raise DataError(f"Observations need at least one feature, and no feature name twice in any case.{clash}")
        if any(f.labels and (f.categories, f.start) != (len(f.labels) + 1, 0) for f in self.features):
            raise DataError("A feature with labels has a category for each from 1 on, and the category 0 for none.")
        if sum(math.prod(part.shape) for part in self.parts) != len(self.features):
            raise DataError("The observation's shapes do not add up to its number of features.")

    @property
    def feature_names(self) -> list[str]:
        """The features' names, in order."""
        return [feature.name for feature in self.features]

    @property
    def discrete(self) -> bool:
        """Whether actions are discrete."""
        return isinstance(self.actions, DiscreteActions)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one state as a policy sees it: that of the features, of a picture, or of a stack of pictures."""
        if not self.picture:
            return (len(self.features),)
        return (self.picture.frames, *self.picture.shape) if self.picture.frames > 1 else self.picture.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of a state: a picture's own, or else float32."""
        return np.dtype(self.picture.dtype if self.picture else np.float32)

    def stacked(self, frames: int, every: int = 1) -> "Spec":
        """The spec of a policy that sees several pictures at once.

        Args:
            frames: How many.
            every: The environment steps from one to the next.
        """
        if self.picture:
            return replace(self, picture=replace(self.picture, frames=frames, every=every if frames > 1 else 1))
        if frames > 1:
            raise DataError(
                "--frames stacks pictures, and these observations are features. Leave it out. Import a table with "
                "--history, or wrap an environment in FrameStackObservation, to give features a past."
            )
        return self

    def unstacked(self) -> "Spec":
        return self.stacked(1)

    def flattened(self) -> "Spec":
        """With a feature for each value of a picture, as a policy that was fitted on features reads it."""
        if not self.picture or math.prod(self.picture.shape) > MAX_FEATURES:
            return self
        return Spec(tuple(map(Feature, self.parts[0].feature_names())), self.actions, self.parts)

    def describe_states(self) -> str:
        return (
            f"pictures of {self.picture.describe()}" if self.picture else f"the features {listing(self.feature_names)}"
        )

    @property
    def stages(self) -> Stages | None:
        return self.features[-1].stages if self.features else None

    def without_stage(self) -> "Spec":
        return Spec(self.features[:-1], self.actions) if self.stages else self

    def discrete_actions(self, job: str) -> DiscreteActions:
        if not isinstance(self.actions, DiscreteActions):
            raise DataError(f"{job} needs discrete actions, and these are continuous. Cut them up with --bins N.")
        return self.actions

    def flatten(self, observation: Any) -> np.ndarray:
        """The features [D] of one observation, or else its picture.

        Args:
            observation: An array, a dict or a tuple, as the environment returns it.
        """
        if self.picture:
            picture = np.array(self.parts[0].pick(observation))
            if picture.shape != self.picture.shape:
                raise DataError(f"Expected a picture of {self.picture.describe()}, not one of shape {picture.shape}.")
            return self.picture.cast(picture)
        if not self.parts[0].path:
            return np.array(observation, np.float64).reshape(len(self.features))
        return np.concatenate([np.ravel(part.pick(observation)) for part in self.parts], dtype=np.float64)

    def flatten_batch(self, observations: Any) -> np.ndarray:
        """The float32 features [B, D] of many observations. Values that are not finite, or not a category, are refused.

        Pictures keep their shape and type, and come as [B, *shape].

        Args:
            observations: An array or a list of observations, a dict or tuple of batched arrays, or a DataFrame with
                `obs_<name>` columns.
        """
        if self.picture:
            return self._batch_pictures(observations, self.picture)
        try:
            with np.errstate(over="ignore"):
                features = self._batch_features(observations).astype(np.float32, copy=False)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            stage = self.stages and f" The last is the stage, which you must add: one of {self.stages.describe()}."
            raise DataError(
                f"Expected a batch of observations, each with {len(self.features)} features "
                f"({listing(self.feature_names)}): {brief(error)}.{stage or ''}"
            ) from error
        if not np.isfinite(features).all():
            raise DataError("The observations hold NaN, or a value too large for float32.")
        for index, feature in enumerate(self.features):
            if feature.categories and outside_categories(features[:, index], feature).any():
                last = feature.start + feature.categories - 1
                raise DataError(f"Feature {feature.name} takes whole numbers from {feature.start} to {last}.")
        return features

    def _batch_pictures(self, observations: Any, picture: Picture) -> Any:
        wanted = f"Expected a batch of pictures, of shape (B, {', '.join(map(str, self.shape))})"
        if picture.frames > 1:
            wanted += f", each a stack of the pictures at the last {picture.frames} decisions, oldest first"
        if isinstance(observations, Pictures) and (observations.shape[1:], observations.dtype) == (
            self.shape,
            self.dtype,
        ):
            return observations
        if hasattr(observations, "columns"):
            raise DataError(f"{wanted}, and not a table. Memory.from_pandas(table).observations has its pictures.")
        try:
            if (part := self.parts[0]).path and isinstance(observations, Mapping | tuple):
                observations = part.pick(observations)
            elif part.path and len(observations) and isinstance(observations[0], Mapping | tuple):
                observations = [part.pick(observation) for observation in observations]
            pictures = np.asarray(observations)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(f"{wanted}: {brief(error)}.") from error
        if pictures.shape[1:] != self.shape:
            advice = " Put one observation in a list." if pictures.shape == self.shape else ""
            raise DataError(f"{wanted}, not {pictures.shape}.{advice}")
        return picture.cast(pictures)

    def _batch_features(self, observations: Any) -> np.ndarray:
        if hasattr(observations, "columns"):
            columns = [f"obs_{name}" for name in self.feature_names]
            if lacking := [name for name in columns if name not in observations.columns]:
                raise ValueError(f"the table lacks the columns {listing(lacking)}")
            return observations[columns].to_numpy()
        if self.parts[0].path and isinstance(observations, Mapping | tuple):
            arrays = [np.asarray(part.pick(observations)) for part in self.parts]
            sizes = [math.prod(part.shape) for part in self.parts]
            return np.hstack([a.reshape(len(a), size) for a, size in zip(arrays, sizes, strict=True)])
        if self.parts[0].path and len(observations) and isinstance(observations[0], Mapping | tuple):
            return np.stack([self.flatten(observation) for observation in observations])
        array = np.asarray(observations)
        if array.ndim and array.size != len(array) * len(self.features):
            advice = ", so put one observation in a list" if array.size == len(self.features) else ""
            raise ValueError(f"the shape is {array.shape}{advice}")
        return array.reshape(len(array), len(self.features))

    def to_json(self) -> dict[str, Any]:
        """The spec as JSON values, in the form that datasets and runs store."""
        return {
            "features": [
                {key: value for key, value in asdict(feature).items() if value or key not in ("labels", "stages")}
                for feature in self.features
            ],
            "parts": [{"path": list(part.path), "shape": list(part.shape)} for part in self.parts],
            "actions": {"kind": "discrete" if self.discrete else "continuous", **asdict(self.actions)},
            **({"picture": asdict(self.picture) | {"shape": list(self.picture.shape)}} if self.picture else {}),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The spec that was stored.

        Args:
            stored: What `to_json` returned.
        """
        actions = dict(stored["actions"])
        kind = {"discrete": DiscreteActions, "continuous": ContinuousActions}[actions.pop("kind")]
        typed(kind, actions)  # only a check, as it would turn whole bounds into floats
        return cls(
            typed(tuple[Feature, ...], stored["features"]),
            kind(**actions),
            typed(tuple[Part, ...], stored["parts"]),
            typed(Picture, stored["picture"]) if "picture" in stored else None,
        )


def outside_categories(values: np.ndarray, feature: Feature) -> np.ndarray:
    codes = values - feature.start
    return (codes < 0) | (codes >= (feature.categories or 0)) | (codes != np.round(codes))


def listing(names: Sequence[Any], most: int = 8) -> str:
    return ", ".join(map(str, names[:most])) + (", ..." if len(names) > most else "")


def _frozen(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _short(value: Any) -> str:
    if isinstance(value, tuple):
        return _short(value[0]) if len(value) == 1 else f"[{' '.join(map(_short, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def feature_order(wanted: Spec, given: Spec) -> np.ndarray | None:
    """Where each wanted feature is among the given: by name, or by position if either side is unnamed.

    Two pictures must be alike. Their order is that of the first axis of the wanted state, and so changes nothing.
    """
    if wanted.picture and given.picture:
        return np.arange(wanted.shape[0]) if wanted.unstacked().picture == given.unstacked().picture else None
    mine, theirs = wanted.flattened().feature_names, given.flattened().feature_names
    if sorted(mine) == sorted(theirs):
        position = {name: index for index, name in enumerate(theirs)}
        return np.array([position[name] for name in mine])
    if len(mine) == len(theirs) and [str(index) for index in range(len(mine))] in (mine, theirs):
        return np.arange(len(mine))
    return None
