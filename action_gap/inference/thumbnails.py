"""Pictures as features, for the statistics that model the behaviour and look for similar states."""

import math
from typing import Any

import numpy as np

from action_gap.pictures import chunks
from action_gap.spec import MAX_FEATURES

_MOST_VALUES = 512


def thumbnail_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The longest axis is halved until there are few enough values. A small grid stays as it is."""
    sides = list(shape)
    while math.prod(sides) > _MOST_VALUES:
        sides[np.argmax(sides)] = math.ceil(max(sides) / 2)
    return tuple(sides)


def features_of(states: Any) -> np.ndarray:
    """Features [B, D] as they are, and pictures [B, ...] as the means of blocks of their values."""
    if states.ndim == 2 and states.shape[1] <= MAX_FEATURES:
        return states
    sides = thumbnail_shape(states.shape[1:])
    features, done = np.empty((len(states), math.prod(sides)), np.float32), 0
    for chunk in chunks(states):
        for axis, side in enumerate(sides, 1):
            if side < chunk.shape[axis]:
                blocks = np.array_split(chunk, side, axis)
                chunk = np.stack([block.mean(axis, np.float32) for block in blocks], axis)
        features[done : done + len(chunk)] = chunk.reshape(len(chunk), -1)
        done += len(chunk)
    return features
