"""A stochastic model of one step, and the look-ahead through it that gives every action the same noise."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from action_gap.nn.regressor import Regressor
from action_gap.nn.runtime import Tensor

_PRODUCTS = 64
_SMALL, _VALUE_HIDDEN = (32,), (64, 64, 64)
# As a share of the residuals' overall spread. It bounds a residual after it is divided by its own state's spread.
_LEAST_NOISE = 0.05
# A feature with more categories than this is only sampled, since each category costs a pass through the values.
_MOST_ENUMERATED = 32


class Draws(NamedTuple):
    """K draws for each row, or for all of them if the first axis is 1.

    `residuals` [B, K, reals] have a spread of 1, `uniforms` [B, K, categoricals] pick categories, and the `weights`
    [K] sum to 1.
    """

    residuals: Any
    uniforms: Any
    weights: Any


class _Outcome(NamedTuple):
    """For each row and action: the real features' `mean` and `noise` [B, A, reals], each categorical feature's
    `chances` [B, A, count], and the `reward` and `survival` [B, A]."""

    mean: Tensor
    noise: Tensor
    chances: list[Tensor]
    reward: Tensor
    survival: Tensor


@keras.saving.register_keras_serializable("actiongap")
class StochasticModel(keras.Model):
    """States [B, D] are `reals` standardised numbers, and then an index for each count in `categories`.

    There are `action_count` discrete actions, or else a count of 1 and `action_inputs` continuous ones. `discount` is
    the most that any step keeps of what follows, and with `can_end` a network says how much of that it keeps.
    """

    def __init__(
        self,
        reals: int,
        categories: Sequence[int],
        action_count: int,
        action_inputs: int,
        discount: float,
        can_end: bool,
        hidden: Sequence[int],
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.reals, self.categories, self.hidden = reals, tuple(categories), tuple(hidden)
        self.action_count, self.action_inputs = action_count, action_inputs
        self.discount, self.can_end, self.width = discount, can_end, reals + sum(categories)
        seeds = iter(np.random.default_rng(seed).integers(2**31, size=6).tolist())

        def outcome(name: str, outputs: int, hidden: Sequence[int], products: int) -> Regressor:
            inputs = self.width + action_inputs
            return Regressor(inputs, outputs, hidden, products, action_count, next(seeds), name=name)

        self.motion = outcome("motion", self.width, hidden, 0)
        self.reward = outcome("reward", 1, hidden, _PRODUCTS)
        self.noise = outcome("noise", reals, _SMALL, 0) if reals else None
        self.survival = outcome("survival", 1, hidden, 0) if can_end else None
        self.value = self.value_network("value", next(seeds))
        choices, actor_hidden = (action_inputs, hidden) if action_inputs else (action_count, _SMALL)
        self.actor = Regressor(self.width, choices, actor_hidden, 0, 1, next(seeds), name="actor")
        # Each is a middle and a spread, which turn a network's standardised outputs into what they stand for.
        self.change_scale = self.add_weight((2, reals), "zeros", trainable=False, name="change_scale")
        self.reward_scale = self.add_weight((2,), "zeros", trainable=False, name="reward_scale")
        self.noise_scale = self.add_weight((2, reals), "zeros", trainable=False, name="noise_scale")
        self.value_scale = self.add_weight((2,), "zeros", trainable=False, name="value_scale")
        self.usual_survival = self.add_weight((), "zeros", trainable=False, name="usual_survival")
        # The lowest and highest. Past the logged range, a model goes through walls.
        self.state_bounds = self.add_weight((2, reals), "zeros", trainable=False, name="state_bounds")
        self.value_bounds = self.add_weight((2,), "zeros", trainable=False, name="value_bounds")
        self.built = True

    def value_network(self, name: str, seed: int) -> Regressor:
        """It has kinks, as optimal values do where the best action changes."""
        return Regressor(self.width, 1, _VALUE_HIDDEN, _PRODUCTS, 1, seed, kinked=True, name=name)

    def encoded(self, states: Tensor, actions: Tensor | None = None) -> Tensor:
        """What the networks read: real features, a flag for each category, and any continuous `actions`."""
        indices = ops.cast(states[:, self.reals :], "int32")
        flags = [ops.one_hot(indices[:, column], count) for column, count in enumerate(self.categories)]
        continuous = [actions] if self.action_inputs and actions is not None else []
        return ops.concatenate([states[:, : self.reals], *flags, *continuous], axis=1)

    def logits(self, motion: Tensor) -> list[Tensor]:
        """Each categorical feature's part of the motion network's outputs."""
        ends = np.cumsum([self.reals, *self.categories]).tolist()
        return [motion[..., start:stop] for start, stop in pairwise(ends)]

    @staticmethod
    def noise_size(outputs: Tensor) -> Tensor:
        """The noise network's outputs as multiples of the residuals' overall spread."""
        return _LEAST_NOISE + ops.exp(ops.minimum(outputs, 5.0))

    def worth(self, network: Regressor, encoded: Tensor) -> Tensor:
        """The values [B, ...] of encoded states [B, ..., width], by the value network or a copy of it."""
        outputs = ops.reshape(network(ops.reshape(encoded, [-1, self.width])), [-1, *encoded.shape[1:-1]])
        values = self.value_scale[0] + self.value_scale[1] * outputs
        return ops.clip(values, self.value_bounds[0], self.value_bounds[1])

    def step(self, states: Tensor, actions: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Where each row's action leads [B, D] with that row's one draw, and the chance [B] that it goes on."""
        outcome = self._outcome(states, actions, lambda network, inputs: network.taken(inputs, actions)[:, None])
        reals, indices = self._reached(outcome, draws)
        reached = ops.concatenate([reals, *(ops.cast(index, "float32")[..., None] for index in indices)], axis=-1)
        return reached[:, 0, 0], outcome.survival[:, 0]

    def look_ahead(
        self, network: Regressor, states: Tensor, actions: Tensor | None, draws: Draws, *, enumerate_categories: bool
    ) -> Tensor:
        """Reward plus discounted mean value: [B, A] for all discrete actions, or [B, 1] for continuous `actions`."""
        outcome = self._outcome(states, actions, Regressor.each_action)
        reached = self._encoded_reached(outcome, draws)
        future = ops.sum(self.worth(network, reached) * draws.weights, axis=2)
        if enumerate_categories:
            future += self._unsampled_worth(network, reached, outcome.chances, draws.weights)
        return outcome.reward + self.discount * outcome.survival * future

    def calm_and_noisy(self, network: Regressor, states: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Two look-aheads [B, A]: to the mean next state, with chances for its flags, and through one draw."""
        outcome = self._outcome(states, None, Regressor.each_action)
        mean = ops.concatenate([self._bounded(outcome.mean), *outcome.chances], axis=-1)[:, :, None]
        future = self.worth(network, ops.concatenate([mean, self._encoded_reached(outcome, draws)], axis=2))
        values = outcome.reward[..., None] + self.discount * outcome.survival[..., None] * future
        return values[..., 0], values[..., 1]

    @property
    def enumerated(self) -> int:
        """The extra passes through the values that a row costs with `enumerate_categories`."""
        return sum(count for count in self.categories if count <= _MOST_ENUMERATED)

    def _outcome(self, states: Tensor, actions: Tensor | None, run: Callable[[Regressor, Tensor], Tensor]) -> _Outcome:
        inputs = self.encoded(states, actions)
        motion, reward = run(self.motion, inputs), run(self.reward, inputs)[..., 0]
        change = self.change_scale[0] + self.noise_scale[0] + self.change_scale[1] * motion[..., : self.reals]
        return _Outcome(
            states[:, None, : self.reals] + change,
            self.noise_scale[1] * self.noise_size(run(self.noise, inputs)) if self.noise else change,
            [ops.softmax(logits) for logits in self.logits(motion)],
            self.reward_scale[0] + self.reward_scale[1] * reward,
            ops.sigmoid(self.usual_survival + run(self.survival, inputs)[..., 0])
            if self.survival
            else ops.ones_like(reward),
        )

    def _reached(self, outcome: _Outcome, draws: Draws) -> tuple[Tensor, list[Tensor]]:
        """Real features [B, A, K, reals], and each categorical one's index [B, A, K]."""
        reals = outcome.mean[:, :, None] + outcome.noise[:, :, None] * draws.residuals[:, None]
        indices = [
            ops.sum(ops.cast(draws.uniforms[:, None, :, column, None] > below[:, :, None, :-1], "int32"), axis=-1)
            for column, below in enumerate(ops.cumsum(chance, axis=-1) for chance in outcome.chances)
        ]
        return self._bounded(reals), indices

    def _encoded_reached(self, outcome: _Outcome, draws: Draws) -> Tensor:
        reals, indices = self._reached(outcome, draws)
        return ops.concatenate([reals, *map(ops.one_hot, indices, self.categories)], axis=-1)

    def _bounded(self, reals: Tensor) -> Tensor:
        return ops.clip(reals, self.state_bounds[0], self.state_bounds[1])

    def _unsampled_worth(self, network: Regressor, reached: Tensor, chances: list[Tensor], weights: Tensor) -> Tensor:
        """What the draws miss [B, A] by taking each category more or less often than its chance: a control variate.

        Without it, a failure with a chance of 1 in 100 would count as 0 or as 1 in 32.
        """
        shares, start, total = ops.sum(reached * weights[:, None], axis=2), self.reals, 0.0
        typical = ops.mean(shares, axis=1, keepdims=True)
        for count, chance in zip(self.categories, chances, strict=True):
            if count <= _MOST_ENUMERATED:
                flags = np.eye(count, self.width, start, np.float32)
                by_category = self.worth(network, typical * (1 - flags.sum(axis=0)) + flags)
                total += ops.sum((chance - shares[..., start : start + count]) * by_category[:, None], axis=-1)
            start += count
        return total

    def get_config(self) -> dict[str, Any]:
        names = ("reals", "categories", "action_count", "action_inputs", "discount", "can_end", "hidden")
        return {name: getattr(self, name) for name in names}
