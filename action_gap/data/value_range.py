"""The values that a dataset's rewards allow, and the level that they lie around."""

import math

import numpy as np

from action_gap.data.transitions import Transitions

# In standard deviations. Nearer to 0, networks fit rewards well as they are.
_FAR = 3


def value_range(data: Transitions, slack: float = 0.0) -> tuple[float, float]:
    """The lowest and highest value of any sequence of these transitions, each reward changed by up to `slack`.

    No sequence does better or worse than one transition repeated for as long as it can be: once if it terminates, and
    otherwise for ever. Undiscounted, the latter is worth an infinite amount, unless its reward is 0.
    """
    if not len(data.reward):
        return -math.inf, math.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = 1 / (1 - data.discount)
        low, high = (
            np.where(reward == 0, 0.0, reward * reach) for reward in (data.reward - slack, data.reward + slack)
        )
    return float(low.min()), float(high.max())


def value_level(data: Transitions) -> float:
    """A constant worth taking out of every value, or 0. Each reward then gives up `1 - discount` times as much.

    Where only some rows terminate, a constant in the rewards is a reason to live longer, and so a part of the gaps.
    """
    shares, ends = 1 - data.discount, data.discount == 0
    if not shares.any() or (ends.any() and not ends.all()):
        return 0.0
    logged = data.reward.sum() / shares.sum()
    remainders = data.reward - logged * shares
    if not is_far_from_zero(data.reward.mean(), remainders):
        return 0.0
    # Networks fit best when values end up near 0, and a good policy earns more than the logs did.
    return float(logged + min(remainders.std(), remainders.max()) / shares.mean())


def is_far_from_zero(mean: float, remainders: np.ndarray) -> bool:
    """Rewards that are all equal leave nothing to scale a network by, so a small one stays where it is."""
    return bool(abs(mean) > (_FAR * remainders.std() or 1.0))
