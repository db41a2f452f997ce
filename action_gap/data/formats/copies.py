"""Features that only restate their own row's action or reward, as it is or recoded, rescaled or one-hot."""

from collections.abc import Collection, Sequence

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.episodes import continued
from action_gap.spec import Spec

# With fewer rows, or fewer that differ from the rest, columns can match by chance.
_FEWEST_ROWS, _FEWEST_ODD = 20, 5
_FIRST_LOOK, _MOST_ROWS, _MANY_VALUES = 500, 200_000, 20
# In standard errors.
_CLEAR = 4


def copies(columns: Columns, spec: Spec, names: Sequence[str], exempt: Collection[str]) -> dict[str, str] | None:
    """For each column that is a copy, "action" or "reward". None if these rows are too few or too alike to tell.

    `names` has each feature's column. A column of words has several features, and is a copy only if they all are.
    """
    has_choice = np.ones(len(columns), bool) if columns.allowed is None else columns.allowed.sum(axis=1) > 1
    rows = np.flatnonzero(has_choice)
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False)
    actions = columns.action.reshape(len(columns), -1)
    if len(rows) < _FEWEST_ROWS or not _varies(actions[rows].sum(axis=1)):
        return None
    places: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name not in exempt:
            places.setdefault(name, []).append(index)
    found = {}
    for name in _restating(columns.observation, columns.reward, rows, places, False):
        if not any(_is_moved_by_actions(columns, spec, index) for index in places[name]):
            found[name] = "reward"
    for values in actions.T:
        # Where each stage has actions of its own, what marks a stage may mark an action too.
        in_part = spec.discrete and bool(np.isin(values, values[columns.step == 0]).all())
        found |= dict.fromkeys(_restating(columns.observation, values, rows, places, in_part), "action")
    return found


def _restating(
    features: np.ndarray, target: np.ndarray, rows: np.ndarray, places: dict[str, list[int]], in_part: bool
) -> list[str]:
    """The columns that follow from the target, and tell its value or, if `in_part` will do, one of its values.

    A state may well settle the target, but it then holds more than the target does.
    """
    for chosen in (rows[:_FIRST_LOOK], rows):
        values, first, codes = np.unique(target[chosen], return_index=True, return_inverse=True)
        has_repeats = 2 * len(values) <= len(chosen)
        fixed, ordered = {}, []
        for name, indices in places.items():
            own = features[chosen[:, None], indices]
            if (own == own[first][codes]).all() and has_repeats:
                fixed[name] = own
            if any(_rise_together(column, codes, _MANY_VALUES if chosen is rows else 3) for column in own.T):
                ordered.append(name)
        if not (places := {name: places[name] for name in (*fixed, *ordered)}):
            return []
    told = {name: own[first] for name, own in fixed.items() if any(map(_varies, own.T))}
    sizes = {name: np.unique(own, axis=0, return_counts=True)[1] for name, own in told.items()}
    whole = [name for name in told if sizes[name].max() == 1 or (in_part and sizes[name].min() == 1)]
    flags = [name for name in told if len(sizes[name]) == 2 and sizes[name].min() == 1]
    is_one_hot = len(flags) >= len(values) - 1
    return list(dict.fromkeys([*whole, *(flags if is_one_hot else []), *ordered]))


def _varies(values: np.ndarray) -> bool:
    return int(np.sum(values != np.median(values))) >= _FEWEST_ODD


def _rise_together(values: np.ndarray, ranks: np.ndarray, fewest: int) -> bool:
    """Whether two amounts, each with the `fewest` different values or more, order the rows alike or in reverse."""
    if min(len(np.unique(values)), ranks.max() + 1) < fewest:
        return False
    # Either may be rounded, so its ties are broken by the other.
    return any((np.diff(signed[np.lexsort((signed, ranks))]) >= 0).all() for signed in (values, -values))


def _is_moved_by_actions(columns: Columns, spec: Spec, index: int) -> bool:
    """Whether a feature answers to the action before it more than to its own row's, as a state does."""
    values, reached = columns.observation[:, index], columns.next_observation[:, index]
    actions = columns.action.reshape(len(columns), -1)
    actions = actions == np.unique(actions)[:_MANY_VALUES] if spec.discrete else actions
    known, before = np.flatnonzero(~np.isnan(reached)), np.flatnonzero(continued(columns))
    later = _effect(actions[known], reached[known], values[known])
    return later > max(_CLEAR, _effect(actions[before + 1], values[before + 1], values[before]))


def _effect(actions: np.ndarray, values: np.ndarray, earlier: np.ndarray) -> float:
    """The strongest correlation of an action [N, A] with the values, given the earlier ones, in standard errors."""
    if not len(values):
        return 0.0
    given, both = np.column_stack([np.ones(len(values)), earlier]), np.column_stack([values, actions]).astype(float)
    left = both - given @ np.linalg.lstsq(given, both, rcond=None)[0]
    left /= np.linalg.norm(left, axis=0) + 1e-6 * np.linalg.norm(both, axis=0) + 1e-30
    return float(np.abs(left[:, 0] @ left[:, 1:]).max() * np.sqrt(len(values)))
