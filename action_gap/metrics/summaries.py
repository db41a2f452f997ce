"""Errors and intervals."""

import numpy as np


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
    from scipy.special import stdtrit

    mean = float(np.mean(samples))
    if len(samples) < 2:
        return mean, None, None
    half = float(stdtrit(len(samples) - 1, 0.975) * np.std(samples, ddof=1) / np.sqrt(len(samples)))
    return mean, mean - half, mean + half
