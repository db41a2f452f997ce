"""Persistent fitted Q iteration (Metelli et al. 2020): the k-repeat problem, from actions that need not be held.

The paper cycles through one TQ backup and k - 1 HQ backups. Here each backup has its own outputs in one network:
stage 0 is T of the last stage, and stage j is H of stage j - 1. The fixed point is the same, and the last stage is
always at the end of a whole cycle. A held action that the next state forbids gives way to the best allowed one.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.errors import DataError, UsageError
from action_gap.nn.constraint import LeaningValues
from action_gap.nn.network_policy import NetworkPolicy
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline.attempts import fit_values
from action_gap.offline.bootstrap import BootstrapLearner, Restraints, next_value_bounds, run_updates
from action_gap.offline.configs import PfqiConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import NO_MASKS, Masks, among
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman
from action_gap.spec import refuse_above

MAX_STAGES = 256


class PersistentLearner(BootstrapLearner):
    frozen: CategoricalValuePolicy | None = None  # if set, the cycle starts from it, and so runs only once

    def targets(self, batch: Transitions, masks: Masks = NO_MASKS) -> Tensor:
        first = self.operator_targets(self.frozen or self.target, batch, masks)
        reached = self.target.stage_values(batch.next_observation)
        held = taken(reached, batch.action)
        if masks.next_allowed is not None:
            may_hold = taken(ops.cast(masks.next_allowed, "float32"), batch.action)[:, None] > 0
            held = ops.where(may_hold, held, ops.max(among(reached, masks.next_allowed[:, None]), axis=2))
        held = held[:, :-1] / self.model.scale
        return ops.concatenate(
            [first[:, None], batch.reward[:, None] + batch.discount[:, None] * self.bounded(held)], 1
        )


def fit(config: PfqiConfig, memory: Memory, train: Train) -> Fitted:
    data = memory.transitions(config.gamma)
    if config.irresolution != "auto":
        return _fit_stages(config, memory, config.irresolution // memory.irresolution, train)[0]
    if config.gamma == 1:
        raise UsageError("--irresolution auto needs a --gamma below 1.")
    starts = np.flatnonzero(memory.steps == 0)
    if not len(starts):
        raise DataError("--irresolution auto needs episodes' first steps, and this dataset has none.")
    allowed = None if memory.allowed is None else memory.allowed[starts]
    fits, table = [], []
    for stages in sorted(set(config.candidates)):
        fitted, policy = _fit_stages(config, memory, stages, train)
        irresolution = policy.irresolution
        values = policy.q_values(memory.observations[starts], allowed).max(axis=1)
        start_value = float(np.ma.masked_invalid(values).mean()) + train.value_offset
        model = policy.model.values if isinstance(policy.model, LeaningValues) else policy.model
        change = _change_over_one_cycle(config, model, memory, data, train, f"k={irresolution} check")
        score = start_value - change / (1 - config.gamma**irresolution)
        table.append({"irresolution": irresolution, "start_value": start_value, "change": change, "score": score})
        fits.append(fitted)
    best = fits[int(np.argmax([row["score"] for row in table]))]
    return replace(best, details=best.details | {"candidates": table})


def _fit_stages(config: PfqiConfig, memory: Memory, stages: int, train: Train) -> tuple[Fitted, NetworkPolicy]:
    refuse_above(stages, MAX_STAGES, "backups in a cycle of pfqi")
    learner, objective = partial(PersistentLearner, operator=bellman), Objective(operator="pfqi", gamma=config.gamma)
    fitted = fit_values(config, memory, train, learner, objective, f"k={stages * memory.irresolution}", stages=stages)
    assert isinstance(fitted.policy, NetworkPolicy)
    return fitted, fitted.policy


def _change_over_one_cycle(
    config: PfqiConfig, model: CategoricalValuePolicy, memory: Memory, data: Transitions, train: Train, phase: str
) -> float:
    """The mean absolute change of Q at the logged pairs."""
    config = replace(config, steps=config.steps // 4 + 1, lr=config.lr / 10)
    learner = PersistentLearner(
        config, model.copy(), Restraints(*next_value_bounds(config, data), len(data.action)), bellman
    )
    learner.frozen = model
    run_updates(learner, config, memory, train, phase, None)
    before, after = (
        NetworkPolicy(network, 1).q_values(data.observation)[np.arange(len(data.action)), data.action]
        for network in (model, learner.model)
    )
    return float(np.abs(after - before).mean())
