"""Fitting the planner's model: to the median outcome of a deterministic system, or the mean of a noisy one."""

from typing import NamedTuple

import numpy as np
from keras import ops

from action_gap.inference.folds import some_rows, spared
from action_gap.nn.descent import Descent
from action_gap.nn.dynamics import DynamicsModel, Steps
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.interface import Train
from action_gap.offline.likelihood import Problem, fit_likelihood
from action_gap.offline.planner.config import PlannerConfig
from action_gap.offline.planner.noise import Noise, unshared_error
from action_gap.offline.planner.simulator import Simulator
from action_gap.offline.planner.trust import action_effect, usual_size

_HELD_OUT_SHARE, _FEWEST_ROWS = 0.05, 20
_SHARE_BEFORE_NOISE_CHECK = 0.1
# As a share of an action's effect on the state, or of the rewards' spread.
_MOST_NOISE_IGNORED = 0.05
_PRIOR_PRECISION = 3.0
_PROBED_ROWS = 50_000


class Modelled(NamedTuple):
    """`held_out` [N] marks the steps that the model never saw."""

    simulator: Simulator
    held_out: np.ndarray
    noise: Noise | None = None
    warnings: tuple[str, ...] = ()


def fit_deterministic(
    steps: Steps, clusters: np.ndarray, action_count: int, config: PlannerConfig, train: Train
) -> Modelled | None:
    """None if the start of the fit shows that the system is noisy."""
    held_out = _held_out(steps, clusters, config.seed) & ~steps.ends  # endings are too scarce to hold out
    learned = _part(steps, ~held_out)
    model = _new_model(learned, action_count, config)
    descent = Descent(model, config.lr, config.steps, 0.99)
    loop = CompiledLoop(
        lambda batch: descent.minimize(lambda: model.step_loss(batch)), learned, config.batch_size, config.seed
    )
    simulator = Simulator(model, _bounds(steps))
    if config.noise:
        train("model", loop, int(_SHARE_BEFORE_NOISE_CHECK * config.steps), points=4)
        if train.remember(lambda: _is_noisy(simulator, steps, config.seed)):
            return None
    train("model", loop, config.steps - loop.step, points=36 if config.noise else 40)
    return Modelled(simulator, held_out)


def fit_noisy(
    steps: Steps, clusters: np.ndarray, action_count: int, config: PlannerConfig, train: Train, rng: np.random.Generator
) -> Modelled:
    held_out, known = _held_out(steps, clusters, config.seed), steps.known.copy()
    known[steps.ends, :-1] = False  # only the next states of episodes that go on have a value
    learned, unseen = (_part(steps._replace(known=known), rows) for rows in (~held_out, held_out))
    model = _new_model(learned, action_count, config)
    strength = _PRIOR_PRECISION / len(learned.state)
    problem = Problem(
        "noisy step",
        model,
        model.misfit,
        lambda: strength * sum(ops.sum(ops.square(layer.kernel)) for layer in model.dense),
        learned,
        unseen,
        clusters[held_out],
    )
    warnings, simulator = fit_likelihood(problem, config, train), Simulator(model, _bounds(steps))
    states, actions, outcome = (column[~steps.ends] for column in steps[:3])
    residuals = states + outcome[:, :-1] - simulator.expect(states, actions)[0]
    return Modelled(
        simulator, held_out, Noise.of(states, actions, residuals, np.unique(steps.action), rng), tuple(warnings)
    )


def _is_noisy(simulator: Simulator, steps: Steps, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    states, actions, outcome, known, _ = _part(steps, some_rows(len(steps.ends), _PROBED_ROWS, seed))
    reached, rewards, _ = simulator.expect(states, actions)
    errors = known * (outcome - np.column_stack([reached - states, rewards]))
    noise = unshared_error(states, actions, errors, rng)
    effect = action_effect(simulator, states[some_rows(len(states), 1000, seed)], np.unique(steps.action))
    return bool(
        usual_size(noise[:, :-1]) > _MOST_NOISE_IGNORED * effect
        or usual_size(noise[:, -1:]) > _MOST_NOISE_IGNORED * outcome[:, -1].std() > 0
    )


def _held_out(steps: Steps, clusters: np.ndarray, seed: int) -> np.ndarray:
    """Never an action's only row."""
    held_out = spared(clusters, _HELD_OUT_SHARE, seed) & (len(clusters) >= _FEWEST_ROWS)
    held_out[np.unique(steps.action, return_index=True)[1]] = False
    return held_out


def _part(steps: Steps, rows: np.ndarray) -> Steps:
    part = Steps(*(column[rows] for column in steps))
    return part._replace(known=part.known.astype(np.float32), ends=part.ends.astype(np.float32))


def _bounds(steps: Steps) -> np.ndarray:
    logged = np.concatenate([steps.state, steps.state + steps.outcome[:, :-1]])
    return np.stack([logged.min(axis=0), logged.max(axis=0)])


def _new_model(steps: Steps, action_count: int, config: PlannerConfig) -> DynamicsModel:
    spread = np.where(np.ptp(steps.outcome, axis=0) > 0, steps.outcome.std(axis=0), 0)
    return DynamicsModel(
        action_count, steps.outcome.mean(axis=0), spread.tolist(), bool(steps.ends.any()), config.hidden, config.seed
    )
