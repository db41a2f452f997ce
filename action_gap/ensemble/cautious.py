"""Changing current practice only where the evidence is strong (after Laroche et al. 2019)."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from action_gap.ensemble.verdicts import Evidence
from action_gap.errors import DataError
from action_gap.policy import Policy
from action_gap.spec import DiscreteActions, Spec


class Advised(NamedTuple):
    """For each state [B]: the `action`, or -1 to keep the usual one, and the `finding` that says so, from 1, or 0."""

    action: np.ndarray
    finding: np.ndarray


class Adviser(Protocol):
    spec: Spec
    irresolution: int
    _evidence: Evidence

    def _read(self, observations: Any, allowed: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]: ...

    def _advice(self, features: np.ndarray, allowed: np.ndarray | None, level: float) -> Advised: ...


class CautiousPolicy(Policy):
    """A policy that follows the decided verdicts and the findings, and otherwise does as the logged behaviour does.

    `MembersPolicy.cautious` makes one.

    A finding gives no advice where the logs did not try its action, where a feature lies over a tenth of its range
    outside the logs, or where members that have passed their check value its action below the practice.
    """

    def __init__(self, adviser: Adviser, level: float, seed: int) -> None:
        self.spec, self.irresolution = adviser.spec, adviser.irresolution
        self._adviser, self._level, self._rng = adviser, level, np.random.default_rng(seed)

    def act(self, observations: Any, allowed: Any = None, *, usual: Any = None) -> np.ndarray:
        """The policy's actions [B, ...], each ready for the environment's `step`.

        Args:
            observations: A batch of observations, in any form that `Spec.flatten_batch` takes. A fitted policy also
                takes a DataFrame with the columns that its dataset was imported from.
            allowed: A flag for each action, either [B, A] or one row [A] for all observations.
            usual: The action [B] that current practice would take, which is kept unless another is advised. Give its
                index or, if no label could be taken for an index, its label. By default it is drawn from an estimate of
                the logged behaviour, which may do worse than that.
        """
        (features, mask, unknown), actions = self._adviser._read(observations, allowed), self.spec.discrete_actions("")
        usual = self._drawn(features, mask) if usual is None else _indices(np.asarray(usual), actions, len(features))
        if mask is not None and not mask[np.arange(len(mask)), usual].all():
            raise DataError("usual has an action that allowed forbids. Give the action that practice would take there.")
        return actions.decode(np.where(unknown, usual, self._overruled(features, mask, usual)))

    def choose(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        return self._overruled(features, allowed, self._drawn(features, allowed))

    def _drawn(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        evidence = self._adviser._evidence
        chances = evidence.chances(features, allowed)
        totals = np.cumsum(chances * (chances >= np.minimum(evidence.cuts, chances.max(axis=1, keepdims=True))), axis=1)
        return (self._rng.random((len(features), 1)) * totals[:, -1:] >= totals).sum(axis=1)

    def decide(self, features: np.ndarray) -> np.ndarray:
        return self.choose(features)

    def _overruled(self, features: np.ndarray, allowed: np.ndarray | None, usual: np.ndarray) -> np.ndarray:
        advised = self._adviser._advice(features, allowed, self._level).action
        return np.where(advised >= 0, advised, usual)


def _indices(usual: np.ndarray, actions: DiscreteActions, rows: int) -> np.ndarray:
    """Labels such as 1 and 2 are never read as labels, or a batch's meaning would depend on which of them it held."""
    known: dict[Any, int] = {index: index for index in range(actions.count)}
    if all(known.get(label, index) == index for index, label in enumerate(actions.values)):
        known |= {label: index for index, label in enumerate(actions.values)}
    if usual.shape != (rows,) or not all(each in known for each in usual.tolist()):
        raise DataError(
            f"usual needs an action's index, from 0 to {actions.count - 1}, for each observation. In that order, the "
            f"actions are {actions.describe()}."
        )
    return np.array([known[each] for each in usual.tolist()], np.int64)
