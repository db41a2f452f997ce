"""Bellman operators for the neural learners, in reward units.

An operator takes the target network's values at the states and at the next states, [B, A] each, and the
`Transitions`, and returns targets [B]. V is a state's largest value, and the shortfall G is V - Q.
"""

from collections.abc import Callable

from keras import ops

from action_gap.data.transitions import Transitions
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import taken

Operator = Callable[[Tensor, Tensor, Transitions], Tensor]

__all__ = ["advantage_learning", "bellman", "munchausen", "persistent_advantage_learning", "shortfall", "taken"]


def bellman(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
    """TQ = r + gamma V(s')."""
    return batch.reward + batch.discount * ops.max(next_values, axis=1)


def shortfall(values: Tensor, actions: Tensor) -> Tensor:
    """G(s, a) = V(s) - Q(s, a), [B]."""
    return ops.max(values, axis=1) - taken(values, actions)


def advantage_learning(alpha: float) -> Operator:
    """TQ - alpha G(s, a) (Baird 1999; Bellemare et al. 2016)."""

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        return bellman(values, next_values, batch) - alpha * shortfall(values, batch.action)

    return operator


def persistent_advantage_learning(alpha: float) -> Operator:
    """The sampled form, TQ - alpha min(G(s, a), G(s', a)) (Bellemare et al. 2016)."""

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        # After termination every action is worth 0, so none falls short.
        later = ops.where(batch.discount > 0, shortfall(next_values, batch.action), 0.0)
        return bellman(values, next_values, batch) - alpha * ops.minimum(shortfall(values, batch.action), later)

    return operator


def munchausen(alpha: float, tau: float, l0: float) -> Operator:
    """r + alpha max(Q(s, a) - L(s), l0) + gamma L(s'), where L = tau logsumexp(Q / tau) (Vieillard et al. 2020)."""

    def softness(values: Tensor) -> Tensor:
        """L - V. Taken on the differences, which float32 holds well."""
        differences = values - ops.max(values, axis=1, keepdims=True)
        return tau * ops.log(ops.sum(ops.exp(differences / tau), axis=1))

    def operator(values: Tensor, next_values: Tensor, batch: Transitions) -> Tensor:
        log_policy = ops.maximum(-shortfall(values, batch.action) - softness(values), float(l0))
        soft_value = ops.max(next_values, axis=1) + softness(next_values)
        return batch.reward + alpha * log_policy + batch.discount * soft_value

    return operator
