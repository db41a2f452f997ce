"""The states that value iteration runs on, and interpolation between them."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from action_gap.offline.planner.noise import Noise
from action_gap.offline.planner.simulator import Simulator

_NEIGHBOURS = 8
_ROLLOUT_STEPS = 20
_SWITCH_CHANCE = 0.2
_CHUNK = 8192


def explore(
    simulator: Simulator,
    noise: Noise | None,
    logged: np.ndarray,
    actions: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """About `count` states on short model rollouts from logged ones, with random actions that tend to persist."""
    states = logged[rng.integers(len(logged), size=count // _ROLLOUT_STEPS + 1)]
    action, visited = rng.choice(actions, len(states)), []
    for _ in range(_ROLLOUT_STEPS):
        shifts = noise.sample(states, action, rng) if noise else 0
        states, _, goes_on = simulator.step(states, action)
        states = np.clip(states + shifts, *simulator.bounds)
        action = np.where(rng.random(len(states)) < _SWITCH_CHANCE, rng.choice(actions, len(states)), action)
        states, action = states[goes_on], action[goes_on]
        visited.append(states)
    return np.concatenate(visited)


def thin(states: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The first state in each cell, at about the finest size of cell that leaves at most `most`."""
    hashes = rng.integers(2**62, size=states.shape[1])  # one number per cell; overflow wraps harmlessly
    too_fine, coarse, kept = 1e-4, 1e2, np.zeros(1, int)
    for _ in range(10):
        size = np.sqrt(too_fine * coarse)
        first = np.unique(np.floor(states / size).astype(np.int64) @ hashes, return_index=True)[1]
        if len(first) > most:
            too_fine = size
        else:
            coarse, kept = size, first
    # In the tree's order, neighbours in space are neighbours in memory, which speeds up every sweep.
    return states[kept][KDTree(states[kept]).indices]


def interpolation(tree: KDTree, queries: np.ndarray) -> sparse.csr_array:
    """Weights [B, mesh]. None is negative and each row sums to 1, so value iteration still contracts."""
    chunks = [_weights(tree, queries[first : first + _CHUNK]) for first in range(0, max(len(queries), 1), _CHUNK)]
    neighbours, weights = map(np.concatenate, zip(*chunks, strict=True))
    row_starts = np.arange(len(queries) + 1, dtype=np.int32) * neighbours.shape[1]
    return sparse.csr_array((weights.ravel(), neighbours.ravel(), row_starts), shape=(len(queries), tree.n))


def _weights(tree: KDTree, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse-square weights, then tilted so that the neighbours' weighted mean falls on the query.

    Without the tilt each step is displaced by about the spacing of the mesh, which rivals an action's effect.
    """
    distances, neighbours = tree.query(queries, range(1, min(_NEIGHBOURS, tree.n) + 1))
    radius = distances[:, -1:] + 1e-12
    offsets = (tree.data[neighbours] - queries[:, None]) / radius[..., None]
    weights = (distances / radius + 1e-3) ** -2
    weights /= weights.sum(axis=1, keepdims=True)
    ridge = 1e-3 * np.eye(tree.m)  # states often lie on a surface, such as a cosine and sine's circle
    for _ in range(3):
        displacement = weights[:, None] @ offsets
        centred = offsets - displacement
        covariance = (centred * weights[..., None]).mT @ centred + ridge
        tilt = (centred @ np.linalg.solve(covariance, displacement.mT))[..., 0]
        weights = np.maximum(weights * (1 - tilt), 0)
        weights /= weights.sum(axis=1, keepdims=True)
    return neighbours.astype(np.int32), weights
