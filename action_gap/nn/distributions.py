"""Diagonal Gaussians, their squashed form and categorical distributions. Each result has one number a row."""

import math
from typing import Any, NamedTuple

from keras import ops

from action_gap.nn.runtime import Tensor

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def gaussian_log_likelihood(values: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """[..., A] each to log-densities [...]."""
    distance = (values - mean) * ops.exp(-log_std)
    return ops.sum(-0.5 * ops.square(distance) - log_std - LOG_ROOT_TWO_PI, axis=-1)


def gaussian_entropy(log_std: Tensor) -> Tensor:
    return ops.sum(log_std + 0.5 + LOG_ROOT_TWO_PI, axis=-1)


def gaussian_kl(mean: Tensor, log_std: Tensor, other_mean: Tensor, other_log_std: Tensor) -> Tensor:
    """KL(first || other)."""
    log_ratio, distance = log_std - other_log_std, (mean - other_mean) * ops.exp(-other_log_std)
    return ops.sum(0.5 * (ops.exp(2 * log_ratio) + ops.square(distance) - 1) - log_ratio, axis=-1)


def squashed_gaussian(
    mean: Tensor, log_std: Tensor, noise: Tensor, low: Any = -1.0, high: Any = 1.0
) -> tuple[Tensor, Tensor]:
    """A draw tanh(mean + std * noise) stretched to the bounds, [..., A], and its log-density (Haarnoja et al. 2018).

    Args:
        mean: The Gaussian's mean [..., A].
        log_std: The log of its standard deviation.
        noise: Standard normal draws of the same shape.
        low: The actions' lower bounds.
        high: Their upper bounds.
    """
    draw, half_range = mean + ops.exp(log_std) * noise, ops.cast((high - low) / 2, mean.dtype)
    # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - draw - ops.softplus(-2 * draw)) + ops.log(half_range)
    log_density = -0.5 * ops.square(noise) - log_std - LOG_ROOT_TWO_PI - log_slope
    return (low + high) / 2 + half_range * ops.tanh(draw), ops.sum(log_density, axis=-1)


def masked_logits(logits: Tensor, allowed: Tensor | None) -> Tensor:
    """A forbidden action's chance is 0. Its logit stays finite, so that it can be multiplied by that."""
    return logits if allowed is None else ops.where(allowed, logits, -1e9)


def categorical_log_likelihood(indices: Tensor, logits: Tensor) -> Tensor:
    """Indices [...] and logits [..., A] to log-probabilities [...]."""
    chosen = ops.one_hot(ops.cast(indices, "int32"), logits.shape[-1], dtype=logits.dtype)
    return ops.sum(chosen * ops.log_softmax(logits), axis=-1)


def categorical_entropy(logits: Tensor) -> Tensor:
    logs = ops.log_softmax(logits)
    return -ops.sum(ops.exp(logs) * logs, axis=-1)


def categorical_kl(logits: Tensor, other_logits: Tensor) -> Tensor:
    """KL(first || other)."""
    logs = ops.log_softmax(logits)
    return ops.sum(ops.exp(logs) * (logs - ops.log_softmax(other_logits)), axis=-1)


class Gaussian(NamedTuple):
    """A normal distribution with independent dimensions. `Categorical` has the same methods.

    Attributes:
        mean: The mean [..., A].
        log_std: The log of the standard deviation, [..., A].
    """

    mean: Tensor
    log_std: Tensor

    def log_likelihood(self, values: Tensor) -> Tensor:
        """The log-density [...].

        Args:
            values: Actions [..., A].
        """
        return gaussian_log_likelihood(values, *self)

    def entropy(self) -> Tensor:
        """The entropy [...], in nats."""
        return gaussian_entropy(self.log_std)

    def kl(self, other: "Gaussian") -> Tensor:
        """The Kullback-Leibler divergence KL(self || other), [...].

        Args:
            other: A Gaussian of the same shape.
        """
        return gaussian_kl(*self, *other)


class Categorical(NamedTuple):
    """A distribution over discrete actions.

    Attributes:
        logits: The log-probabilities [..., A], up to a constant in each row.
    """

    logits: Tensor

    def log_likelihood(self, indices: Tensor) -> Tensor:
        """The log-probability [...].

        Args:
            indices: Actions [...].
        """
        return categorical_log_likelihood(indices, self.logits)

    def entropy(self) -> Tensor:
        """The entropy [...], in nats."""
        return categorical_entropy(self.logits)

    def kl(self, other: "Categorical") -> Tensor:
        """The Kullback-Leibler divergence KL(self || other), [...].

        Args:
            other: A distribution over the same actions.
        """
        return categorical_kl(self.logits, other.logits)


def clip_passing_gradient(values: Tensor, low: Any, high: Any) -> Tensor:
    """The clipped values, with the gradient of the unclipped ones, so that a value past a bound can return.

    Args:
        values: A tensor.
        low: The lower bounds.
        high: The upper bounds.
    """
    values = ops.convert_to_tensor(values)
    return ops.stop_gradient(ops.clip(values, low, high)) + (values - ops.stop_gradient(values))
