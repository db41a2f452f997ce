"""Errors and intervals."""

import numpy as np

from action_gap.inference.estimate import plain_mean


def l1_l2(residuals: np.ndarray) -> tuple[float, float]:
    """The mean absolute and the mean squared residual.

    Args:
        residuals: Differences between predictions and their targets.
    """
    residuals = np.asarray(residuals, np.float64)
    return float(np.abs(residuals).mean()), float(np.square(residuals).mean())


def mean_interval(samples: np.ndarray) -> tuple[float, float | None, float | None]:
    """The mean, and the two ends of its 95% Student interval. With one sample, both ends are None.

    Args:
        samples: Independent measurements [N], such as the returns of episodes.
    """
    mean = plain_mean(samples)
    low, high = mean.interval(0.95) or (None, None)
    return mean.value, low, high
