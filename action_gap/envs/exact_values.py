"""A policy's true value in a task that is small enough to need no sampling."""

from typing import Any

import numpy as np

from action_gap.envs.matching import check_fit
from action_gap.envs.tasks import Environment, Task
from action_gap.envs.tasks.finite import FiniteTask
from action_gap.errors import DataError
from action_gap.options import FRACTION
from action_gap.policy import Policy


def exact_value(
    policy: Policy | None, env: Environment, *, gamma: float | None = None, env_kwargs: dict[str, Any] | None = None
) -> float:
    """The expected discounted return from an episode's start, with no time limit and no sampling error.

    Args:
        policy: It chooses among each state's allowed actions. None stands for the task's usual behaviour.
        env: "inventory" or "icu-sepsis", or a function that makes one of them and does not wrap it.
        gamma: The discount. By default it is the task's own.
        env_kwargs: The task's settings.
    """
    task = Task.named(env, env_kwargs)
    if not isinstance(known := task.known, FiniteTask):
        raise DataError(f"Only inventory and icu-sepsis have exact values. For {task.id}, use measure_returns.")
    gamma = known.gamma if gamma is None else FRACTION.check("gamma", gamma)
    if reason := known.why_no_oracle(gamma, policy.irresolution if policy else 1):
        raise DataError(reason)
    states = known.tables().states.astype(np.float32)
    if policy is None:
        return known.value_of(known.usual(states), gamma)
    order, allowed = check_fit(policy.spec, task), known.allowed(states)
    own = np.array(policy.spec.discrete_actions("An exact value").values)
    if not allowed[:, own].any(axis=1).all():
        raise DataError(f"Some states of {task.id} allow none of the policy's actions.")
    chosen = own[policy.choose(states[:, order], allowed[:, own])]
    return known.value_of(np.eye(allowed.shape[1])[chosen], gamma)
