"""The same rows with their pictures stacked for a policy, flattened into features, or folded back from features."""

import math
from dataclasses import replace

import numpy as np

from action_gap import pictures
from action_gap.data.columns import Columns
from action_gap.data.episodes import continued, positions
from action_gap.errors import DataError
from action_gap.pictures import Pictures, Stacking
from action_gap.spec import Picture


def stacked(columns: Columns, given: Picture, wanted: Picture, irresolution: int) -> Columns:
    """No stack reaches past an episode's start, or past rows that were filtered out: it repeats its oldest picture."""
    if given == wanted:
        return columns
    left, reached = columns.observation, columns.next_observation
    if given.frames > 1:
        if left.stacking.axis or left.stacking.count % given.frames:
            left, reached = pictures.restacked([left, reached], Stacking(given.frames))
        # A shorter stack is cut from a longer one, and so needs no other row.
        kept = wanted.frames if wanted.frames < given.frames and wanted.every == given.every else 1
        count = left.stacking.count // given.frames * kept
        shape = (kept, *given.shape) if kept > 1 else given.shape
        left, reached = (
            Pictures(each.frames, each.numbers[:, -count:], Stacking(count), shape) for each in (left, reached)
        )
    if wanted.frames > 1 and left.each_shape == wanted.shape:
        if wanted.every % irresolution:
            raise DataError(
                f"The model stacks pictures that are {wanted.every} step(s) apart, and the dataset's irresolution is "
                f"{irresolution}. Use the original dataset."
            )
        if left.stacking.axis:  # only along the first axis is a stack of stacks one run of frames
            left, reached = pictures.restacked([left, reached], Stacking())
        rows = np.arange(len(columns))[:, None]
        first = rows - positions(~np.roll(continued(columns), 1))[:, None]
        back = np.arange(wanted.frames - 1, -1, -1) * (wanted.every // irresolution)
        now, earlier = (left.numbers[np.maximum(at, first)] for at in (rows - back, rows + 1 - back[:-1]))
        later = np.concatenate([earlier, reached.numbers[:, None]], axis=1)
        later[pictures.unknown(reached)] = -1
        stacking, shape = Stacking(now[0].size), (wanted.frames, *wanted.shape)
        left, reached = (Pictures(left.frames, each.reshape(len(each), -1), stacking, shape) for each in (now, later))
    return replace(columns, observation=left, next_observation=reached)


def as_features(columns: Columns) -> Columns:
    """Any pictures as a feature for each value."""
    if not isinstance(columns.observation, Pictures):
        return columns
    left, reached = (
        pictures.forgotten(np.asarray(each, np.float32).reshape(-1, math.prod(each.shape[1:])), pictures.unknown(each))
        for each in (columns.observation, columns.next_observation)
    )
    return replace(columns, observation=left, next_observation=reached)


def as_pictures(columns: Columns, picture: Picture) -> Columns:
    """For features that are the values of such a picture."""
    known, shape = pictures.known_or(columns.next_observation, columns.observation), (-1, *picture.shape)
    left, reached = pictures.held(columns.observation.reshape(shape), known.reshape(shape), picture.cast)
    reached = pictures.forgotten(reached, pictures.unknown(columns.next_observation))
    return replace(columns, observation=left, next_observation=reached)
