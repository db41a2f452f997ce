"""The one way to copy an episode: what each layer of an environment holds is put into another instance of it.

A layer whose class has `save_state()` and `restore_state(state)` is copied by those, which then also answer for the
environment inside. Any other layer is copied attribute by attribute.
"""

import copy
import random
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from action_gap.envs.wrappers import layers

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
HOW_TO_OFFER = "Give it methods `save_state()` and `restore_state(state)` that cover all that a step depends on"
# The space, the spec and a tabular task's transition table never change, and are slow to copy.
_CONSTANTS = (("P", dict), ("spec", EnvSpec), ("observation_space", gym.Space))
_SAVED, _GENERATOR = "what save_state returns", "its np_random"


@dataclass(frozen=True)
class Snapshot:
    """`held` has each layer's state by name, innermost first. It refers to the layers of `sources`, by their depth."""

    held: list[dict[Any, Any]]
    sources: list[tuple[int, gym.Env]]

    @classmethod
    def of(cls, env: gym.Env) -> Self:
        """It changes as the episode goes on, until it is `frozen`."""
        parts = layers(env)
        held = [_saved(layer) if _offers(layer) else dict(vars(layer)) for layer in parts]
        if any(map(_offers, parts)):
            held[0] = (held[0] if _offers(parts[0]) else {}) | {_GENERATOR: parts[0].np_random}
        return cls(held, list(enumerate(parts)))

    def frozen(self) -> "Snapshot":
        return Snapshot(self._copied({id(layer): layer for _, layer in self.sources}), self.sources)

    def mixed(self, other: "Snapshot", places: Collection[tuple[Any, ...]]) -> "Snapshot":
        """With what `other` holds at each depth and name."""
        held = [dict(each) for each in self.held]
        for depth, name in places:
            held[depth][name] = other.held[depth].get(name)
        return Snapshot(held, self.sources + other.sources)

    def restore(self, env: gym.Env, seed: int | None = None) -> list[Any]:
        """Into an instance that has been reset. Returns its random generators, which a `seed` starts anew."""
        parts = layers(env)
        memo = {id(layer): parts[depth] for depth, layer in self.sources}
        held = self._copied(memo)
        generators = [part for part in memo.values() if isinstance(part, GENERATORS)]
        if seed is not None:
            starts = np.random.SeedSequence(seed).generate_state(len(generators))
            for generator, start in zip(generators, starts.tolist(), strict=True):
                _reseed(generator, start)
        luck = held[0].pop(_GENERATOR, None)
        position = luck and luck.bit_generator.state
        # The methods go first, since they may reset or step the wrappers inside.
        for layer, state in sorted(zip(parts, held, strict=True), key=lambda pair: not _offers(pair[0])):
            if _offers(layer):
                layer.restore_state(state.get(_SAVED, state))
            elif luck is None or layer is not parts[0]:
                own = {name: value for name, value in vars(layer).items() if _closes_over_env(value)}
                vars(layer).clear()
                vars(layer).update(state | own)
        if luck is None:
            return generators
        parts[0].np_random.bit_generator.state = position  # in place, since parts of the environment may share it
        return [*generators, parts[0].np_random]

    def _copied(self, memo: dict[int, Any]) -> list[dict[Any, Any]]:
        for each in self.held:
            memo.update({id(each[name]): each[name] for name, kind in _CONSTANTS if isinstance(each.get(name), kind)})
        return copy.deepcopy(self.held, memo)


def _offers(layer: Any) -> bool:
    return hasattr(type(layer), "save_state") and hasattr(type(layer), "restore_state")


def _saved(layer: Any) -> dict[Any, Any]:
    """A dict's entries stay apart, so that each can be found to be hidden or not."""
    return dict(state) if type(state := layer.save_state()) is dict else {_SAVED: state}


def _closes_over_env(value: Any) -> bool:
    """Such a function, as in `TransformReward(env, lambda reward: env.unwrapped.x)`, must stay with its instance."""
    for cell in (type(value) is FunctionType and value.__closure__) or ():
        with suppress(ValueError):  # the cell is still empty
            if isinstance(cell.cell_contents, gym.Env):
                return True
    return False


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)
