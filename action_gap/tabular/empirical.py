"""Max-Q iteration over logged transitions, in a table."""

from collections.abc import Callable

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError, warn
from action_gap.inference.folds import ranks
from action_gap.spec import refuse_above
from action_gap.tabular.logged import LoggedProblem
from action_gap.tabular.shrinkage import state_means, trust_in_pairs, unseen_variance
from action_gap.tabular.solving import fixed_point
from action_gap.tabular.table import TablePolicy

MAX_TABLE_CELLS = 50_000_000
# Trust depends on the noise in the values, and the values on trust. A few turns bring them together.
_TURNS = 4
_MOST_KEPT = 0.999


def max_q_iteration(memory: Memory, gamma: float = 0.99) -> TablePolicy:
    """The optimal values of the MDP that the logs describe, for states made of whole numbers.

    Pairs that were never logged are worth -inf. A state that was reached but never left by an allowed action
    counts as 0.

    Args:
        memory: The logs, with discrete actions.
        gamma: The discount for each environment step.
    """
    table = _Table(memory, gamma, "0")
    rewards, moves = table.problem.pair_means(table.problem.reward), table.problem.moves
    return table.policy(fixed_point(lambda q: rewards + moves @ table.arrival_values(q, 0.0), np.zeros(len(rewards))))


def shrunken_max_q_iteration(memory: Memory, gamma: float, for_intervals: bool = False, seed: int = 0) -> TablePolicy:
    """The same, but a pair with few, noisy visits is drawn toward its state's mean, so that luck is not maximised."""
    table = _Table(memory, gamma, "the average of the logged pairs'")
    problem = table.problem
    rewards = problem.pair_means(problem.centred_reward)

    def arrival_values(q: np.ndarray) -> np.ndarray:
        return table.arrival_values(q, q.mean())

    def backup_with(trust: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        def backup(q: np.ndarray) -> np.ndarray:
            means = rewards + problem.moves @ arrival_values(q)
            return trust * means + (1 - trust) * state_means(problem, means)

        return backup

    q = fixed_point(backup_with(np.ones(len(rewards))), np.zeros(len(rewards)), 1e-6)
    for turn in range(1, _TURNS + 1):
        trust = trust_in_pairs(problem, problem.centred_reward + problem.discount * arrival_values(q)[problem.arrival])
        q = fixed_point(backup_with(trust), q, 1e-13 if turn == _TURNS else 1e-6)
    values = np.clip(q + problem.level, *problem.value_range)
    if not for_intervals:
        return table.policy(values)
    outcomes = problem.centred_reward + problem.discount * arrival_values(q)[problem.arrival]
    means = problem.pair_means(outcomes) + problem.level
    luck = _luck(table, q, trust, outcomes, ranks(memory.clusters[memory.usable], seed))
    return table.policy(values, [means, unseen_variance(problem, outcomes), means - luck])


def _luck(table: "_Table", q: np.ndarray, trust: np.ndarray, outcomes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """How much of each pair's value [P] comes from later states' best actions having been lucky.

    At each state, half of the visits choose the best action and the other half value it (van Hasselt 2010). A pair's
    visits are halved in their clusters' `order` [N], which parts at most one cluster.
    """
    problem = table.problem
    place = np.argsort(np.lexsort((order, problem.pair))) - (problem.visits.cumsum() - problem.visits)[problem.pair]
    is_early, has_two = place < problem.visits[problem.pair] / 2, problem.visits > 1
    halves = [
        np.bincount(problem.pair, outcomes * half) / np.bincount(problem.pair, half).clip(min=1)
        for half in (is_early, ~is_early)
    ]
    best, fair = table.best_pairs(q), []
    for choosing, valuing in (halves, halves[::-1]):
        choosing = np.where(has_two, choosing, halves[0] + halves[1])
        chosen = table.best_pairs(
            np.where(has_two, trust * choosing + (1 - trust) * state_means(problem, choosing), -np.inf)
        )
        fair.append(
            np.where(has_two[chosen], valuing[chosen], state_means(problem, problem.pair_means(outcomes))[chosen])
        )
    at_once = np.where(best >= 0, q[best] - np.mean(fair, axis=0), 0.0)
    # With gamma 1, the logs may show a loop that never ends, in which luck would add up for ever.
    moves, (low, high) = problem.moves * min(1, _MOST_KEPT / (problem.discount.max() or 1)), problem.value_range
    luck = fixed_point(lambda luck: moves @ (at_once + np.where(best >= 0, luck[best], 0.0)), 0 * q, 1e-6)
    return luck.clip(low - high, high - low)


class _Table:
    """A value for each logged pair. `dead_end_value` says, for a warning, what a state with none is worth."""

    def __init__(self, memory: Memory, gamma: float, dead_end_value: str) -> None:
        memory.spec.discrete_actions("Exact max-Q iteration")
        self._memory = memory
        self.problem = problem = LoggedProblem(memory, memory.metadata.bootstrap_gamma(gamma))
        if (problem.states != np.round(problem.states)).any():
            raise DataError(
                "Exact max-Q iteration needs discrete states, and these are not whole numbers. Use --algo fqi."
            )
        refuse_above(len(problem.states) * problem.actions, MAX_TABLE_CELLS, "state-action pairs")
        pair_of = self._by_state(np.arange(len(problem.visits)), -1)[problem.arrival_state]
        offered = problem.arrival_allowed & (pair_of >= 0)
        self._offered_pairs = pair_of[offered]
        self._open_arrivals, self._first_offer = np.unique(np.nonzero(offered)[0], return_index=True)
        stuck = np.setdiff1d(problem.arrival[problem.discount > 0], self._open_arrivals)
        if count := len(np.unique(problem.arrival_state[stuck])):
            warn(
                f"{count:,} state(s) were reached but never left in the logs. Their value is taken as {dead_end_value}."
            )

    def arrival_values(self, q: np.ndarray, dead_end: float) -> np.ndarray:
        values = np.full(len(self.problem.arrival_state), dead_end)
        values[self._open_arrivals] = np.maximum.reduceat(q[self._offered_pairs], self._first_offer)
        return values

    def best_pairs(self, scores: np.ndarray) -> np.ndarray:
        """For each arrival [M], the offered pair with the highest of the `scores` [P], or -1 at a dead end."""
        offers = np.diff(self._first_offer, append=len(self._offered_pairs))
        order = np.lexsort((-scores[self._offered_pairs], np.repeat(self._open_arrivals, offers)))
        best = np.full(len(self.problem.arrival_state), -1)
        best[self._open_arrivals] = self._offered_pairs[order[self._first_offer]]
        return best

    def policy(self, q: np.ndarray, unshrunk: list[np.ndarray] | None = None) -> TablePolicy:
        states, memory = self.problem.states, self._memory
        order = np.lexsort(states.T[::-1])
        layers = None if unshrunk is None else np.stack([self._by_state(each, -np.inf)[order] for each in unshrunk])
        return TablePolicy(memory.spec, states[order], self._by_state(q, -np.inf)[order], memory.irresolution, layers)

    def _by_state(self, by_pair: np.ndarray, missing: float) -> np.ndarray:
        table = np.full((len(self.problem.states), self.problem.actions), missing)
        table[self.problem.pair_state, self.problem.pair_action] = by_pair
        return table
