"""Masks of allowed actions as a log gives them: which action each flag is for, and what the next state allows."""

from dataclasses import replace

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.episodes import continued
from action_gap.errors import DataError
from action_gap.pictures import Pictures, digests, unknown
from action_gap.spec import ContinuousActions, DiscreteActions, listing


def actions_in_order(logged: DiscreteActions | ContinuousActions, flags: int) -> DiscreteActions:
    """The actions that a row's flags stand for, judging by the logged ones. Some may never have been taken."""
    if not isinstance(logged, DiscreteActions):
        raise DataError("Only discrete actions can be allowed or forbidden, and these are continuous.")
    if logged.count == flags:
        return logged
    if set(logged.values) <= set(range(flags)):
        return DiscreteActions(tuple(range(flags)))
    raise DataError(
        f"There are {flags:,} flags a row, and the log takes {logged.count:,} actions ({listing(logged.values)}), so "
        "it is unclear which flag is whose. Give a flag for each action, and either number the actions from 0 or "
        "name each flag's column after its action, as in allowed_wait."
    )


def renumbered(indices: np.ndarray, given: DiscreteActions, wanted: DiscreteActions) -> np.ndarray:
    """Indices [N] into `given` as indices into `wanted`, which has all its actions."""
    return _places(given, wanted)[indices]


def reordered(mask: np.ndarray | None, given: DiscreteActions, wanted: DiscreteActions) -> np.ndarray | None:
    """Flags [N, A] for the actions of `wanted`. One that `given` lacks is forbidden."""
    if mask is None or given == wanted:
        return mask
    return np.pad(mask, ((0, 0), (0, 1)))[:, _places(wanted, given)]


def _places(actions: DiscreteActions, among: DiscreteActions) -> np.ndarray:
    """Where each action is among the others, or -1."""
    place = {value: index for index, value in enumerate(among.values)}
    return np.array([place.get(value, -1) for value in actions.values])


def with_masks(columns: Columns, allowed: np.ndarray | None, next_allowed: np.ndarray | None) -> Columns:
    """Rows in time order with their masks [N, A]. A row of `next_allowed` that allows nothing was not logged.

    It is then the following row's mask. Where a log ends, it is the mask that the same state has elsewhere, and
    failing that it stays unknown: a guess would let a forbidden action's value into the row's target.
    """
    if allowed is None:
        return columns
    following = np.zeros_like(allowed) if next_allowed is None else next_allowed.copy()
    if following.shape != allowed.shape:
        raise DataError(f"There are {allowed.shape[1]} flags for a state, and {following.shape[1]} for the next one.")
    inside = np.flatnonzero(continued(columns) & ~following.any(axis=1))
    following[inside] = allowed[inside + 1]
    ends = np.flatnonzero(~following.any(axis=1) & ~columns.terminated & ~unknown(columns.next_observation))
    if len(ends) and (given := allowed.any(axis=1)).any():
        following[ends] = _seen_elsewhere(columns.next_observation[ends], columns.observation[given], allowed[given])
    return replace(columns, allowed=allowed, next_allowed=following)


def allowing_all(columns: Columns, count: int) -> Columns:
    """Rows that have no masks get ones that allow each of `count` actions."""
    everything = np.ones((len(columns), count), bool)
    return columns if columns.masked else replace(columns, allowed=everything, next_allowed=everything)


def varies_within_states(states: np.ndarray, allowed: np.ndarray) -> bool:
    """Whether equal states [N, D] ever have different masks [N, A]."""
    _, first, places = np.unique(_keys(states), return_index=True, return_inverse=True)
    return not np.array_equal(allowed[first][places], allowed)


def _seen_elsewhere(wanted: np.ndarray, states: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Nothing is allowed at a state that was not seen, nor at any unless each state always has the same mask."""
    known, first = np.unique(_keys(states), return_index=True)
    found = np.searchsorted(known, _keys(wanted)).clip(max=len(known) - 1)
    is_seen = (known[found] == _keys(wanted)) & (not varies_within_states(states, allowed))
    return allowed[first[found]] & is_seen[:, None]


def _keys(states: np.ndarray) -> np.ndarray:
    if isinstance(states, Pictures):
        return digests(states)
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(states, np.float32) + np.float32(0)  # -0.0 is 0.0
    return rows.view(f"V{rows[0].nbytes}")[:, 0]
