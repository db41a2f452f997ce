"""Whether the features are the whole state. If they are, the past says nothing about a step's surprise."""

from typing import Any, NamedTuple, Self

import numpy as np

from action_gap.data.cross_fitting import unexplained
from action_gap.inference.estimate import Estimate, clustered_ratio
from action_gap.validation.outcomes import Advantages
from action_gap.validation.results import FAILED, INCONCLUSIVE, PASSED, judged

KEYS = ("history_share", "history_matters")
_FEWEST_ROWS, _ROWS_A_FEATURE, _MOST_PAST_FEATURES, _MOST_PAST_ACTIONS = 500, 100, 200, 16
# The past also stands in for what a model gets wrong about the present, so a small share proves nothing.
_LEAST_SHARE, _LEAST_ERRORS = 0.02, 3
# It passes if it is shown to be below this.
SMALL_SHARE = 0.05


class History(NamedTuple):
    """The `share` of the outcomes' variance that the previous row explains beyond the state and the action.

    It is None where no row has a previous one.
    """

    share: Estimate | None

    @classmethod
    def of(cls, found: Advantages) -> Self:
        rows = found.rows
        follows = np.append(False, (np.diff(rows.episode_ids) == 0) & (np.diff(rows.steps) == 1))
        if follows.sum() < max(_FEWEST_ROWS, _ROWS_A_FEATURE * len(rows.spec.features)):
            return cls(Estimate(np.nan, np.nan, 0) if follows.any() else None)
        return cls(_share(found, follows))

    @property
    def matters(self) -> bool:
        return self.share is not None and bool(self.share.value > max(_LEAST_SHARE, _LEAST_ERRORS * self.share.error))

    def figures(self) -> dict[str, Any]:
        """`KEYS`."""
        if self.share is None or self.share.known is None:
            return dict.fromkeys(KEYS)
        return {"history_share": max(self.share.value, 0.0), "history_matters": self.matters}

    def results(self, level: float) -> dict[str, str]:
        if self.share is None:
            return {}
        is_small = judged(self.share.interval(level), -np.inf, SMALL_SHARE) == PASSED
        return {"history": FAILED if self.matters else PASSED if is_small else INCONCLUSIVE}


def _share(found: Advantages, follows: np.ndarray) -> Estimate:
    rows = found.rows
    now, before = np.flatnonzero(follows), np.flatnonzero(follows) - 1
    later, predicted = rows.select(follows), found.of_actions(rows.actions)
    commonest = np.argsort(-np.bincount(rows.actions), kind="stable")[:_MOST_PAST_ACTIONS]
    took = rows.actions[:, None] == commonest
    present = np.column_stack([predicted[now], took[now]])
    change = (rows.observations[now] - rows.observations[before])[:, :_MOST_PAST_FEATURES]
    past = np.column_stack([change, took[before], rows.rewards[before]])
    surprise = (found.realised - predicted)[now]
    without, with_past = (unexplained(later, surprise, more) for more in (present, np.hstack([present, past])))
    return clustered_ratio(without**2 - with_past**2, found.realised[now] ** 2, later.episode_ids)


def history_warnings(checks: dict[str, Any]) -> list[str]:
    if not checks.get("history_matters"):
        return []
    return [
        f"The previous step explains {min(checks['history_share'], 1):.0%} of the variation in outcomes beyond the "
        "current one. So the features may not be the whole state, or the learner misses much of what they say. Either "
        "can bias the gaps. Add what is missing, such as earlier readings."
    ]
