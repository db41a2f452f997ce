"""The noise that a planner averages over: for each action and region, a few weighted residuals that stand for all."""

import warnings
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.spatial import KDTree

OUTCOMES = 8
_ROWS_PER_REGION = 500
_MOST_REGIONS = 100
_PROBES = 2000


class Noise(NamedTuple):
    """Region r serves the states of `actions[r]` that are nearest its centre [R, D].

    There, the model's next state is off by one of the `shifts` [R, OUTCOMES, D], with the `chances` [R, OUTCOMES].
    """

    actions: np.ndarray
    centres: np.ndarray
    shifts: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(
        cls, states: np.ndarray, actions: np.ndarray, residuals: np.ndarray, every: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """From the rows after which the episode went on. Those of `every` action that have none get no noise."""
        regions = []
        for action in every:
            rows = rng.permutation(np.flatnonzero(actions == action))[: _ROWS_PER_REGION * _MOST_REGIONS]
            own, errors = (part[rows] if len(rows) else np.zeros((1, states.shape[1])) for part in (states, residuals))
            centres, labels = _clusters(own, max(len(rows) // _ROWS_PER_REGION, 1), rng)
            regions += [(action, centres[at], *_outcomes(errors[labels == at], rng)) for at in np.unique(labels)]
        return cls(*map(np.array, zip(*regions, strict=True)))

    def near(self, states: np.ndarray, action: int) -> np.ndarray:
        """Each state's region [B]."""
        own = np.flatnonzero(self.actions == action)
        return own[vq(states, self.centres[own])[0]] if len(states) else own[:0]

    def sample(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        regions = np.zeros(len(states), int)
        for action in np.unique(actions):
            regions[actions == action] = self.near(states[actions == action], action)
        drawn = (rng.random((len(states), 1)) > self.chances[regions, :-1].cumsum(axis=1)).sum(axis=1)
        return self.shifts[regions, drawn]


def unshared_error(states: np.ndarray, actions: np.ndarray, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For some rows, the part [P, M] of their errors that the nearest row with the same action does not share.

    That part is noise. A model that is merely unfinished errs alike at neighbours.
    """
    parts = [np.zeros((1, errors.shape[1]))]
    for action in np.unique(actions):
        if len(rows := rng.permutation(np.flatnonzero(actions == action))) > 1:
            probes = np.arange(_PROBES * len(rows) // len(actions) + 1)[: len(rows)]
            first, second = KDTree(states[rows]).query(states[rows[probes]], 2)[1].T
            parts.append(errors[rows[probes]] - errors[rows[np.where(first == probes, second, first)]])
    return np.concatenate(parts) / 2**0.5


def _outcomes(errors: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Cluster centres, which give a rare jump its own, stretched to the errors' variance. The model has the mean."""
    errors = errors - errors.mean(axis=0)
    centres, labels = _clusters(errors, OUTCOMES, rng)
    shifts, chances = np.zeros((OUTCOMES, errors.shape[1])), np.bincount(labels, minlength=OUTCOMES) / len(errors)
    shifts[: len(centres)] = centres
    spread = np.sqrt(chances @ np.square(shifts))
    return shifts * np.divide(errors.std(axis=0), spread, out=np.ones_like(spread), where=spread > 0).clip(
        max=2
    ), chances


def _clusters(points: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
        return kmeans2(points, min(most, len(np.unique(points.round(9), axis=0))), minit="++", rng=rng)
