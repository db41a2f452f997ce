"""Behaviour cloning: the likeliest logged action if discrete, and the mean one if continuous. Rewards play no part."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.inference.behaviour import among
from action_gap.nn.actor_critic import CATEGORICAL, Actor
from action_gap.nn.actor_policy import ActorPolicy
from action_gap.nn.distributions import categorical_log_likelihood, masked_logits
from action_gap.nn.optimizing import Minimizer, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.compiling import numpy_function
from action_gap.nn.runtime.devices import device_of
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.offline.actors import build_actor, scheduled_adam
from action_gap.offline.configs import BcConfig, NetworkConfig, TrainingConfig
from action_gap.offline.interface import Fitted, Train

_CLONING_SHARE, _FEWEST_CLONING_STEPS = 4, 300


def cloning_losses(actor: Actor, states: Tensor, actions: Tensor, allowed: Tensor | None = None) -> Tensor:
    """[B]: the negative log-likelihood, or the mean squared distance in units of half the action range."""
    if actor.head == CATEGORICAL:
        return -categorical_log_likelihood(actions, masked_logits(actor.outputs_at(states), allowed))
    return ops.mean(ops.square((actor(states) - actions) / actor.range.half), axis=1)


def cloning_loop(config: NetworkConfig, actor: Actor, *rows: np.ndarray) -> CompiledLoop:
    """`rows` are the states, the actions, and perhaps the masks of allowed actions."""
    minimizer = Minimizer(scheduled_adam(config.lr, config.steps, config.schedule), weights_of(actor))

    def update(batch: tuple[Tensor, ...]) -> Tensor:
        return minimizer.minimize(lambda: ops.mean(cloning_losses(actor, *batch)))

    return CompiledLoop(update, rows, config.batch_size, config.seed)


def fit(config: BcConfig, memory: Memory, train: Train) -> Fitted:
    actor = build_actor(config, memory, memory.actions)
    fitted = Fitted(ActorPolicy(actor, memory.irresolution), imitates=True)
    loop = cloning_loop(config, actor, *_choices(memory))
    train("cloning", loop, config.steps, fitted, _choices)
    return fitted


def cloned_behaviour(
    config: TrainingConfig, memory: Memory, train: Train, hidden: tuple[int, ...], most_epochs: int
) -> Actor:
    """A brief clone for a learner of discrete values to consult, from the rows that it can learn from."""
    actions = memory.actions[memory.usable]
    by_epochs = max(most_epochs * len(actions) // config.batch_size, _FEWEST_CLONING_STEPS)
    steps = min(config.steps // _CLONING_SHARE + 1, by_epochs, BcConfig.steps)
    settings: dict[str, Any] = {
        "hidden": hidden,
        **BcConfig._defaults_for(memory.spec, {}),
        "batch_size": config.batch_size,
    }
    cloning = BcConfig(steps=steps, seed=config.seed, **settings)
    behaviour = build_actor(cloning, memory, actions)

    def choices(episodes: Memory) -> tuple[Any, ...]:
        return tuple(column[episodes.usable] for column in _choices(episodes))

    train("cloning", cloning_loop(cloning, behaviour, *choices(memory)), cloning.steps, rows=choices)
    return behaviour


def chances_by(clone: Actor) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    """From states and any allowed actions to the clone's chances [B, A]."""
    widest = max(max(weight.shape) for weight in clone.weights)
    chances = numpy_function(
        lambda states: ops.softmax(clone.outputs_at(states)), clone.spec.shape, widest, device_of(clone)
    )
    return lambda states, allowed: among(chances(states), allowed)


def _choices(episodes: Memory) -> tuple[Any, ...]:
    return episodes.state_actions if episodes.allowed is None else (*episodes.state_actions, episodes.allowed)
