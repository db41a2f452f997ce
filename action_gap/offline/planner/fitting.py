"""From a dataset to a solved planner."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError
from action_gap.inference.folds import stretches
from action_gap.nn.dynamics import Steps
from action_gap.nn.layers import safe_spread
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.model.units import Rows
from action_gap.offline.objective import Objective
from action_gap.offline.planner import mesh, screening, trust
from action_gap.offline.planner.config import PlannerConfig
from action_gap.offline.planner.distillation import distill
from action_gap.offline.planner.modelling import Modelled, fit_deterministic, fit_noisy
from action_gap.offline.planner.noise import OUTCOMES
from action_gap.offline.planner.policy import Plan, PlannerPolicy
from action_gap.offline.planner.reduction import Reduction
from action_gap.spec import refuse_above

MAX_FEATURES = 6
MAX_SCREENED_FEATURES = 200
MAX_PAIRS = 20_000_000
# So few features are planned in as they are.
_NEVER_REDUCED = 3
_FEWEST_SCREENED_ROWS, _FEWEST_CLUSTERS = 1000, 20
_MOST_MASKS, _MASK_PROBES = 200_000, 10_000


def fit(config: PlannerConfig, memory: Memory, train: Train) -> Fitted:
    if config.gamma == 1:
        raise UsageError("The planner needs a --gamma below 1.")
    refuse_above(config.support * len(np.unique(memory.actions)), MAX_PAIRS, "pairs of --support states and actions")
    if config.members:  # half of the rows, and what is lost in precision averages out
        config = replace(config, steps=(config.steps + 1) // 2, support=max(config.support // 2, 10))
    job = _Job(config, memory, train)
    # A model of median outcomes can look exact and still omit rare events, which show only in the values.
    modelled = fit_deterministic(job.steps, job.clusters, job.action_count, config, train)
    solved = modelled and job.solve(modelled)
    if not solved or (config.noise and trust.omits_random_events(solved[1])):
        modelled = fit_noisy(job.steps, job.clusters, job.action_count, config, train, job.rng)
        solved = job.solve(modelled)
    assert modelled is not None
    planner, diagnostics = solved

    warnings, names = [*modelled.warnings, *trust.warnings_for(planner, diagnostics)], memory.spec.feature_names
    details = {
        "diagnostics": diagnostics,
        "support_states": len(planner.plan.support),
        "noisy": planner.noise is not None,
        "kept_features": screening.describe(job.reduction.kept, list(names)) if job.reduction else list(names),
    }
    if not config.distill:
        return Fitted(planner, Objective(operator="planner", gamma=config.gamma), details, warnings)
    policy = distill(config, planner, memory.observations, train)
    objective = Objective(operator="planner", gamma=config.gamma, scale=policy.model.scale)
    return Fitted(policy, objective, details, warnings)


class _Job:
    """The logged `steps` in the planner's own states, and any `reduction` that leads there."""

    def __init__(self, config: PlannerConfig, memory: Memory, train: Train) -> None:
        self.config, self.memory, self.rng = config, memory, np.random.default_rng(config.seed)
        self.train = train
        self.action_count = memory.spec.discrete_actions("The planner").count
        self.mean = memory.observations.mean(axis=0, dtype=np.float64)
        self.spread = safe_spread(memory.observations.std(axis=0, dtype=np.float64))
        # A window cut short by a time limit is not one step of the model.
        rows = memory.usable & ((memory.durations == memory.irresolution) | memory.terminated)
        if not rows.any():
            raise DataError("No row has a next observation or terminates, so there is nothing to model.")
        states, reached = (
            (part[rows] - self.mean) / self.spread for part in (memory.observations, memory.next_observations)
        )
        actions, rewards, ends = memory.actions[rows], memory.rewards[rows], memory.terminated[rows]
        self.allowed = None if memory.allowed is None else memory.allowed[rows]
        self.clusters = memory.clusters[rows]
        if len(np.unique(self.clusters)) < _FEWEST_CLUSTERS:  # one would be too much to hold out
            self.clusters = stretches(np.zeros_like(self.clusters))
        discounts = np.where(ends, 0, config.gamma**memory.irresolution)
        self.reduction = self._reduce(Rows(states, actions, rewards, discounts, reached))
        if self.reduction:
            rewards = rewards - self.reduction.other_rewards(states)
            states, reached = states @ self.reduction.kept, reached @ self.reduction.kept
        outcome = np.column_stack([reached - states, rewards])
        self.steps = Steps(states, actions, np.nan_to_num(outcome), ~np.isnan(outcome), ends)

    def solve(self, modelled: Modelled) -> tuple[PlannerPolicy, dict[str, Any]]:
        """The planner with that model, and its diagnostics."""
        config, steps, (simulator, held_out, noise, _) = self.config, self.steps, modelled
        actions, size = np.unique(steps.action), config.support
        if noise:  # about as many next states in all as a deterministic planner with 8 actions has
            size = max(min(size, 8 * size // (OUTCOMES * len(actions))), 10)
        imagined = mesh.explore(simulator, noise, steps.state, actions, (2 if noise else 4) * size, self.rng)
        states = mesh.thin(np.concatenate([steps.state, imagined]), size, self.rng)
        plan = Plan(
            self.mean,
            self.spread,
            simulator.bounds,
            actions,
            self.memory.irresolution,
            config.gamma,
            states,
            np.zeros(len(states)),
        )
        planner = PlannerPolicy(self.memory.spec, config.irresolution, simulator.model, plan, noise, self.reduction)
        allowed, mask_error = self._allowed_at(states, actions)
        with self.train.progress("Solving", None):
            planner.solve(allowed)
            return planner, trust.diagnose(planner, steps, self.clusters, held_out, self.allowed, self.rng) | mask_error

    def _reduce(self, rows: Rows) -> Reduction | None:
        varying, reduction = int((np.ptp(self.memory.observations, axis=0) > 0).sum()), None
        why = ""
        if len(rows.state) < _FEWEST_SCREENED_ROWS:
            why = f"It needs {_FEWEST_SCREENED_ROWS:,} rows to find those that matter. "
        elif varying > MAX_SCREENED_FEATURES:
            why = f"It seeks those that matter among at most {MAX_SCREENED_FEATURES}. "
        elif self.config.reduce and varying > _NEVER_REDUCED:
            reduction = screening.reduce(rows, self.clusters, MAX_FEATURES, self.action_count, self.config, self.train)
            why = f"More than {MAX_FEATURES} of them bear on the gaps. "
        if reduction is None and varying > MAX_FEATURES:
            raise DataError(
                f"The planner takes at most {MAX_FEATURES} features that vary, and this dataset has {varying}: its "
                f"support could not fill that space. {why}Use --algo model or trees."
            )
        return reduction

    def _allowed_at(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray | None, dict[str, float]]:
        """The mask [A, S] of each state's nearest logged row, and how often that guess errs, next to a blind one."""
        if self.allowed is None:
            return None, {}
        chosen = self.rng.permutation(len(self.steps.state))[:_MOST_MASKS]
        logged, masks = self.steps.state[chosen], self.allowed[chosen][:, actions]
        tree = KDTree(logged)
        neighbours = tree.query(logged[:_MASK_PROBES], [min(2, len(logged))])[1][:, 0]
        by_chance = np.mean(masks != np.roll(masks, 1, axis=0))
        error = float(np.mean(masks[:_MASK_PROBES] != masks[neighbours]) / max(by_chance, 1e-3))
        return masks[tree.query(states)[1]].T, {"mask_error": error}
