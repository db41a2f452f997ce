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
_SMALL = (32,)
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
        self.value = Regressor(self.width, 1, hidden, _PRODUCTS, 1, next(seeds), name="value")
        self.actor = Regressor(self.width, action_inputs or action_count, hidden, 0, 1, next(seeds), name="actor")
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
        """State values [B] by the value network or a copy of it."""
        values = self.value_scale[0] + self.value_scale[1] * network(encoded)[:, 0]
        return ops.clip(values, self.value_bounds[0], self.value_bounds[1])

    def step(self, states: Tensor, actions: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Where each row's action leads [B, D] with that row's one draw, and the chance [B] that it goes on."""
        inputs = self.encoded(states, actions)
        motion = self.motion.taken(inputs, actions)[:, None]
        noise = self.noise.taken(inputs, actions)[:, None] if self.noise else None
        reals, indices, _ = self._reached(states, motion, noise, draws)
        reached = ops.concatenate([reals, *(ops.cast(index, "float32")[..., None] for index in indices)], axis=-1)
        kept = ops.sigmoid(self.usual_survival + self.survival.taken(inputs, actions)[:, 0]) if self.survival else 1.0
        return reached[:, 0, 0], kept

    def look_ahead(
        self, network: Regressor, states: Tensor, actions: Tensor | None, draws: Draws, *, enumerate_categories: bool
    ) -> Tensor:
        """Reward plus discounted mean value: [B, A] for all discrete actions, or [B, 1] for continuous `actions`."""
        inputs = self.encoded(states, actions)
        noise = self.noise.each_action(inputs) if self.noise else None
        reals, indices, chances = self._reached(states, self.motion.each_action(inputs), noise, draws)
        flags = [ops.one_hot(index, count) for index, count in zip(indices, self.categories, strict=True)]
        reached = ops.concatenate([reals, *flags], axis=-1)

        def worth(encoded: Tensor) -> Tensor:
            return ops.reshape(self.worth(network, ops.reshape(encoded, [-1, self.width])), [-1, *encoded.shape[1:-1]])

        future = ops.sum(worth(reached) * draws.weights, axis=2)
        if enumerate_categories:
            future += self._unsampled_worth(worth, reached, chances, draws.weights)
        reward = self.reward_scale[0] + self.reward_scale[1] * self.reward.each_action(inputs)[..., 0]
        kept = ops.sigmoid(self.usual_survival + self.survival.each_action(inputs)[..., 0]) if self.survival else 1.0
        return reward + self.discount * kept * future

    @property
    def enumerated(self) -> int:
        """The extra passes through the values that a row costs with `enumerate_categories`."""
        return sum(count for count in self.categories if count <= _MOST_ENUMERATED)

    def _reached(
        self, states: Tensor, motion: Tensor, noise: Tensor | None, draws: Draws
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Real features [B, A, K, reals], and each categorical one's index [B, A, K] and chances [B, A, count]."""
        change = self.change_scale[0] + self.change_scale[1] * motion[..., : self.reals]
        size = ops.zeros_like(change) if noise is None else self.noise_scale[1] * self.noise_size(noise)
        mean = states[:, None, : self.reals] + change + self.noise_scale[0]
        reals = mean[:, :, None] + size[:, :, None] * draws.residuals[:, None]
        chances = [ops.softmax(logits) for logits in self.logits(motion)]
        indices = [
            ops.sum(ops.cast(draws.uniforms[:, None, :, column, None] > below[:, :, None, :-1], "int32"), axis=-1)
            for column, below in enumerate(ops.cumsum(chance, axis=-1) for chance in chances)
        ]
        return ops.clip(reals, self.state_bounds[0], self.state_bounds[1]), indices, chances

    def _unsampled_worth(
        self, worth: Callable[[Tensor], Tensor], reached: Tensor, chances: list[Tensor], weights: Tensor
    ) -> Tensor:
        """What the draws miss [B, A] by taking each category more or less often than its chance: a control variate.

        Without it, a failure with a chance of 1 in 100 would count as 0 or as 1 in 32.
        """
        shares, start, total = ops.sum(reached * weights[:, None], axis=2), self.reals, 0.0
        typical = ops.mean(shares, axis=1, keepdims=True)
        for count, chance in zip(self.categories, chances, strict=True):
            if count <= _MOST_ENUMERATED:
                flags = np.eye(count, self.width, start, np.float32)
                by_category = worth(typical * (1 - flags.sum(axis=0)) + flags)
                total += ops.sum((chance - shares[..., start : start + count]) * by_category[:, None], axis=-1)
            start += count
        return total

    def get_config(self) -> dict[str, Any]:
        names = ("reals", "categories", "action_count", "action_inputs", "discount", "can_end", "hidden")
        return {name: getattr(self, name) for name in names}
