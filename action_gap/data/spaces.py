"""Gymnasium's spaces as a `Spec`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import Space, spaces

from action_gap.errors import DataError
from action_gap.spec import (
    MAX_ACTIONS,
    MAX_FEATURES,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Part,
    Picture,
    Spec,
    refuse_above,
)


def spec_from_spaces(observation_space: Space, action_space: Space, feature_names: Sequence[str] | None = None) -> Spec:
    """The `Spec` of a Gymnasium environment.

    Args:
        observation_space: Its observation space. A Dict's keys are sorted, so their order never matters.
        action_space: Its action space.
        feature_names: A name for each feature of the flattened observation. With them, a picture is features too.
    """
    leaves = list(_leaves(observation_space))
    pictures = [_picture(part, space) for part, space in leaves]
    if len(leaves) == 1 and pictures[0] and feature_names is None:
        return Spec((), _actions(action_space), (leaves[0][0],), pictures[0])
    count = sum(math.prod(part.shape) for part, _ in leaves)
    if count > MAX_FEATURES and len(leaves) > 1 and any(pictures):
        path = "".join(f"[{key!r}]" for key in leaves[list(map(bool, pictures)).index(True)][0].path)
        raise DataError(
            f"The observation has a picture beside other parts. Such a mixture is stored as features, up to "
            f"{MAX_FEATURES:,} of them, and this one has {count:,}. Keep only the picture, observation{path}, as "
            "gymnasium.wrappers.FilterObservation does, or add the rest to it as channels with TransformObservation."
        )
    refuse_above(count, MAX_FEATURES, "observation features")
    features = [feature for part, space in leaves for feature in _features(part, space)]
    if feature_names is not None:
        if len(feature_names) != len(features):
            raise DataError(f"There are {len(features)} features, but {len(feature_names)} names.")
        features = [replace(feature, name=name) for feature, name in zip(features, feature_names, strict=True)]
    return Spec(tuple(features), _actions(action_space), tuple(part for part, _ in leaves))


def feature_bounds(observation_space: Space) -> np.ndarray:
    """The low and high [D, 2] of each feature. Infinite where the space gives none, and for categories."""
    return np.concatenate(
        [
            np.stack([space.low.ravel(), space.high.ravel()], axis=1)
            if isinstance(space, spaces.Box)
            else np.tile([-np.inf, np.inf], (math.prod(part.shape), 1))
            for part, space in _leaves(observation_space)
        ],
        dtype=np.float64,
    )


def _leaves(space: Space, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Part, Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _leaves(member, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield Part(path, tuple(map(int, space.shape or ()))), space
    else:
        where = "".join(f"[{key!r}]" for key in path)
        way = "Leave it out with gymnasium.wrappers.FilterObservation, or turn" if path else "Turn"
        raise DataError(
            f"{type(space).__name__} observations are not supported{f', and observation{where} is one' * bool(path)}. "
            f"{way} it into a Box, Discrete, Tuple or Dict with gymnasium.wrappers.TransformObservation."
        )


def _picture(part: Part, space: Space) -> Picture | None:
    """The numbers of a MultiDiscrete are labels and not amounts, so they stay features while they fit."""
    is_labels = isinstance(space, spaces.MultiDiscrete) and math.prod(part.shape) <= MAX_FEATURES
    return None if is_labels else Picture.of(part.shape, space.dtype)


def _ranges(space: Space) -> list[range] | None:
    """The values that each element of a discrete space may take."""
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start + space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    return None


def _features(part: Part, space: Space) -> list[Feature]:
    names = part.feature_names()
    if ranges := _ranges(space):
        return [Feature(name, len(values), values.start) for name, values in zip(names, ranges, strict=True)]
    return [Feature(name) for name in names]


def _actions(space: Space) -> DiscreteActions | ContinuousActions:
    if ranges := _ranges(space):
        refuse_above(math.prod(map(len, ranges)), MAX_ACTIONS, "discrete actions")
        return DiscreteActions(tuple(np.reshape(value, space.shape or ()) for value in itertools.product(*ranges)))
    if isinstance(space, spaces.Box):
        low, high = (
            tuple(float(bound) if np.isfinite(bound) else None for bound in side.flat)
            for side in (space.low, space.high)
        )
        return ContinuousActions(tuple(map(str, range(len(low)))), low, high, space.shape)
    raise DataError(f"{type(space).__name__} actions are not supported. Use Discrete, MultiDiscrete or Box.")
