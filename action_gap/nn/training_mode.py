"""Dropout, batch normalisation and regularizers, which act only in the loss that trains their network.

Wherever else a network runs, whether it acts, gives a target or judges another network, it runs as it will in use.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras

from action_gap.nn.runtime import Tensor


class _Pass(NamedTuple):
    """The identities of the variables in training, and the penalties of each of their networks that has run."""

    variables: set[int]
    penalties: dict[int, list[Tensor]]


_current: ContextVar[_Pass | None] = ContextVar("training_pass", default=None)


def forward(network: keras.layers.Layer, inputs: Any) -> Tensor:
    """`network(inputs)`, in training mode if a `training_pass` is training it. Call a user's network only this way."""
    current = _current.get()
    if current is None or current.variables.isdisjoint(map(id, network.trainable_variables)):
        return network(inputs)
    token = _current.set(None)  # Keras hands the mode to any network inside this one, and gathers its penalties
    try:
        outputs = network(inputs, training=True)
    finally:
        _current.reset(token)
    current.penalties[id(network)] = list(network.losses)  # once, however often the loss calls the network
    return outputs


def training_pass(compute_loss: Callable[[], Any], variables: Sequence[Any]) -> tuple[Tensor, Any]:
    """Run `compute_loss` to train `variables`. It returns a loss, or a tuple that starts with one.

    Returns the loss plus the penalties of the networks' regularizers, and what `compute_loss` returned.
    """
    current = _Pass(set(map(id, variables)), {})
    token = _current.set(current)
    try:
        outputs = compute_loss()
    finally:
        _current.reset(token)
    penalties = (keras.ops.sum(keras.ops.cast(part, "float32")) for own in current.penalties.values() for part in own)
    return sum(penalties, outputs[0] if isinstance(outputs, tuple) else outputs), outputs
