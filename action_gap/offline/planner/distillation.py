"""Fitting the categorical value policy to a planner's values."""

import numpy as np
from keras import ops

from action_gap.metrics import action_gaps
from action_gap.nn.descent import Descent, smooth_l1
from action_gap.nn.layers import fit_embedding
from action_gap.nn.network_policy import NetworkPolicy
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.value_policy import CategoricalValuePolicy
from action_gap.offline.interface import Train
from action_gap.offline.planner.config import PlannerConfig
from action_gap.offline.planner.policy import PlannerPolicy
from action_gap.offline.value_networks import scale_for

_HIDDEN = (64, 64, 64)
_BATCH = 256
_MOST_LOGGED = 100_000


def distill(config: PlannerConfig, planner: PlannerPolicy, logged: np.ndarray, train: Train) -> NetworkPolicy:
    """Gaps are a small part of values, so a plain regression would lose them.

    The loss is the error in the actions' mean value, in units of its spread, plus the error in each action's
    difference from that mean, in units of the typical gap.
    """
    plan = planner.plan
    states = logged[:: len(logged) // _MOST_LOGGED + 1]
    # The mesh falls between categories, and lacks the features that were left out.
    if not planner.reduction and not any(feature.categories for feature in planner.spec.features):
        states = np.concatenate([states, plan.support * plan.spread + plan.mean])
    values = planner.q_values(states)[:, plan.actions]
    gaps = np.nan_to_num(action_gaps(values))
    value_unit = 1 / scale_for(np.sqrt(np.mean(values**2)) / 10)
    gap_unit = max(float(np.median(gaps)), float(gaps.mean()) / 10, value_unit * 1e-3)
    model = CategoricalValuePolicy(
        planner.spec,
        fit_embedding("standard", planner.spec, states),
        _HIDDEN,
        scale=1 / value_unit,
        unseen=np.setdiff1d(np.arange(planner.model.action_count), plan.actions).tolist(),
        dt=min(1.0, 4 * gap_unit / value_unit),
        wide_start=True,
        seed=config.seed,
    )
    steps = config.steps // 2 + 1
    descent = Descent(model, config.lr, steps, 0.99)

    def loss(states: Tensor, wanted: Tensor) -> Tensor:
        errors = ops.take(model(states), plan.actions, axis=1) - wanted
        shared = ops.mean(errors, axis=1, keepdims=True)
        return ops.mean(smooth_l1(shared / value_unit) + smooth_l1((errors - shared) / gap_unit))

    loop = CompiledLoop(lambda batch: descent.minimize(lambda: loss(*batch)), (states, values), _BATCH, config.seed)
    train("distillation", loop, steps)
    return NetworkPolicy(model, planner.irresolution)
