"""Actors and critics sized and scaled for a dataset."""

from typing import Any

import keras
import numpy as np

from action_gap.data.memory import Memory
from action_gap.nn.actor_critic import CATEGORICAL, TANH, Actor, Critic, action_width, dense_network, embedded_width
from action_gap.nn.convolution import picture_network
from action_gap.nn.descent import adam
from action_gap.nn.layers import fit_embedding
from action_gap.offline.configs import NetworkConfig
from action_gap.spec import ContinuousActions

# Finite, so that a product with 0 stays 0. Its probability is exactly 0, so no gradient ever moves it.
_UNSEEN_LOGIT = -1e30


def build_actor(config: NetworkConfig, memory: Memory, actions: np.ndarray, head: str = TANH) -> Actor:
    """`actions` are those of the rows that will be learned from. A discrete actor never chooses another.

    `head` is for continuous actions.
    """
    spec = memory.spec
    if spec.picture:
        network = picture_network(
            spec, config.hidden, action_width(spec), seed=config.seed, output_gain=0.1, name="actor"
        )
    else:
        network = _network(config, embedded_width(spec), Actor.output_count(spec, head), 0, output_gain=0.1)
    embedding = fit_embedding("standard", spec, memory.observations)
    if not spec.discrete:
        return Actor(spec, network, head, embedding=embedding, bounds=logged_range(memory))
    is_seen, output = np.isin(np.arange(action_width(spec)), actions), network.layers[-1]
    output.kernel.assign(output.kernel.numpy() * is_seen)
    output.bias.assign(np.where(is_seen, 0.0, _UNSEEN_LOGIT))
    return Actor(spec, network, CATEGORICAL, embedding=embedding)


def build_critic(
    config: NetworkConfig,
    memory: Memory,
    scale: float,
    number: int,
    takes_actions: bool = True,
    layer_norm: bool = False,
) -> Critic:
    """Each `number` from 1 up starts from weights of its own."""
    spec = memory.spec
    return Critic(
        spec,
        _network(config, embedded_width(spec) + takes_actions * action_width(spec), 1, number, layer_norm=layer_norm),
        takes_actions=takes_actions,
        embedding=fit_embedding("standard", spec, memory.observations),
        bounds=logged_range(memory),
        scale=scale,
    )


def logged_range(memory: Memory) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest logged actions [A]. Nothing is known beyond them, whatever the spec allows."""
    space = memory.spec.actions
    assert isinstance(space, ContinuousActions)
    low, high = memory.actions.min(axis=0), memory.actions.max(axis=0)
    room = np.where(low < high, 0.0, 1e-6 * np.maximum(np.abs(low), 1.0))  # a constant still needs a range
    return np.maximum(low - room, space.bounds[0]), np.minimum(high + room, space.bounds[1])


def scheduled_adam(rate: float, steps: int, schedule: str) -> keras.optimizers.Optimizer:
    return adam(rate, steps if schedule == "cosine" else None)


def _network(config: NetworkConfig, inputs: int, outputs: int, number: int, **settings: Any) -> keras.Model:
    seed = int(np.random.SeedSequence([config.seed, number]).generate_state(1)[0])
    name = f"critic{number}" if number else "actor"
    is_wide = config.init == "wide"
    return dense_network(inputs, config.hidden, outputs, seed=seed, wide_start=is_wide, name=name, **settings)
