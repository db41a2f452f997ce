"""From a dataset to a model, its values and its policy."""

from dataclasses import replace

import numpy as np

from action_gap.data.memory import Memory
from action_gap.data.value_range import value_range
from action_gap.errors import DataError, UsageError
from action_gap.nn.stochastic import Draws, StochasticModel
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.model.config import ModelConfig
from action_gap.offline.model.outcomes import OutcomeFitter
from action_gap.offline.model.policy import ContinuousModelPolicy, ModelPolicy
from action_gap.offline.model.units import Rows, Units, category_counts, modelled
from action_gap.offline.model.values import fit_values
from action_gap.offline.objective import Objective

# An update holds a next state for each action, with a number for each real feature and category.
MAX_ACTIONS_TIMES_WIDTH = 50_000
_FEWEST_CHECKED_ROWS = 100
# Room beyond the possible values, as a share of their range, so that values near a bound can still differ.
_BOUND_MARGIN = 0.05


def fit(config: ModelConfig, memory: Memory, train: Train) -> Fitted:
    if config.gamma == 1 and not memory.terminated.any():
        raise UsageError("No episode terminates, so values would be infinite. Give a --gamma below 1.")
    if config.members:  # half of the rows, and as many passes over them
        config = replace(config, steps=(config.steps + 1) // 2)
    rng, units = np.random.default_rng(config.seed), Units.of(memory, config.gamma)
    rows = units.rows(memory, config.gamma)
    held_out, clusters = rows.where(np.arange(0)), np.arange(0)
    if aside := train.held_out:
        held_out, clusters = units.rows(aside, config.gamma), aside.clusters[modelled(aside)]
    categories = [count for count in category_counts(memory).tolist() if count]
    count = memory.spec.discrete_actions("").count if memory.spec.discrete else 1
    model = model_for(rows, categories, count, config)

    outcomes = OutcomeFitter(model, rows, held_out, clusters, config, train)
    outcomes.fit_motion()
    residuals = outcomes.fit_noise()
    outcomes.fit_reward()
    outcomes.fit_survival()

    is_seen = np.isin(np.arange(count), rows.action) | (not memory.spec.discrete)
    states, allowed = _logged_states(memory, rows, is_seen)
    model.value_bounds.assign(_value_bounds(memory, config.gamma, units, model.discount))
    fit_values(model, states, allowed, residuals, float(rows.discount.mean()), config, train)

    kind = ModelPolicy if memory.spec.discrete else ContinuousModelPolicy
    draws = representative_draws(residuals, len(categories), config.draws, rng)
    policy = kind(memory.spec, config.irresolution, model, units, draws, np.flatnonzero(~is_seen))
    warnings = outcomes.warnings
    if len(held_out.state) < _FEWEST_CHECKED_ROWS:
        warnings.append(
            f"Only {len(held_out.state)} training rows were set aside, which is too few to tell whether the model has "
            "learned noise. Log more episodes, and leave out --holdout 0 and --no-guards."
        )
    return Fitted(policy, Objective(operator="model", gamma=config.gamma), warnings=warnings)


def model_for(rows: Rows, categories: list[int], action_count: int, config: TrainingConfig) -> StochasticModel:
    reals = rows.state.shape[1] - len(categories)
    if (size := action_count * (reals + sum(categories))) > MAX_ACTIONS_TIMES_WIDTH:
        raise DataError(
            f"The model takes at most {MAX_ACTIONS_TIMES_WIDTH:,} for the number of actions times that of real "
            f"features and categories, and this dataset has {size:,}. Use --algo trees or fqi."
        )
    action_inputs = rows.action.shape[1] if rows.action.ndim == 2 else 0
    discount, can_end = float(rows.discount.max()), bool(np.ptp(rows.discount))
    return StochasticModel(
        reals, categories, action_count, action_inputs, discount, can_end, config.hidden, config.seed
    )


def representative_draws(residuals: np.ndarray, categoricals: int, count: int, rng: np.random.Generator) -> Draws:
    """A few weighted residuals that stand for all, with their mean and each feature's spread.

    They come from bands of the residuals' length. The bands narrow toward the longest, so that a rare jump is among
    the draws, with its own small weight.
    """
    by_length = np.argsort(np.square(residuals).sum(axis=1))
    edges = 1 - np.linspace(1, 0, count + 1) ** 2
    weights, middles = np.diff(edges), (edges[:-1] + edges[1:]) / 2
    chosen = residuals[by_length[(middles * len(residuals)).astype(int)]].astype(np.float64)
    chosen -= weights @ chosen
    spread = np.sqrt(weights @ np.square(chosen))
    chosen *= np.divide(residuals.std(axis=0), spread, out=np.zeros_like(spread), where=spread > 0).clip(max=2)
    uniforms = np.empty((count, categoricals))
    for column in uniforms.T:
        order = rng.permutation(count)
        column[order] = np.cumsum(weights[order]) - weights[order] / 2
    return Draws(chosen, uniforms, weights)


def _logged_states(memory: Memory, rows: Rows, is_seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states that rows start from or reach, with the actions allowed in each."""
    states, allowed = np.concatenate([rows.state, rows.reached]), np.tile(is_seen, (2 * len(rows.state), 1))
    if memory.allowed is not None and memory.next_allowed is not None:
        allowed &= np.concatenate([memory.allowed[modelled(memory)], memory.next_allowed[modelled(memory)]])
    is_known = np.concatenate([np.ones(len(rows.state), bool), rows.discount > 0]) & allowed.any(axis=1)
    return states[is_known], allowed[is_known]


def _value_bounds(memory: Memory, gamma: float, units: Units, discount: float) -> np.ndarray:
    offset = units.reward_offset / (1 - discount) if units.reward_offset else 0.0
    low, high = np.clip((np.array(value_range(memory.transitions(gamma))) - offset) / units.reward_unit, -1e30, 1e30)
    return np.array([low, high]) + _BOUND_MARGIN * (high - low) * np.array([-1, 1])
