"""Max-Q iteration in a table as a learner, for discrete states."""

from action_gap.data.memory import Memory
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.tabular.empirical import max_q_iteration, shrunken_max_q_iteration


def fit(config: FitConfig, memory: Memory, train: Train) -> Fitted:
    iterate = shrunken_max_q_iteration if config.guards else max_q_iteration
    return Fitted(iterate(memory, config.gamma), Objective(operator="bellman", gamma=config.gamma))
