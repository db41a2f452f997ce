"""The allowed actions that a Gymnasium environment reports in `info["action_mask"]`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from action_gap.errors import DataError

KEY = "action_mask"


def read_masks(infos: Sequence[Mapping[str, Any]], space: gym.Space, expected: bool = False) -> Any:
    """Booleans [B, A], or None if there is no mask and none is `expected`. An info without one allows nothing."""
    if not expected and (KEY not in infos[0] or not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)):
        return None
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)  # type: ignore[attr-defined]
    return np.array([_mask(info[KEY], sizes) if KEY in info else np.zeros(sizes.prod(), bool) for info in infos])


def _mask(given: Any, sizes: np.ndarray) -> np.ndarray:
    """An action with several parts has flags for each part, and is allowed if all its parts are."""
    flags = np.hstack(given) if isinstance(given, tuple) else np.ravel(given)
    if len(flags) != sizes.sum() or ((flags != 0) & (flags != 1)).any():
        raise DataError(f"The environment's {KEY} must hold {sizes.sum()} flags, each 1 or 0, not {str(given)[:60]}.")
    if len(sizes) == 1:
        return flags == 1
    return functools.reduce(np.logical_and.outer, np.split(flags == 1, np.cumsum(sizes)[:-1])).ravel()


def refuse_dead_ends(allowed: np.ndarray | None) -> None:
    if allowed is not None and not allowed.any(axis=-1).all():
        raise DataError(
            f"The environment's {KEY} is missing, or allows none of the policy's actions, in an episode that has not "
            "ended. Give it at every step, and end an episode in which nothing can be done."
        )
