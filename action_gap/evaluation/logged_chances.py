"""The behaviour's chance of each logged action: as the logs record it, or else estimated."""

from functools import cached_property
from typing import Any

import numpy as np

from action_gap.data.decisions import decisions_of
from action_gap.data.downsampling import decision_rows
from action_gap.data.memory import Memory
from action_gap.evaluation.logged_paths import CERTAIN, NoEstimate
from action_gap.inference.nuisances import Nuisances
from action_gap.inference.overlap import Overlap

KEYS = ("probabilities", "overlap")
# An estimate below this is mostly its own error, and would give one row all the weight.
_LEAST_ESTIMATE = 0.25


class LoggedChances:
    def __init__(self, rows: Memory) -> None:
        self.rows = rows
        self.is_recorded = "action_prob" in rows._columns.extras

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap(Nuisances.of(decisions_of(self.rows, 1.0), 0))

    def describe(self) -> dict[str, Any]:
        """`KEYS`, for discrete actions."""
        overlap = self.overlap.variety._asdict()
        return {"probabilities": "logged" if self.is_recorded else "estimated", "overlap": overlap}

    def of_decisions(self) -> np.ndarray:
        """The chance [N] of each row's action given all that came before it. It is 1 while a decision is held."""
        rows, metadata = self.rows, self.rows.metadata
        if not rows.spec.discrete:
            raise NoEstimate("a policy with one continuous action for each state never matches a logged action")
        if metadata.hold % metadata.irresolution and metadata.irresolution % metadata.hold:
            raise NoEstimate("the data's windows cut across the behaviour's decisions")
        chances = rows.extras["action_prob"] if self.is_recorded else self._estimates()
        if chances.dtype.kind not in "iuf":
            raise NoEstimate("action_prob does not hold numbers")
        chances = np.where(decision_rows(rows.steps, metadata), chances, 1.0)
        if (bad := ~((chances > 0) & (chances <= 2 - CERTAIN))).any():
            row = int(bad.argmax())
            raise NoEstimate(
                f"action_prob is missing, 0 or above 1 on {bad.sum():,} row(s), such as step {rows.steps[row]} of "
                f"episode {rows.episode_ids[row]}"
            )
        return chances

    def ratios(self, follows: np.ndarray) -> np.ndarray:
        """For single steps [N], of a policy whose action is the logged one where it `follows`.

        Recorded chances serve if they always left it a choice. Otherwise, it is enough that similar states did.
        """
        try:
            recorded = self.of_decisions()
        except NoEstimate:
            return follows / self._estimates()
        return follows / (self._estimates() if (recorded[~follows] >= CERTAIN).any() else recorded)

    def _estimates(self) -> np.ndarray:
        taken = self.overlap.nuisances.behaviour.estimated[np.arange(len(self.rows)), self.rows.actions]
        return taken.clip(min=_LEAST_ESTIMATE * self.overlap.least)
