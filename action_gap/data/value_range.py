"""The values that a dataset's rewards allow."""

import math

import numpy as np

from action_gap.data.transitions import Transitions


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
