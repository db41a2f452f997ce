"""A network for noisy targets, which spends few weights on what is simple and drops the units that it does not need."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.nn.dense import Dense
from action_gap.nn.runtime import Tensor

_EFFECT_UNITS = 48
_LEAST_RANK, _MOST_RANK = 8, 32
# A unit's penalty grows as its squared weights up to about this size, and only as their logarithm beyond it.
_KNEE = 0.1
_EFFECT_PENALTY = 5.0


class Regressor(keras.layers.Layer):
    """Inputs [B, I] to `outputs` numbers: a linear term, plus `products` of two linear terms, plus a deep network.

    With several `actions`, each adds its own effect, which a separate and more strongly penalised network gives. Gaps
    are made of those effects, and in one network they would take up the noise of everything that the actions share.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int],
        products: int,
        actions: int,
        seed: int,
        kinked: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.inputs, self.outputs, self.actions, self.products = inputs, outputs, actions, products
        seeds = np.random.default_rng(seed)

        def dense(name: str, fan_in: int, units: int, gain: float, activation: str | None = None) -> Dense:
            start = keras.initializers.RandomNormal(0.0, gain / fan_in**0.5, int(seeds.integers(2**31)))
            layer = Dense(units, activation, kernel_initializer=start, name=name)
            layer.build((None, fan_in))
            return layer

        self.linear = dense("linear", inputs, outputs, 0.01)
        self.hidden = [
            dense(f"hidden{index + 1}", fan_in, units, 1, "relu" if kinked else "silu")
            for index, (fan_in, units) in enumerate(zip([inputs, *hidden], hidden, strict=False))
        ]
        if kinked:  # the first layer's kinks begin spread over standardised inputs, not all at the origin
            self.hidden[0].bias.assign(seeds.uniform(-2, 2, hidden[0]))
            self.hidden[0].kernel.assign(2 * self.hidden[0].kernel)
        self.factors = [dense(f"factor{side}", inputs, products, 0.3) for side in (1, 2) if products]
        self.readout = dense("readout", hidden[-1] + products, outputs, 0.1)
        if actions > 1:
            self._rank = min(outputs, int(np.clip(2 * actions, _LEAST_RANK, _MOST_RANK)))
            self.effect_units = dense("effect_units", inputs, _EFFECT_UNITS, 1, "silu")
            self.effect_sizes = dense("effect_sizes", _EFFECT_UNITS, actions * self._rank, 0.1)
            self.effect_directions = dense("effect_directions", self._rank, outputs, 0.3)
            self.effect_means = self.add_weight((actions, outputs), "zeros", name="effect_means")
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        """What all actions share: [B, outputs]."""
        units = inputs
        for layer in self.hidden:
            units = layer(units)
        if self.factors:
            units = ops.concatenate([units, self.factors[0](inputs) * self.factors[1](inputs)], axis=1)
        return self.linear(inputs) + self.readout(units)

    def each_action(self, inputs: Tensor) -> Tensor:
        """[B, actions, outputs]."""
        shared = self(inputs)[:, None]
        if self.actions == 1:
            return shared
        effects = self.effect_directions(ops.reshape(self._sizes(inputs), [-1, self._rank]))
        return shared + ops.reshape(effects, [-1, self.actions, self.outputs]) + self.effect_means

    def taken(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """[B, outputs] for each row's action, an index [B]."""
        if self.actions == 1:
            return self(inputs)
        chosen = ops.one_hot(actions, self.actions)
        sizes = ops.sum(self._sizes(inputs) * chosen[..., None], axis=1)
        return self(inputs) + self.effect_directions(sizes) + ops.matmul(chosen, self.effect_means)

    def penalty(self, rows: float) -> Tensor:
        """For a loss in nats a row. It shrinks as the noise's best chance fit to that many `rows` does."""
        total = _sparsity(self.readout, 1) + sum(_sparsity(layer, 0) for layer in [*self.hidden, *self.factors])
        if self.actions > 1:
            effect = _sparsity(self.effect_units, 0) + _sparsity(self.effect_sizes, 1)
            total += _EFFECT_PENALTY * (effect + _sparsity(self.effect_directions, 1))
        return total * (self.inputs**0.5 + self.outputs**0.5) / rows**0.5

    def _sizes(self, inputs: Tensor) -> Tensor:
        return ops.reshape(self.effect_sizes(self.effect_units(inputs)), [-1, self.actions, self._rank])


def _sparsity(layer: Dense, axis: int) -> Tensor:
    """Over the units that the layer feeds (axis 0) or reads (1). Needed units are hardly shrunk, so gaps are not."""
    return _KNEE * ops.sum(ops.log1p(ops.sum(ops.square(layer.kernel), axis=axis) / _KNEE))
