"""Max-Q iteration in a table as a learner, for discrete states."""

from functools import partial

import numpy as np

from action_gap.data.memory import Memory
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.tabular.empirical import max_q_iteration, shrunken_max_q_iteration

_MOST_UNVALUED = 0.25


def fit(config: FitConfig, memory: Memory, train: Train) -> Fitted:
    iterate = partial(shrunken_max_q_iteration, for_intervals=bool(config.members))
    policy, warnings = (iterate if config.guards else max_q_iteration)(memory, config.gamma), []
    if rows := train.held_out:
        share = np.isneginf(policy.q_values(rows.observations)[np.arange(len(rows)), rows.actions]).mean()
        if share > _MOST_UNVALUED:
            warnings.append(
                f"The table has no value for {share:.0%} of held-out rows, as it never saw their state and action. "
                "Log more episodes, or use a learner that carries over between states, such as --algo trees."
            )
    return Fitted(policy, Objective(operator="bellman", gamma=config.gamma), warnings=warnings)
