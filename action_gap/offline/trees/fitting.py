"""Rounds of growing trees, each followed by many Bellman backups that only set their leaves.

The reward has trees of its own, fitted once. Its noise then stays out of the trees for the future, and where actions
do not change the reward, nearly out of the gaps.
"""

from collections import deque

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.inference.decisions import FeatureKinds
from action_gap.inference.folds import folds, some_rows
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.offline.trees.backups import back_up
from action_gap.offline.trees.config import TreesConfig
from action_gap.offline.trees.forest import ActionForests
from action_gap.offline.trees.growing import Grower, LeafFitter
from action_gap.offline.trees.policy import TreesPolicy
from action_gap.spec import refuse_above
from action_gap.tabular.logged import LoggedProblem

_FOLDS = 5
# The last rounds are averaged. Each checks another fold and finds other splits, so part of their noise cancels.
_MOST_AVERAGED = 3
_FEWEST_ROWS, _MOST_STATES = 20, 2_000
_MOST_CELLS = 100_000_000
# Of the actions' typical spread: how much a last backup may still move values unevenly.
_SETTLED = 0.02
# Of the same: how far the trees may be from what repeated visits show.
_BLURRED = 0.25


def fit(config: TreesConfig, memory: Memory, train: Train) -> Fitted:
    if (usable := memory.usable.sum()) < _FEWEST_ROWS:
        raise DataError(
            f"--algo trees holds out some rows to know when to stop, and needs {_FEWEST_ROWS} in all, but only "
            f"{usable} have a next observation or terminate. Log more, or use --algo tabular or fqi."
        )
    split = folds(memory.clusters[memory.usable], config.seed, _FOLDS)
    problem = LoggedProblem(memory, config.gamma)
    if problem.discount.min() == 1:
        raise DataError("With gamma 1 and no episode that terminates, optimal values are unbounded. Lower --gamma.")
    refuse_above(len(problem.arrival_state) * problem.actions, _MOST_CELLS, "pairs of a next state and an action")
    states, taken = (
        FeatureKinds.of(memory.spec).coded(problem.states),
        np.isin(np.arange(problem.actions), problem.pair_action),
    )
    allowed = problem.arrival_allowed & taken
    allowed[~allowed.any(axis=1)] = taken
    grower = Grower(config, memory.spec, problem, states)
    with train.progress("Growing trees", config.rounds + 1) as advance:
        reward = grower.grow(problem.centred_reward, split == 0)
        LeafFitter(reward, problem, states).fit(problem.pair_means(problem.centred_reward))
        rewards = np.where(allowed, reward.values(states[problem.arrival_state], problem.actions), -np.inf)
        values = rewards.max(axis=1)
        advance(1)
        futures: deque[ActionForests] = deque(maxlen=min(_MOST_AVERAGED, max(config.rounds // 2, 1)))
        for number in range(config.rounds):
            future = grower.grow(problem.discount * values[problem.arrival], split == number % _FOLDS)
            values, change = back_up(future, problem, states, rewards, values)
            future.base += problem.level
            futures.append(future)
            advance(1)
    policy = TreesPolicy(memory.spec, memory.irresolution, reward, list(futures), np.array(problem.value_range), taken)
    objective = Objective(operator="bellman", gamma=config.gamma)
    spread = _spread(policy, problem, allowed, config.seed)
    warnings = _settling_warnings(spread, change) + _blurring_warnings(spread, problem, states, reward, future, values)
    return Fitted(policy, objective, warnings=warnings)


def _spread(policy: TreesPolicy, problem: LoggedProblem, allowed: np.ndarray, seed: int) -> float:
    """How far a state's best and worst actions usually are apart."""
    some = some_rows(len(allowed), _MOST_STATES, seed)
    values = np.ma.masked_invalid(policy.q_values(problem.states[problem.arrival_state[some]], allowed[some]))
    return float(values.ptp(axis=1).mean())


def _settling_warnings(spread: float, change: np.ndarray) -> list[str]:
    moved = float(change.std())
    if not 0 < _SETTLED * spread < moved:
        return []
    return [
        f"The trees have not settled: a last backup still moved values by {moved:.2g}, where actions differ by about "
        f"{spread:.2g}, so the gaps are rough. Raise --rounds, or try --algo auto."
    ]


def _blurring_warnings(
    spread: float,
    problem: LoggedProblem,
    states: np.ndarray,
    reward: ActionForests,
    future: ActionForests,
    values: np.ndarray,
) -> list[str]:
    """Where pairs repeat, their visits tell noise from lack of fit. Held-out rows cannot, as both raise their error."""
    repeated = np.flatnonzero(problem.visits > 1)
    if 2 * (visits := problem.visits[repeated]).sum() < len(problem.pair):
        return []
    outcomes = problem.centred_reward + problem.discount * values[problem.arrival]
    means = problem.pair_means(outcomes)
    variances = problem.pair_means(np.square(outcomes - means[problem.pair]))[repeated] / (visits - 1)
    visited, place = np.unique(problem.pair_state[repeated], return_inverse=True)
    fitted = sum(part.values(states[visited], problem.actions) for part in (reward, future))
    errors = means[repeated] + problem.level - np.asarray(fitted)[place, problem.pair_action[repeated]]
    noise = np.average(variances, weights=visits)
    misfit = np.average(np.square(errors), weights=visits) - noise
    if not spread or misfit <= max(noise, (_BLURRED * spread) ** 2):
        return []
    return [
        f"The trees blur states that the logs tell apart: they miss the mean outcomes of repeated visits by about "
        f"{misfit**0.5:.2g}, where actions differ by about {spread:.2g}. Use --algo tabular, or try --algo auto."
    ]
