"""Exact max-Q iteration over logged transitions."""

import numpy as np
from scipy import sparse

from action_gap.data.memory import Memory
from action_gap.errors import DataError, warn
from action_gap.spec import refuse_above
from action_gap.tabular.solving import fixed_point
from action_gap.tabular.table import TablePolicy

MAX_TABLE_CELLS = 50_000_000


def max_q_iteration(memory: Memory, gamma: float = 0.99) -> TablePolicy:
    """The optimal values of the MDP that the logs describe, for states made of whole numbers.

    Pairs that were never logged are worth -inf. A state that was reached but never left by an allowed action
    counts as 0.
    """
    actions = memory.spec.discrete_actions("Exact max-Q iteration").count
    gamma = memory.metadata.bootstrap_gamma(gamma)
    data = memory.transitions(gamma)
    visited = np.concatenate([data.observation, data.next_observation])
    if not len(visited):
        raise DataError("No row has a next observation or terminates, so there is nothing to iterate on.")
    if (visited != np.round(visited)).any():
        raise DataError("Exact max-Q iteration needs discrete states, and these are not whole numbers. Use --algo fqi.")
    states, index = np.unique(visited, axis=0, return_inverse=True)
    refuse_above(len(states) * actions, MAX_TABLE_CELLS, "state-action pairs")
    state, next_state = index.reshape(2, -1)
    pairs, pair, counts = np.unique(state * actions + data.action, return_inverse=True, return_counts=True)
    rewards = np.bincount(pair, data.reward) / counts
    next_allowed = None if memory.next_allowed is None else memory.next_allowed[memory.usable]
    arrival, owners, options = _arrivals(next_state, next_allowed, pairs, len(states), actions)
    arrivals = arrival.max() + 1
    moves = sparse.csr_array((data.discount / counts[pair], (pair, arrival)), shape=(len(pairs), arrivals))
    left, first_option = np.unique(owners, return_index=True)
    if dead_ends := len(np.unique(next_state[(data.discount > 0) & ~np.isin(arrival, left)])):
        warn(f"{dead_ends:,} state(s) were reached but never left in the logs. Their value is taken as 0.")

    def backup(q: np.ndarray) -> np.ndarray:
        values = np.zeros(arrivals)
        values[left] = np.maximum.reduceat(q[options], first_option)
        return rewards + moves @ values

    table = np.full(len(states) * actions, -np.inf)
    table[pairs] = fixed_point(backup, np.zeros(len(pairs)))
    return TablePolicy(memory.spec, states, table.reshape(-1, actions), memory.irresolution)


def _arrivals(
    next_state: np.ndarray, next_allowed: np.ndarray | None, pairs: np.ndarray, states: int, actions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An arrival is a next state with a mask, as one state may allow different actions at different times.

    Returns each row's arrival [N], and for every logged pair that an arrival allows, that arrival and the pair's index.
    """
    keys = next_state[:, None] if next_allowed is None else np.c_[next_state, np.packbits(next_allowed, axis=1)]
    _, first, arrival = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    is_logged = np.zeros(states * actions, bool)
    is_logged[pairs] = True
    offered = is_logged.reshape(states, actions)[next_state[first]]
    owners, action = np.nonzero(offered if next_allowed is None else offered & next_allowed[first])
    return arrival.ravel(), owners, np.searchsorted(pairs, next_state[first][owners] * actions + action)
