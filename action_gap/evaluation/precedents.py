"""Whether logs hold anything like what a policy would do, both in the logged states and where it would go."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.inference.folds import ranks
from action_gap.policy import Policy

_MOST_KNOWN, _MOST_ASKED, _ASKED_AN_ACTION = 10_000, 1_000, 200
_USUAL, _USUAL_OF_AN_ACTION, _NEIGHBOURS = 0.99, 0.95, 3
# In standard deviations: no likeness of states makes up for another discrete action.
_BETWEEN_ACTIONS = 1e3
# A pieced path strays a little by itself. So it may be so many times further than usual, or this near in any case.
_FURTHER, _NEAR = 1.5, 0.25
_PATHS, _MOST_STEPS, _NEGLIGIBLE = 200, 300, 0.03


class Precedents:
    """A state with an action is unsupported if it is further from the logs than 99% of the logged pairs are.

    Distances run from one half of the clusters to the other, as a row always has close neighbours in its own. So the
    `rows`, which must all be usable, need two clusters.
    """

    def __init__(self, rows: Memory, seed: int = 0) -> None:
        from scipy.spatial import KDTree

        states, actions = rows.observations, rows.actions
        self._rows, self._seed, self._half = rows, seed, ranks(rows.clusters, seed) % 2
        is_category = [bool(feature.categories) for feature in rows.spec.features]
        self._units = (
            np.where(is_category, 1.0, _spread(states)),
            1 / _BETWEEN_ACTIONS if rows.spec.discrete else _spread(actions),
        )
        order = np.random.default_rng(seed).permutation(len(rows))
        self._known = [order[self._half[order] == half][:_MOST_KNOWN] for half in (0, 1)]
        self._trees = [KDTree(self._pairs(states[known], actions[known])) for known in self._known]
        self._order, self._asked = order, order[:_MOST_ASKED]
        self._usual = self._usual_distance(self._asked, _USUAL)

    def unsupported_share(self, chosen: np.ndarray) -> float:
        """The share of the logged states at which the `chosen` action [N] is unsupported."""
        asked = self._asked
        return float(np.mean(self._nearest(asked, self._rows.observations[asked], chosen[asked])[0] > self._usual))

    def unsupported_visits(self, policy: Policy, gamma: float) -> float:
        """The share of the policy's own discounted decisions that are far from the logs, in as many steps as those.

        Every action may be common in the logs, and a run of them still lead where no episode went. So paths are pieced
        together from the nearest logged rows (after Fonteneau et al. 2013). Each keeps what lasts of its difference
        from the row that it borrows, or else it could never leave the logs.
        """
        rows, rng, each = self._rows, np.random.default_rng(self._seed), np.arange(_PATHS)
        data, lasting, far = rows.transitions(gamma), _lasting(rows), self._far()
        starts = rng.choice(np.flatnonzero(rows.steps == rows.steps.min()), _PATHS)
        states, allowed = rows.observations[starts], None if rows.allowed is None else rows.allowed[starts]
        weights, unsupported, total, actions = np.ones(_PATHS), 0.0, 0.0, rows.actions[starts]
        for step in range(min(int(rows.steps.max()) + 1, _MOST_STEPS)):
            if step % (policy.irresolution // rows.irresolution) == 0:
                actions = policy.choose(states, allowed)
            elif allowed is not None:
                actions = np.where(allowed[each, actions], actions, policy.choose(states, allowed))
            distances, nearest = self._nearest(starts, states, actions)
            unsupported += float(weights @ (distances > (far[actions] if rows.spec.discrete else far)))
            total += weights.sum()
            borrowed = nearest[each, rng.integers(_NEIGHBOURS, size=_PATHS)]
            if (weights := weights * data.discount[borrowed]).mean() < _NEGLIGIBLE:
                break
            states = data.next_observation[borrowed] + lasting * (states - data.observation[borrowed])
            if rows.next_allowed is not None:
                allowed = rows.next_allowed[borrowed] | rows.terminated[borrowed, None]
        return float(unsupported / total)

    def _far(self) -> np.ndarray:
        """The distance at which a path has left the logs. A rare action's rows lie further apart, so each has one."""
        rows, usual = self._rows, np.array(self._usual)
        if rows.spec.discrete:
            taken, count = rows.actions[self._order], rows.spec.discrete_actions("").count
            own = (self._order[taken == action][:_ASKED_AN_ACTION] for action in range(count))
            usual = np.maximum(usual, [self._usual_distance(asked, _USUAL_OF_AN_ACTION) for asked in own])
        return np.maximum(_FURTHER * usual, _NEAR)

    def _usual_distance(self, asked: np.ndarray, share: float) -> float:
        distances = self._nearest(asked, self._rows.observations[asked], self._rows.actions[asked])[0]
        distances = distances[distances < _BETWEEN_ACTIONS]
        return float(np.quantile(distances, share, method="higher")) if len(distances) else 0.0

    def _nearest(self, owners: np.ndarray, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's distance [B] from the half that lacks its row of `owners`, and the nearest rows [B, K] there."""
        distances, nearest = np.empty(len(owners)), np.empty((len(owners), _NEIGHBOURS), int)
        pairs = self._pairs(states, actions)
        for half, (tree, known) in enumerate(zip(self._trees, self._known, strict=True)):
            asks = self._half[owners] != half
            found, places = tree.query(pairs[asks], _NEIGHBOURS)
            # The next nearest may have another action, be another of a few distinct states, or not exist.
            places = np.where(found > 2 * found[:, :1], places[:, :1], places)
            distances[asks], nearest[asks] = found[:, 0], known[places]
        return distances, nearest

    def _pairs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.column_stack([states / self._units[0], actions / self._units[1]])


def _lasting(rows: Memory) -> np.ndarray:
    """The share [D] of a difference in each feature that is left after a step. Whole numbers must stay whole."""
    if not (goes_on := ~rows.terminated).any():
        return np.zeros(len(rows.spec.features), np.float32)
    states, reached = rows.observations[goes_on], rows.next_observations[goes_on]
    slopes = np.mean((states - states.mean(axis=0)) * (reached - reached.mean(axis=0)), axis=0) / _spread(states) ** 2
    return (slopes.clip(0, 1) * (states != states.round()).any(axis=0)).astype(np.float32)


def _spread(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=0, dtype=np.float64)
    return np.where(spread > 0, spread, 1.0)
