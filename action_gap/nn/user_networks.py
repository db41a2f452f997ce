"""Taking in a network of the user's own: a Keras model, or a function of (inputs, outputs) that builds one."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from action_gap.errors import UsageError, brief
from action_gap.nn.actor_critic import copy_model

# The number of features that a network is given, or the shape of its pictures.
Inputs = int | tuple[int, ...]


def as_model(role: str, given: Any, inputs: Inputs, outputs: int) -> keras.Model:
    """`role` is the argument's name, for messages."""
    is_builder = callable(given) and not isinstance(given, keras.layers.Layer)
    network = given(inputs, outputs) if is_builder else given
    if not isinstance(network, keras.Model):
        raise UsageError(
            f"{role} must be a Keras model, or a function of (inputs, outputs) that returns one, "
            f"not {type(network).__name__}."
        )
    return network


def check_network(role: str, network: keras.Model, inputs: Inputs, outputs: int) -> None:
    """Refuse a network that cannot be trained to map [B, inputs] to [B, outputs]. One not yet built gets built."""
    shape = inputs if isinstance(inputs, tuple) else (inputs,)
    wanted = f"{role} must map [B, {', '.join(map(str, shape))}] to [B, {outputs}]"
    try:
        network(keras.Input(shape))  # first, as building on real rows would fix the batch size
        result = network(keras.ops.zeros((2, *shape), "float32"))
    except Exception as error:  # the user's own layers, Keras and the backend each have theirs
        causes = [line.strip() for line in str(error).splitlines() if line.strip() and "encountered when" not in line]
        cause = re.sub(r"\x1b\[\d+m", "", causes[0]) if causes else brief(error)
        raise UsageError(f"{wanted}. {cause[:300].rstrip('. ')}.") from error
    if keras.tree.is_nested(result):
        raise UsageError(f"{wanted}, and it gives a {type(result).__name__} of outputs.")
    if tuple(result.shape) != (2, outputs):
        raise UsageError(f"{wanted}, and for 2 rows it gives shape {tuple(result.shape)}.")
    if not network.trainable_variables:
        raise UsageError(f"{role} has no weight to train.")
    dtypes = {keras.backend.standardize_dtype(part.dtype) for part in (result, *network.trainable_variables)}
    if others := sorted(dtypes - {"float32"}):
        raise UsageError(
            f"{role} must have float32 weights and outputs, not {others[0]}, which Keras's floatx or mixed-precision "
            "setting may have given it. Pass a function that builds it, or give its layers dtype='float32'."
        )


def seed_dropout(network: keras.Model, seeds: np.random.Generator) -> None:
    """Restart the network's random layers, so that the run's seed decides what they draw."""
    for variable in network.non_trainable_variables:
        if variable.name == "seed_generator_state":
            variable.assign([int(seeds.integers(2**30)), 0])


def private_network(role: str, given: Any, inputs: Inputs, outputs: int, seed: int) -> keras.Model:
    """A checked copy on the device whose scope is open, which starts from any weights that the user's model has."""
    with _seeded_layers(seed):
        network = copy_model(as_model(role, given, inputs, outputs), compiled=False)
        check_network(role, network, inputs, outputs)
    return network


@contextmanager
def _seeded_layers(seed: int) -> Iterator[None]:
    """An initializer or a dropout layer with no seed takes one from Python's `random` when it is made."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
