"""Regression on logged rewards, summed over a horizon. These are the behaviour's values, not optimal ones."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.nn.network_policy import NetworkPolicy
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.configs import RegressionConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.offline.value_networks import ValueLearner, build_model, scale_for


def fit(config: RegressionConfig, memory: Memory, train: Train) -> Fitted:
    def rows(episodes: Memory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets = episodes.returns(config.gamma, config.horizon)
        known = ~np.isnan(targets)
        return episodes.observations[known], episodes.actions[known], targets[known, None]

    data = _, actions, targets = rows(memory)
    scale = scale_for(np.abs(targets).max(initial=0))
    learner = ValueLearner(config, build_model(config, memory, actions, scale))
    fitted = Fitted(
        NetworkPolicy(learner.model, memory.irresolution),
        Objective(operator="regression", gamma=config.gamma, horizon=config.horizon, scale=scale),
    )
    loop = CompiledLoop(lambda batch: learner.regress(*batch), data, config.batch_size, config.seed)
    train("values", loop, config.steps, fitted, rows)
    return fitted
