"""Changing current practice only where the evidence is strong (after Laroche et al. 2019)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.ensemble.verdicts import DECIDED
from action_gap.errors import DataError
from action_gap.policy import Policy

if TYPE_CHECKING:
    from action_gap.ensemble.policy import MembersPolicy


class CautiousPolicy(Policy):
    """A policy that takes the best action where it is decided, and otherwise does as the logged behaviour does.

    `MembersPolicy.cautious` makes one.
    """

    def __init__(self, members: "MembersPolicy", level: float, seed: int) -> None:
        self.spec, self.irresolution = members.spec, members.irresolution
        self._members, self._level, self._rng = members, level, np.random.default_rng(seed)

    def act(self, observations: Any, allowed: Any = None, *, usual: Any = None) -> np.ndarray:
        """The policy's actions [B, ...], each ready for the environment's `step`.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            allowed: A flag for each action, either [B, A] or one row [A] for all observations.
            usual: The index [B] of the action that current practice would take, which is kept unless another is
                decided. By default it is drawn from an estimate of the logged behaviour, which may do worse than that.
        """
        (features, mask, unknown), actions = self._members._read(observations, allowed), self.spec.discrete_actions("")
        usual = self._drawn(features, mask) if usual is None else np.asarray(usual)
        if usual.shape != (len(features),) or not np.isin(usual, np.arange(actions.count)).all():
            raise DataError(f"usual needs an action's index, from 0 to {actions.count - 1}, for each observation.")
        usual = usual.astype(np.int64)
        if mask is not None and not mask[np.arange(len(mask)), usual].all():
            raise DataError("usual has an action that allowed forbids. Give the action that practice would take there.")
        return actions.decode(np.where(unknown, usual, self._overruled(features, mask, usual)))

    def choose(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        return self._overruled(features, allowed, self._drawn(features, allowed))

    def _drawn(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        evidence = self._members._evidence
        chances = evidence.chances(features, allowed)
        totals = np.cumsum(chances * (chances >= np.minimum(evidence.cuts, chances.max(axis=1, keepdims=True))), axis=1)
        return (self._rng.random((len(features), 1)) * totals[:, -1:] >= totals).sum(axis=1)

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self.choose(features)

    def _overruled(self, features: np.ndarray, allowed: np.ndarray | None, usual: np.ndarray) -> np.ndarray:
        found = self._members.gap_intervals(features, allowed, level=self._level)
        return np.where(found.verdict == DECIDED, found.best, usual)
