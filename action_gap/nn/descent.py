"""Losses and gradient steps."""

from collections.abc import Callable

import keras
from keras import ops

from action_gap.nn.optimizing import Minimizer
from action_gap.nn.runtime import Tensor

LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    # Under JAX, the slope of `abs` at 0 would be 1.
    "l1": lambda errors: ops.mean(errors * ops.stop_gradient(ops.sign(errors))),
    "l2": lambda errors: ops.mean(ops.square(errors)),
}


def smooth_l1(errors: Tensor) -> Tensor:
    """Each error's size, rounded off below 0.01 so that the last digits can settle."""
    return ops.sqrt(ops.square(errors) + 1e-4)


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """The squared error, weighted by `expectile` where the target lies above and by the rest where below."""
    return ops.mean(ops.where(errors > 0, expectile, 1 - expectile) * ops.square(errors))


def adam(
    rate: float, decay_steps: int | None, beta2: float = 0.99, weight_decay: float = 0.0
) -> keras.optimizers.Optimizer:
    """With `decay_steps`, the rate falls to 0 along a cosine.

    Each step also shrinks every weight but the biases by the share `weight_decay` times the current rate
    (Loshchilov and Hutter 2019).
    """
    schedule = keras.optimizers.schedules.CosineDecay(float(rate), decay_steps) if decay_steps else float(rate)
    optimizer = keras.optimizers.Adam(schedule, beta_2=beta2, weight_decay=weight_decay or None)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


class Descent(Minimizer):
    """`adam` on a model's weights."""

    def __init__(
        self, model: keras.Model, rate: float, decay_steps: int | None, beta2: float, weight_decay: float = 0.0
    ) -> None:
        super().__init__(adam(rate, decay_steps, beta2, weight_decay), model.trainable_variables)


def polyak_average(target: keras.Model, source: keras.Model, rate: float) -> None:
    """Move one model's weights towards another's, batch normalisation's statistics among them.

    Args:
        target: The model to change.
        source: A model of the same shape.
        rate: The share of the way to move.
    """
    for slow, fast in zip(target.weights, source.weights, strict=True):
        if "float" in slow.dtype:
            slow.assign(slow + rate * (fast - slow))
