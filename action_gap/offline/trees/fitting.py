"""Rounds of growing trees, each followed by many Bellman backups that only set their leaves.

The reward has trees of its own, fitted once. Its noise then stays out of the trees for the future, and where actions
do not change the reward, nearly out of the gaps.
"""

from collections import deque

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.offline.trees.backups import back_up
from action_gap.offline.trees.config import TreesConfig
from action_gap.offline.trees.forest import ActionForests, coded
from action_gap.offline.trees.growing import Grower, LeafFitter
from action_gap.offline.trees.policy import TreesPolicy
from action_gap.spec import refuse_above
from action_gap.tabular.logged import LoggedProblem

_FOLDS = 5
# The last rounds are averaged. Each checks another fold and finds other splits, so part of their noise cancels.
_MOST_AVERAGED = 3
_FEWEST_GROUPS = 20
_MOST_CELLS = 100_000_000
# Of the actions' typical spread: how much a last backup may still move values unevenly.
_SETTLED = 0.02


def fit(config: TreesConfig, memory: Memory, train: Train) -> Fitted:
    folds = _folds(memory, config.seed)
    problem = LoggedProblem(memory, config.gamma)
    if problem.discount.min() == 1:
        raise DataError("With gamma 1 and no episode that terminates, optimal values are unbounded. Lower --gamma.")
    refuse_above(len(problem.arrival_state) * problem.actions, _MOST_CELLS, "pairs of a next state and an action")
    states, taken = coded(memory.spec, problem.states), np.isin(np.arange(problem.actions), problem.pair_action)
    allowed = problem.arrival_allowed & taken
    allowed[~allowed.any(axis=1)] = taken
    grower = Grower(config, memory.spec, problem, states)
    with train.progress("Growing trees", config.rounds + 1) as advance:
        reward = grower.grow(problem.centred_reward, folds == 0)
        LeafFitter(reward, problem, states).fit(problem.pair_means(problem.centred_reward))
        rewards = np.where(allowed, reward.values(states[problem.arrival_state], problem.actions), -np.inf)
        values = rewards.max(axis=1)
        advance(1)
        futures: deque[ActionForests] = deque(maxlen=min(_MOST_AVERAGED, max(config.rounds // 2, 1)))
        for number in range(config.rounds):
            future = grower.grow(problem.discount * values[problem.arrival], folds == number % _FOLDS)
            values, change = back_up(future, problem, states, rewards, values)
            future.base += problem.level
            futures.append(future)
            advance(1)
    policy = TreesPolicy(memory.spec, memory.irresolution, reward, list(futures), np.array(problem.value_range), taken)
    objective = Objective(operator="bellman", gamma=config.gamma)
    return Fitted(policy, objective, warnings=_settling_warnings(policy, problem, allowed, change))


def _folds(memory: Memory, seed: int) -> np.ndarray:
    """The fold [N] of each usable row. Folds are made of whole episodes, or long stretches of long ones."""
    episodes = memory.episode_ids[memory.usable]
    if len(episodes) < _FEWEST_GROUPS:
        raise DataError(
            f"--algo trees holds out some rows to know when to stop, and needs {_FEWEST_GROUPS} in all, but only "
            f"{len(episodes)} have a next observation or terminate. Log more, or use --algo tabular or fqi."
        )
    cuts = np.arange(len(episodes)) % (len(episodes) // _FEWEST_GROUPS) == 0
    groups = np.cumsum(cuts | (episodes != np.roll(episodes, 1))) - 1
    return np.random.default_rng(seed).permutation(groups[-1] + 1)[groups] % _FOLDS


def _settling_warnings(
    policy: TreesPolicy, problem: LoggedProblem, allowed: np.ndarray, change: np.ndarray
) -> list[str]:
    some = slice(None, None, max(len(change) // 2000, 1))
    values = np.ma.masked_invalid(policy.q_values(problem.states[problem.arrival_state[some]], allowed[some]))
    spread, moved = float(values.ptp(axis=1).mean()), float(change.std())
    if not 0 < _SETTLED * spread < moved:
        return []
    return [
        f"The trees have not settled: a last backup still moved values by {moved:.2g}, where actions differ by about "
        f"{spread:.2g}, so the gaps are rough. Raise --rounds, or try --algo auto."
    ]
