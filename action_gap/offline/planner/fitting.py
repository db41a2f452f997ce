"""From a dataset to a solved planner."""

import numpy as np

from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.nn.descent import Descent
from action_gap.nn.dynamics import DynamicsModel, Steps
from action_gap.nn.layers import safe_spread
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.configs import PlannerConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.objective import Objective
from action_gap.offline.planner import support, trust
from action_gap.offline.planner.distillation import distill
from action_gap.offline.planner.policy import Plan, PlannerPolicy
from action_gap.offline.planner.simulator import Simulator
from action_gap.spec import refuse_above

MAX_FEATURES = 6
MAX_PAIRS = 20_000_000
_HELD_OUT_SHARE = 0.05


def fit(config: PlannerConfig, memory: Memory, train: Train) -> Fitted:
    _refuse_unsuitable(config, memory)
    rng = np.random.default_rng(config.seed)
    mean = memory.observations.mean(axis=0, dtype=np.float64)
    spread = safe_spread(memory.observations.std(axis=0, dtype=np.float64))
    steps = _steps(memory, mean, spread)
    # Endings are too scarce to hold out, and so is an action's only row.
    held_out = (rng.random(len(steps.ends)) < _HELD_OUT_SHARE) & ~steps.ends
    actions, first_use = np.unique(steps.action, return_index=True)
    held_out[first_use] = False
    model = _fit_model(config, Steps(*(column[~held_out] for column in steps)), memory, train)

    reached = steps.state + steps.outcome[:, :-1]
    logged = np.concatenate([steps.state, reached])
    bounds = np.stack([logged.min(axis=0), logged.max(axis=0)])
    imagined = support.explore(Simulator(model, bounds), steps.state, actions, 4 * config.support, rng)
    states = support.thin(np.concatenate([steps.state, imagined]), config.support, rng)
    plan = Plan(mean, spread, bounds, actions, memory.irresolution, config.gamma, states, np.zeros(len(states)))
    planner = PlannerPolicy(memory.spec, config.irresolution, model, plan)
    planner.solve()

    diagnostics = trust.diagnose(planner, steps, held_out, rng)
    doubts = trust.doubts(planner, diagnostics)
    details = {"diagnostics": diagnostics, "support_states": len(states)}
    if not config.distill:
        return Fitted(planner, Objective(operator="planner", gamma=config.gamma), details, doubts)
    policy = distill(config, planner, memory.observations, train)
    objective = Objective(operator="planner", gamma=config.gamma, scale=policy.model.scale)
    return Fitted(policy, objective, details, doubts)


def _refuse_unsuitable(config: PlannerConfig, memory: Memory) -> None:
    if config.gamma == 1:
        raise UsageError("The planner needs a --gamma below 1.")
    varying = int((np.ptp(memory.observations, axis=0) > 0).sum())
    if varying > MAX_FEATURES:
        raise DataError(
            f"The planner takes at most {MAX_FEATURES} features that vary, and this dataset has {varying}: its "
            "support could not fill that space. Use --algo fqi."
        )
    refuse_above(config.support * len(np.unique(memory.actions)), MAX_PAIRS, "pairs of --support states and actions")


def _steps(memory: Memory, mean: np.ndarray, spread: np.ndarray) -> Steps:
    # A window cut short by a time limit is not one step of the model.
    rows = memory.usable & ((memory.durations == memory.irresolution) | memory.terminated)
    if (uneven := memory.usable & ~rows & ~memory.truncated).any():
        raise DataError(
            f"The planner models steps of one length, but {uneven.sum():,} rows inside episodes do not last "
            f"{memory.irresolution} steps as the others do. Use --algo fqi."
        )
    if not rows.any():
        raise DataError("No row has a next observation or terminates, so there is nothing to model.")
    states = (memory.observations[rows] - mean) / spread
    outcome = np.column_stack([(memory.next_observations[rows] - mean) / spread - states, memory.rewards[rows]])
    return Steps(states, memory.actions[rows], np.nan_to_num(outcome), ~np.isnan(outcome), memory.terminated[rows])


def _fit_model(config: PlannerConfig, steps: Steps, memory: Memory, train: Train) -> DynamicsModel:
    model = DynamicsModel(
        memory.spec.discrete_actions("The planner").count,
        steps.outcome.mean(axis=0),
        np.where(np.ptp(steps.outcome, axis=0) > 0, steps.outcome.std(axis=0), 0).tolist(),
        bool(steps.ends.any()),
        config.hidden,
        config.seed,
    )
    descent = Descent(model, config.lr, config.steps, 0.99)
    data = steps._replace(known=steps.known.astype(np.float32), ends=steps.ends.astype(np.float32))
    loop = CompiledLoop(
        lambda batch: descent.minimize(lambda: model.step_loss(batch)), data, config.batch_size, config.seed
    )
    train("model", loop, config.steps)
    return model
