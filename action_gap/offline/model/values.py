"""Policy iteration inside the model: a value network, and an actor that chooses the action which it follows.

A maximum over sampled look-aheads would choose with hindsight, taking the safe action only in the draws that fail. The
actor chooses before the draw, so the values' targets are unbiased for its policy however few the draws are.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.descent import Descent, polyak_average
from action_gap.nn.optimizing import assign_each
from action_gap.nn.regressor import Regressor
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.nn.stochastic import Draws, StochasticModel
from action_gap.nn.value_policy import taken
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.interface import Train

_DRAWS = 2
_POLYAK = 0.05
_LEVEL_RATE = 0.01
_WEIGHT_DECAY = 0.1
_LONGEST_HORIZON = 1000
_RANDOM_ACTION_CHANCE = 0.2
# The actions allowed in an imagined state are unknown, so none is imagined if more states than this forbid any.
_MOST_RESTRICTED = 0.05


def fit_values(
    model: StochasticModel,
    states: np.ndarray,
    allowed: np.ndarray,
    residuals: np.ndarray,
    usual_discount: float,
    config: TrainingConfig,
    train: Train,
) -> None:
    """From logged `states` [S, D], with the actions `allowed` [S, A] in each, and noise drawn from the `residuals`."""
    horizon, size = min(1 / max(1 - usual_discount, 1e-12), _LONGEST_HORIZON), max(config.batch_size // _DRAWS, 2)
    learner, ever_allowed = _ValueLearner(model, horizon, config), allowed.any(axis=0)
    imagines = usual_discount > 0 and (allowed != ever_allowed).any(axis=1).mean() <= _MOST_RESTRICTED
    wanderers = _Wanderers(model, np.resize(states, (size // 2, states.shape[1])), ever_allowed, horizon, config.seed)
    random, weights = RandomStream(config.seed), np.full(_DRAWS, 1 / _DRAWS, np.float32)

    def update(batch: Any) -> Tensor:
        states, allowed, noise = batch
        # Each row borrows its neighbours' residuals, so that a state meets fresh noise every time.
        borrowed = ops.stack([ops.roll(noise, shift + 1, axis=0) for shift in range(_DRAWS)], axis=1)
        if imagines:
            imagined = wanderers.step(states[: size // 2], noise[-(size // 2) :])
            states = ops.concatenate([imagined, states[size // 2 :]])
            allowed = ops.concatenate([np.tile(ever_allowed, (size // 2, 1)), allowed[size // 2 :]])
        uniforms = random.uniform([size, _DRAWS, len(model.categories)])
        return learner.update(states, allowed, Draws(borrowed, uniforms, weights))

    noise = residuals[np.arange(len(states)) % len(residuals)]
    train("values", CompiledLoop(update, (states, allowed, noise), size, config.seed), config.steps)


class _ValueLearner:
    def __init__(self, model: StochasticModel, horizon: float, config: TrainingConfig) -> None:
        self.value, self.actor = model.value, model.actor
        both = keras.layers.Layer(name="value_and_actor")
        both.parts = [self.value, self.actor]
        self._descent = Descent(both, config.lr, config.steps, 0.99, _WEIGHT_DECAY)
        self._model, self._horizon, self._steps = model, horizon, config.steps
        self._target = Regressor(model.width, 1, model.hidden, self.value.products, 1, 0, name="target")
        self._share_left = keras.Variable(1.0, trainable=False, name="share_left")
        assign_each(self._target.weights, self.value.weights)
        model.value_scale.assign([0, horizon**0.5])

    def update(self, states: Tensor, allowed: Tensor, draws: Draws) -> Tensor:
        loss, surplus = self._descent.minimize(lambda: self._losses(states, allowed, draws))
        polyak_average(self._target, self.value, _POLYAK)
        # The level that all values share would take hundreds of backups to settle, so it is solved for directly.
        self._share_left.assign(ops.maximum(self._share_left - 1 / self._steps, 0.02))
        rise = _LEVEL_RATE * self._share_left * self._horizon * surplus
        self._model.value_scale.assign(self._model.value_scale + rise * np.array([1, 0], np.float32))
        return loss

    def _losses(self, states: Tensor, allowed: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """The loss, which ignores the values' level, and how far the targets are above the values on average."""
        model, target = self._model, self._target
        encoded = model.encoded(states)
        choice = self.actor(encoded)
        if model.action_inputs:  # only enumerated categories pass a gradient to the action
            targets = model.look_ahead(target, states, ops.tanh(choice), draws, enumerate_categories=True)[:, 0]
            saturation = ops.mean(ops.square(ops.relu(ops.abs(choice) - 2)))
            actor_loss = 1e-3 * saturation - ops.mean(targets)
        else:
            values = ops.stop_gradient(model.look_ahead(target, states, None, draws, enumerate_categories=False))
            targets = taken(values, ops.argmax(ops.where(allowed, choice, -np.inf), axis=1))
            actor_loss = ops.mean(ops.square(_centred(choice - values, allowed)))
        targets = ops.stop_gradient(targets)
        errors = (targets - model.value_scale[0]) / model.value_scale[1] - self.value(encoded)[:, 0]
        return ops.var(errors) + actor_loss, ops.mean(targets - model.worth(target, encoded))


class _Wanderers:
    """Imagined episodes that mostly follow the actor, and last from two steps to the horizon.

    A good policy may dwell where the logs seldom go. An error there is counted again at every step of the stay, so
    the values must be fitted there too.
    """

    def __init__(self, model: StochasticModel, start: np.ndarray, allowed: np.ndarray, horizon: float, seed: int):
        self._model, self._allowed, self._random = model, allowed, RandomStream(seed + 1)
        self._states = keras.Variable(start, trainable=False, name="wanderers")
        self._going_on = 1 - 1 / np.geomspace(2, max(horizon, 2), len(start), dtype=np.float32)

    def step(self, logged: Tensor, residuals: Tensor) -> Tensor:
        """The next states [B, D]. Those whose episode is over start again from the `logged` ones."""
        model, random, states, count = self._model, self._random, ops.convert_to_tensor(self._states), logged.shape[0]
        choice = model.actor(model.encoded(states))
        is_random, chance = random.uniform([count, 1]) < _RANDOM_ACTION_CHANCE, random.uniform(choice.shape)
        if model.action_inputs:
            actions = ops.where(is_random, 2 * chance - 1, ops.tanh(choice))
        else:
            actions = ops.argmax(ops.where(self._allowed, ops.where(is_random, chance, choice), -np.inf), axis=1)
        draws = Draws(residuals[:, None], random.uniform([count, 1, len(model.categories)]), None)
        reached, survival = model.step(states, actions, draws)
        goes_on = random.uniform([count]) < survival * self._going_on
        self._states.assign(reached := ops.where(goes_on[:, None], reached, logged))
        return reached


def _centred(values: Tensor, allowed: Tensor) -> Tensor:
    """Less each row's mean over its allowed actions, and 0 for the others."""
    counted = ops.cast(allowed, "float32")
    return counted * (values - ops.sum(counted * values, axis=1, keepdims=True) / ops.sum(counted, 1, keepdims=True))
