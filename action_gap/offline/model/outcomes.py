"""Fitting the model's networks for what one step brings: the next state, its noise, the reward and the ending."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from keras import ops

from action_gap.inference.folds import some_rows
from action_gap.nn.layers import safe_spread
from action_gap.nn.regressor import Regressor
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.stochastic import StochasticModel
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.interface import Train
from action_gap.offline.likelihood import Problem, fit_likelihood
from action_gap.offline.model.units import Rows

_PENALTY = 0.04
_MOST_RESIDUALS = 100_000
_NOISE_STEPS_SHARE = 0.25


@dataclass
class OutcomeFitter:
    """Fits parts of `model` to `rows`, watching the `held_out` ones in their `clusters`, and gathers `warnings`."""

    model: StochasticModel
    rows: Rows
    held_out: Rows
    clusters: np.ndarray
    config: TrainingConfig
    train: Train
    prefix: str = ""
    warnings: list[str] = field(default_factory=list)

    def fit_motion(self) -> None:
        """The mean change of each real feature and the chances of each category, where the episode goes on."""
        model, reals = self.model, self.model.reals
        rows = _going_on(self.rows)
        if not len(rows.state):
            return
        logged = np.concatenate([rows.state[:, :reals], rows.reached[:, :reals]])
        model.state_bounds.assign(np.stack([logged.min(axis=0), logged.max(axis=0)]))
        middle, spread = scale = _scale((rows.reached - rows.state)[:, :reals])
        model.change_scale.assign(scale)

        def targets(rows: Rows) -> np.ndarray:
            change = ((rows.reached - rows.state)[:, :reals] - middle) / safe_spread(spread)
            return np.column_stack([change, rows.reached[:, reals:]])

        def misfit(outputs: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            nats = ops.zeros_like(outputs[:, 0])
            for column, logits in enumerate(model.logits(outputs), reals):
                nats += ops.sparse_categorical_crossentropy(wanted[:, column], logits, from_logits=True)
            return outputs[:, :reals] - wanted[:, :reals], nats

        self._fit("next state", model.motion, misfit, targets, rows, by_discount=True)

    def fit_noise(self) -> np.ndarray:
        """How the residuals' size depends on state and action. Returns them [M, reals], each over its own size."""
        model, rows = self.model, _going_on(self.rows)
        if model.noise is None or not len(rows.state):
            return np.zeros((1, model.reals), np.float32)
        rows = rows.where(some_rows(len(rows.state), _MOST_RESIDUALS, self.config.seed))
        errors = residuals(model, rows)
        middle, spread = np.average(errors, axis=0, weights=rows.discount), _scale(errors)[1]
        model.noise_scale.assign(np.stack([middle, spread]))

        def targets(rows: Rows) -> np.ndarray:
            return (residuals(model, rows) - middle) / safe_spread(spread)

        def misfit(outputs: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            size = model.noise_size(outputs)
            return wanted[:, :0], ops.sum(ops.log(size) + ops.square(wanted / size) / 2, axis=1)

        steps = max(int(_NOISE_STEPS_SHARE * self.config.steps), 1)
        # An error in the mean is larger off the training rows, and that is no fault of the noise's model.
        brief = replace(self, config=replace(self.config, steps=steps), warnings=[])
        brief._fit("noise", model.noise, misfit, targets, rows, by_discount=True)
        sizes = model.noise_size(predictor(model, model.noise)(rows.state, rows.action))
        scaled = targets(rows) / ops.convert_to_numpy(sizes)
        if np.ptp(rows.discount):
            rng = np.random.default_rng(self.config.seed)
            scaled = rng.choice(scaled, len(scaled), p=rows.discount / rows.discount.sum())
        # Rows with no noise at all would otherwise dilute it for the rest.
        return ((scaled - scaled.mean(axis=0)) / safe_spread(scaled.std(axis=0))).astype(np.float32)

    def fit_reward(self) -> None:
        middle, spread = scale = _scale(self.rows.reward)
        self.model.reward_scale.assign(scale)
        if spread:
            self._fit(
                "reward",
                self.model.reward,
                lambda outputs, wanted: (outputs - wanted[:, None], ops.zeros_like(wanted)),
                lambda rows: (rows.reward - middle) / spread,
                self.rows,
            )

    def fit_survival(self) -> None:
        """The share of the largest discount that a step keeps: less if it lasts longer, and none if it ends."""
        model = self.model
        if model.survival is None:
            return
        usual = np.clip(np.mean(self.rows.discount) / model.discount, 1e-6, 1 - 1e-6)
        model.usual_survival.assign(np.log(usual / (1 - usual)))

        def misfit(outputs: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
            return outputs[:, :0], ops.binary_crossentropy(kept, model.usual_survival + outputs[:, 0], from_logits=True)

        self._fit(
            "endings",
            model.survival,
            misfit,
            lambda rows: np.minimum(rows.discount / model.discount, 1),
            self.rows,
        )

    def _fit(
        self,
        name: str,
        network: Regressor,
        misfit: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        targets: Callable[[Rows], np.ndarray],
        rows: Rows,
        by_discount: bool = False,
    ) -> None:
        """A next state counts in a value by its row's discount, so it is weighed `by_discount` where durations vary."""

        def batch_misfit(batch: Any) -> tuple[Tensor, Tensor]:
            states, actions, wanted, weights = batch
            errors, nats = misfit(network.taken(self.model.encoded(states, actions), actions), wanted)
            return errors * ops.sqrt(weights)[:, None], nats * weights

        def columns(part: Rows) -> tuple[np.ndarray, ...]:
            weights = part.discount / rows.discount.mean() if by_discount else np.ones(len(part.state))
            return part.state, part.action, targets(part), weights

        checked = (self.held_out.discount > 0) | (not by_discount)
        size = roughly(len(rows.state)) if self.config.members else len(rows.state)
        constants = name, size, repr(self.model.get_config())
        problem = Problem(
            self.prefix + name,
            network,
            batch_misfit,
            lambda: _PENALTY * network.penalty(size),
            columns(rows),
            columns(self.held_out.where(checked)),
            self.clusters[checked],
            constants,
        )
        self.warnings += fit_likelihood(problem, self.config, self.train)


def predictor(model: StochasticModel, network: Any) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """One of the model's networks, as a function of arrays of states and actions."""
    features = model.reals + len(model.categories)

    def outputs(batch: Tensor) -> Tensor:
        actions = batch[:, features:] if model.action_inputs else ops.cast(batch[:, features], "int32")
        return network.taken(model.encoded(batch[:, :features], actions), actions)

    run = numpy_function(
        outputs, features + (model.action_inputs or 1), max(model.width, *model.hidden), device_of(model)
    )
    return lambda states, actions: run(np.column_stack([states, actions]))


def residuals(model: StochasticModel, rows: Rows) -> np.ndarray:
    """What the mean change leaves unexplained [N, reals]."""
    middle, spread = ops.convert_to_numpy(model.change_scale)
    expected = middle + spread * predictor(model, model.motion)(rows.state, rows.action)[:, : model.reals]
    return (rows.reached - rows.state)[:, : model.reals] - expected


def roughly(number: float) -> float:
    """To within 10%. Members whose updates have the same constants can share one program."""
    return 1.2 ** round(math.log(number, 1.2))


def _going_on(rows: Rows) -> Rows:
    return rows.where(rows.discount > 0)


def _scale(values: np.ndarray) -> np.ndarray:
    """The mean and the spread. A spread of 0 makes a constant outcome, such as a fixed cost a step, exact."""
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=np.float64), 0)
    return np.stack([values.mean(axis=0, dtype=np.float64), spread])
