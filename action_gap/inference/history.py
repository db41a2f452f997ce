"""Whether the features are the whole state. If they are, the past says nothing about a step's surprise."""

from typing import NamedTuple, Self

import numpy as np

from action_gap.inference.checks import FAILED, INCONCLUSIVE, PASSED, Advantages, judged
from action_gap.inference.estimate import UNKNOWN, Estimate, clustered_ratio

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
        rows = found.logs.decisions
        if rows.follows.sum() < max(_FEWEST_ROWS, _ROWS_A_FEATURE * rows.features.shape[1]):
            return cls(UNKNOWN if rows.follows.any() else None)
        return cls(_share(found))

    @property
    def matters(self) -> bool:
        return self.share is not None and bool(self.share.value > max(_LEAST_SHARE, _LEAST_ERRORS * self.share.error))

    def results(self, level: float) -> dict[str, str]:
        if self.share is None:
            return {}
        is_small = judged(self.share.interval(level), -np.inf, SMALL_SHARE) == PASSED
        return {"history": FAILED if self.matters else PASSED if is_small else INCONCLUSIVE}


def _share(found: Advantages) -> Estimate:
    rows = found.logs.decisions
    now = np.flatnonzero(rows.follows)
    later, predicted, before = found.logs.select(now), rows.of_taken(found.predicted), now - 1
    took = rows.actions[:, None] == np.argsort(-np.bincount(rows.actions), kind="stable")[:_MOST_PAST_ACTIONS]
    present = np.column_stack([predicted[now], took[now]])
    change = (rows.features[now] - rows.features[before])[:, :_MOST_PAST_FEATURES]
    past = np.column_stack([change, took[before], rows.rewards[before]])
    surprise = (found.realised - predicted)[now]
    without, with_past = (later.unexplained(surprise, more) for more in (present, np.hstack([present, past])))
    # A fit to the present that does worse than none must not count for the past.
    without = min(without, surprise - surprise.mean(), key=np.linalg.norm)
    return clustered_ratio(without**2 - with_past**2, found.realised[now] ** 2, rows.clusters[now])
