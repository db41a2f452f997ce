"""Reducing many features to the few that a planner needs, whether those are columns or mixtures of columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.linalg import eigh
from scipy.special import expit

from action_gap.inference.folds import some_rows, spared
from action_gap.nn.runtime.loop import reusing_programs
from action_gap.nn.stochastic import StochasticModel
from action_gap.offline.interface import Train
from action_gap.offline.model.outcomes import OutcomeFitter, predictor, residuals
from action_gap.offline.model.units import Rows
from action_gap.offline.planner.config import PlannerConfig
from action_gap.offline.planner.influence import Influence, Prediction
from action_gap.offline.planner.reduction import Reduction

_TESTED_SHARE, _MOST_TESTED = 0.2, 10_000
_MOST_ROWS = 100_000
_STEPS_SHARE = 0.05
# A mesh of the usual size fills this many dimensions well, so no mixtures are sought to get below it.
_FEW_ENOUGH = 4
_TERMS_SHOWN = 4


class _Finding(NamedTuple):
    basis: np.ndarray  # standardised features times this are the coordinates that were tested
    kept: np.ndarray
    has_other_rewards: bool
    model: StochasticModel


def reduce(
    rows: Rows, clusters: np.ndarray, most: int, action_count: int, config: PlannerConfig, train: Train
) -> Reduction | None:
    """None if every feature matters, or more than `most` do. `rows` have standardised features."""
    rng = np.random.default_rng(config.seed)
    sample = some_rows(len(rows.state), _MOST_ROWS, config.seed)
    rows, tested = (
        rows.where(sample),
        spared(clusters[sample], min(_TESTED_SHARE, _MOST_TESTED / len(sample)), config.seed),
    )
    rows = rows._replace(reached=np.where(rows.discount[:, None] > 0, rows.reached, rows.state))
    columns = np.eye(rows.state.shape[1])[:, np.ptp(rows.state, axis=0) > 0]
    found = _screen("features", columns, rows, tested, most, action_count, config, train)
    if found.kept.sum() > _FEW_ENOUGH and (rows.discount > 0).sum() > columns.shape[1]:
        mixtures = columns @ _independent_parts(found.model, _in_basis(rows, columns))
        mixed = _screen("mixtures", mixtures, rows, tested, most, action_count, config, train)
        found = mixed if mixed.kept.sum() < min(found.kept.sum(), most + 1) else found
    if found.kept.sum() > most or found.kept.sum() == columns.shape[1]:
        return None
    own = _predictions(found.model)(_in_basis(rows, found.basis).state * found.kept, rows.action).reward
    rest = rows._replace(reward=(rows.reward - own) * found.has_other_rewards)
    return Reduction.of(found.basis[:, found.kept], found.basis[:, ~found.kept], rest, rng)


def describe(kept: np.ndarray, names: list[str]) -> list[str]:
    """Each kept coordinate as a feature's name, or as the largest terms of a mixture of standardised features."""
    described = []
    for weights in kept.T:
        used = np.argsort(-np.abs(weights))[: np.count_nonzero(np.abs(weights) > 0.01 * np.abs(weights).max())]
        terms = " ".join(f"{weights[index]:+.2f} {names[index]}" for index in used[:_TERMS_SHOWN])
        described.append(names[used[0]] if len(used) == 1 else terms + " ..." * (len(used) > _TERMS_SHOWN))
    return described


@reusing_programs()  # the two screenings fit networks of the same shapes, and compiling is most of their time
def _screen(
    name: str,
    basis: np.ndarray,
    rows: Rows,
    tested: np.ndarray,
    most: int,
    action_count: int,
    config: PlannerConfig,
    train: Train,
) -> _Finding:
    rows = _in_basis(rows, basis)
    learned, can_end = rows.where(~tested), bool((rows.discount == 0).any())
    steps = int(_STEPS_SHARE * config.steps) + 1
    brief = replace(config, steps=steps, batch_size=256, lr=0.01)
    model = StochasticModel(basis.shape[1], (), action_count, 0, 1.0, can_end, (64, 64), config.seed)
    learned = learned._replace(discount=(learned.discount > 0).astype(float))
    fitter = OutcomeFitter(model, learned, rows.where(np.arange(0)), np.arange(0), brief, train, f"screening {name}: ")
    fitter.fit_motion()
    fitter.fit_noise()
    fitter.fit_reward()
    fitter.fit_survival()
    influence = Influence(_predictions(model), rows.where(tested), np.random.default_rng(config.seed))
    return _Finding(basis, *influence.features_that_matter(_FEW_ENOUGH, most), model)


def _independent_parts(model: StochasticModel, rows: Rows) -> np.ndarray:
    """A basis [D, D] in which both the states and the model's residuals are uncorrelated.

    Subsystems that run apart from each other share neither, so each coordinate belongs to just one of them, unless two
    are equally noisy. Directions in which the states do not vary are left out.
    """
    rows = rows.where(rows.discount > 0)
    variances, axes = eigh(np.cov(rows.state.T))
    varies = variances > 1e-8 * variances.max()
    whitening = axes[:, varies] / np.sqrt(variances[varies])
    return whitening @ eigh(np.atleast_2d(np.cov((residuals(model, rows) @ whitening).T)))[1]


def _in_basis(rows: Rows, basis: np.ndarray) -> Rows:
    return rows._replace(state=rows.state @ basis, reached=rows.reached @ basis)


def _predictions(model: StochasticModel) -> Callable[[np.ndarray, np.ndarray], Prediction]:
    change, noise, reward = (
        ops.convert_to_numpy(scale) for scale in (model.change_scale, model.noise_scale, model.reward_scale)
    )
    motion, size, earned = (predictor(model, network) for network in (model.motion, model.noise, model.reward))
    survival = predictor(model, model.survival) if model.survival else None

    def predict(states: np.ndarray, actions: np.ndarray) -> Prediction:
        return Prediction(
            change[0] + noise[0] + change[1] * motion(states, actions),
            np.square(noise[1] * ops.convert_to_numpy(model.noise_size(size(states, actions)))),
            reward[0] + reward[1] * earned(states, actions)[:, 0],
            expit(float(model.usual_survival) + survival(states, actions)[:, 0]) if survival else np.ones(len(states)),
        )

    return predict
