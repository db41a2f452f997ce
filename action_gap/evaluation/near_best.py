"""What a policy that values continuous actions says of the best action, the logged one, and those nearly as good."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from action_gap.errors import DataError, warn
from action_gap.metrics.shortfalls import climb, reach
from action_gap.options import POSITIVE, option
from action_gap.policy import ContinuousValuePolicy

TOLERANCE = option(
    None,
    POSITIVE,
    "For continuous actions, the loss of value within which an action is nearly best, in reward units. "
    "[default: a tenth of the logged actions' median shortfall]",
)
NO_CRITIC = (
    "the policy has continuous actions and holds no critic to value them. Fit a new run of model, td3bc or iql, "
    "or cut the actions up with --bins N."
)
_DEFAULT_TOLERANCE = 0.1  # of the median shortfall
_SCATTERED_STARTS = 8
_FEW_OUTSIDE = 0.05


@dataclass(frozen=True)
class NearBest:
    """Along each dimension, actions from `low` to `high` [B, A] are within `tolerance` of the `best`."""

    best: np.ndarray
    best_values: np.ndarray
    logged_values: np.ndarray
    shortfalls: np.ndarray
    low: np.ndarray
    high: np.ndarray
    tolerance: float


def near_best(
    policy: ContinuousValuePolicy, features: np.ndarray, logged: np.ndarray, tolerance: float | None
) -> NearBest:
    """The default `tolerance` is a tenth of the median shortfall, so that it does not depend on the rewards' units."""
    _warn_of_strange_actions(policy, logged)
    best, best_values = best_actions(policy, features, logged)
    logged_values = policy.action_values(features, logged)
    shortfalls = np.maximum(best_values - logged_values, 0.0)
    if not np.isfinite(shortfalls).all():
        raise DataError("The policy's action values are not all finite, so it has no shortfalls. Fit it again.")
    tolerance = _DEFAULT_TOLERANCE * float(np.median(shortfalls)) if tolerance is None else tolerance
    worth = partial(_worth, policy, features)
    low, high = (reach(worth, best, best_values - tolerance, limit) for limit in policy.trusted_range(features))
    return NearBest(best, best_values, logged_values, shortfalls, low, high, tolerance)


def best_actions(
    policy: ContinuousValuePolicy, features: np.ndarray, *guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The actions [B, A] that it values most among those at which it can be trusted, and their values [B]."""
    low, high = policy.trusted_range(features)
    shares = np.random.default_rng(0).random((_SCATTERED_STARTS, low.shape[1]))
    starts = [policy.decide(features), *guesses, *(low + share * (high - low) for share in shares)]
    return climb(partial(_worth, policy, features), starts, (high - low) / 4, low, high)


def _worth(policy: ContinuousValuePolicy, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.asarray(policy._action_values(features, actions.astype(np.float32)), np.float64) + policy._offset


def _warn_of_strange_actions(policy: ContinuousValuePolicy, logged: np.ndarray) -> None:
    low, high = policy.action_range
    if ((logged < low) | (logged > high)).any(axis=1).mean() > _FEW_OUTSIDE:
        warn(
            f"Over {_FEW_OUTSIDE:.0%} of these logged actions lie outside the range that the policy learned from, so "
            "their values and shortfalls are guesses."
        )
