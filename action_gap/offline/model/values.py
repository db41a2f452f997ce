"""Policy iteration inside the model.

A maximum over sampled look-aheads would choose with hindsight, taking the safe action only in the draws that fail. So
each action is chosen before its noise is drawn, and one draw then gives an unbiased target for that policy's value.
A continuous action is the actor's. A discrete one is the best by a look-ahead with no noise, plus the actor's estimate
of what noise adds to each action.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.descent import Descent, polyak_average
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.nn.stochastic import Draws, StochasticModel
from action_gap.nn.value_policy import taken
from action_gap.offline.configs import TrainingConfig
from action_gap.offline.interface import Train
from action_gap.offline.model.outcomes import roughly

_POLYAK = 0.05
_LEVEL_RATE = 0.01
_RATE_SHARE = 0.4
_WEIGHT_DECAY = 0.1
# `steps` serve a lookahead this long. A longer one needs more backups, and gets up to this many times the steps.
_SHORT_HORIZON, _MOST_EXTRA_STEPS = 10, 2.5
_LONGEST_HORIZON = 1000
# On average. Longer episodes drift to states that the system cannot be in.
_IMAGINED_STEPS = 10
_ONE_DRAW = np.ones(1, np.float32)


def fit_values(
    model: StochasticModel,
    states: np.ndarray,
    allowed: np.ndarray,
    residuals: np.ndarray,
    usual_discount: float,
    config: TrainingConfig,
    train: Train,
) -> None:
    """From logged `states` [S, D], with the actions `allowed` [S, A] in each, and noise drawn from the `residuals`.

    Half of each batch is imagined episodes that follow the policy. A good policy may dwell where the logs seldom go,
    and an error there is counted again at every step of the stay.
    """
    lookahead, size = min(1 / max(1 - usual_discount, 1e-12), _LONGEST_HORIZON), max(config.batch_size, 2)
    lookahead = roughly(lookahead) if config.members else lookahead
    steps = int(config.steps * np.clip((lookahead / _SHORT_HORIZON) ** 0.5, 1, _MOST_EXTRA_STEPS))
    learner, random = _ValueLearner(model, lookahead, config.lr * _RATE_SHARE, steps), RandomStream(config.seed)
    # What an imagined state allows is unknown, and a policy would seek out just the states where that is guessed wrong.
    count = size // 2 if (allowed == allowed[0]).all() else 0
    imagined = keras.Variable(np.resize(states, (count, states.shape[1])), trainable=False, name="imagined")

    def update(batch: Any) -> Tensor:
        logged, allowed, noise = batch
        states = ops.concatenate([imagined, logged[count:]])
        # Each row borrows its neighbour's residual, so that a state meets fresh noise every time.
        draws = Draws(ops.roll(noise, 1, axis=0)[:, None], random.uniform([size, 1, len(model.categories)]), _ONE_DRAW)
        loss, surplus, actions = learner.update(states, allowed, draws)
        # The policy's own states are the ones whose errors add up in its values.
        learner.raise_level(ops.mean(surplus[: count or size]))
        if count:
            reached, survival = model.step(states[:count], actions[:count], Draws(*(part[:count] for part in draws)))
            goes_on = random.uniform([count]) < survival * min(model.discount, 1 - 1 / _IMAGINED_STEPS)
            imagined.assign(ops.where(goes_on[:, None], reached, logged[:count]))
        return loss

    noise = residuals[np.arange(len(states)) % len(residuals)]
    constants = "values", lookahead, config.lr, steps, count, repr(model.get_config())
    train("values", CompiledLoop(update, (states, allowed, noise), size, config.seed, constants), steps)


class _ValueLearner:
    """The network learns how values differ. Their shared level would take hundreds of backups, and is set directly."""

    def __init__(self, model: StochasticModel, lookahead: float, rate: float, steps: int) -> None:
        self._model, self._lookahead, self._steps = model, lookahead, steps
        trained = keras.layers.Layer(name="value_and_actor")
        trained.parts = [model.value, model.actor]
        self._descent = Descent(trained, rate, steps, 0.99, _WEIGHT_DECAY)
        self._target = model.value_network("target", 0)
        self._share_left = keras.Variable(1.0, trainable=False, name="share_left")
        assign_each(self._target.weights, model.value.weights)
        model.value_scale.assign([0, lookahead**0.5])

    def update(self, states: Tensor, allowed: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, how far each row's target is above its value, and the actions that were chosen."""
        outputs = self._descent.minimize(lambda: self._losses(states, allowed, draws))
        polyak_average(self._target, self._model.value, _POLYAK)
        return outputs

    def raise_level(self, surplus: Tensor) -> None:
        self._share_left.assign(ops.maximum(self._share_left - 1 / self._steps, 0.02))
        rise = _LEVEL_RATE * self._share_left * self._lookahead * surplus
        self._model.value_scale.assign(self._model.value_scale + rise * np.array([1, 0], np.float32))

    def _losses(self, states: Tensor, allowed: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        model, target = self._model, self._target
        encoded = model.encoded(states)
        choose = self._continuous_choice if model.action_inputs else self._discrete_choice
        actions, targets, actor_loss = choose(states, model.actor(encoded), allowed, draws)
        targets = ops.stop_gradient(targets)
        errors = (targets - model.value_scale[0]) / model.value_scale[1] - model.value(encoded)[:, 0]
        return ops.var(errors) + actor_loss, targets - model.worth(target, encoded), actions

    def _continuous_choice(self, states: Tensor, choice: Tensor, _: Tensor, draws: Draws) -> tuple[Tensor, ...]:
        actions = ops.tanh(choice)
        # Only enumerated categories pass a gradient to the action.
        targets = self._model.look_ahead(self._target, states, actions, draws, enumerate_categories=True)[:, 0]
        saturation = ops.mean(ops.square(ops.relu(ops.abs(choice) - 2)))
        return actions, targets, 1e-3 * saturation - ops.mean(targets)

    def _discrete_choice(self, states: Tensor, added: Tensor, allowed: Tensor, draws: Draws) -> tuple[Tensor, ...]:
        calm, noisy = map(ops.stop_gradient, self._model.calm_and_noisy(self._target, states, draws))
        actions = ops.argmax(ops.where(allowed, calm + added, -np.inf), axis=1)
        return actions, taken(noisy, actions), ops.mean(ops.square(_centred(calm + added - noisy, allowed)))


def _centred(values: Tensor, allowed: Tensor) -> Tensor:
    """Less each row's mean over its allowed actions, and 0 for the others."""
    counted = ops.cast(allowed, "float32")
    return counted * (values - ops.sum(counted * values, axis=1, keepdims=True) / ops.sum(counted, 1, keepdims=True))
