"""Fitted max-Q iteration (Ernst et al. 2005; Riedmiller 2005), or the same loop around a user's operator."""

import math

from action_gap.data.memory import Memory
from action_gap.errors import DivergenceError, UsageError
from action_gap.offline.bootstrap import fit_operator
from action_gap.offline.configs import FqiConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import CAVEATS, Objective
from action_gap.offline.operators import bellman


def fit(config: FqiConfig, memory: Memory, train: Train) -> Fitted:
    if config.operator is None:
        return fit_operator(config, memory, train, bellman, Objective(operator="bellman", gamma=config.gamma))
    if not callable(config.operator):
        raise UsageError("operator must be a function of (values, next_values, transitions) that returns targets.")
    name = f"custom:{config.to_json()['operator']}"
    objective = Objective(operator=name, gamma=config.gamma, caveat=CAVEATS["custom"])
    try:
        # The rewards set no bound on what an unknown operator may make of them.
        return fit_operator(config, memory, train, config.operator, objective, slack=math.inf)
    except DivergenceError as error:
        if memory.allowed is None:
            raise
        raise DivergenceError(
            f"{error} Check too that your operator bears values of -inf, which forbidden and unsupported actions have. "
            "With min_support=0, no action is unsupported."
        ) from error
