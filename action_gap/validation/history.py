"""Whether the features are the whole state. If they are, the past says nothing about a step's surprise."""

from typing import Any

import numpy as np

from action_gap.data.cross_fitting import unexplained
from action_gap.metrics.resampling import clustered_ratio
from action_gap.validation.outcomes import Advantages

KEYS = ("history_share", "history_matters")
_FEWEST_ROWS, _ROWS_A_FEATURE, _MOST_PAST_FEATURES, _MOST_PAST_ACTIONS = 500, 100, 200, 16
# The past also stands in for what a model gets wrong about the present, so a small share proves nothing.
_LEAST_SHARE, _LEAST_ERRORS = 0.02, 3


def check_history(found: Advantages) -> dict[str, Any]:
    """`KEYS`: the share of the outcomes' variance that the previous row explains beyond the state and the action."""
    rows = found.rows
    follows = np.append(False, (np.diff(rows.episode_ids) == 0) & (np.diff(rows.steps) == 1))
    if follows.sum() < max(_FEWEST_ROWS, _ROWS_A_FEATURE * len(rows.spec.features)):
        return dict.fromkeys(KEYS)
    now, before = np.flatnonzero(follows), np.flatnonzero(follows) - 1
    later, predicted = rows.select(follows), found.of_actions(rows.actions)
    commonest = np.argsort(-np.bincount(rows.actions), kind="stable")[:_MOST_PAST_ACTIONS]
    took = rows.actions[:, None] == commonest
    present = np.column_stack([predicted[now], took[now]])
    change = (rows.observations[now] - rows.observations[before])[:, :_MOST_PAST_FEATURES]
    past = np.column_stack([change, took[before], rows.rewards[before]])
    surprise = (found.realised - predicted)[now]
    without, with_past = (unexplained(later, surprise, more) for more in (present, np.hstack([present, past])))
    share = clustered_ratio(without**2 - with_past**2, found.realised[now] ** 2, later.episode_ids)
    return {
        "history_share": None if share.known is None else max(share.value, 0.0),
        "history_matters": bool(share.value > max(_LEAST_SHARE, _LEAST_ERRORS * share.error)),
    }


def history_warnings(checks: dict[str, Any]) -> list[str]:
    if not checks.get("history_matters"):
        return []
    return [
        f"The previous step explains {min(checks['history_share'], 1):.0%} of the variation in outcomes beyond the "
        "current one. So the features may not be the whole state, or the learner misses much of what they say. Either "
        "can bias the gaps. Add what is missing, such as earlier readings."
    ]
