"""Max-Q iteration in a table as a learner, for discrete states.

Each pair's value is drawn toward its state's mean, as `tabular.shrinkage` says. A state that was reached but never left
gets the average of the logged pairs' values. Without guards it is the plain table, in which such a state is worth 0.
"""

from functools import partial

from action_gap.data.memory import Memory
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.tabular.empirical import max_q_iteration, shrunken_max_q_iteration


def fit(config: FitConfig, memory: Memory, train: Train) -> Fitted:
    iterate = partial(shrunken_max_q_iteration, for_intervals=bool(config.members), seed=config.seed)
    policy = (iterate if config.guards else max_q_iteration)(memory, config.gamma)
    return Fitted(policy, Objective(operator="bellman", gamma=config.gamma))
