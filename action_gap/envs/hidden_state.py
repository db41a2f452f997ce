"""Finding what an environment holds that its observation does not show, with no knowledge of the environment."""

import itertools
import pickle
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from action_gap.envs.snapshots import GENERATORS, Snapshot
from action_gap.envs.wrappers import ONLOOKERS
from action_gap.spec import MAX_FEATURES

# The way to a value: the depth of its wrapper, with 0 for the environment itself, an attribute, and any keys in that.
Place = tuple[Any, ...]
Contents = dict[Place, np.ndarray]

# What Gymnasium keeps of the seed, and a tabular task's transition table, which never changes and is slow to read.
_SKIPPED = ("_np_random_seed", "P")
_NO_STATE = (*GENERATORS, gym.Space, gym.Env, gym.envs.registration.EnvSpec, ModuleType, type)
_MOST_OF_AN_ARRAY, _PROBES, _SUMS = 4096, 100, 512
# A number is hidden if, at over this share of the probes, its estimate is off by over this share of its spread.
_OFTEN, _FAR = 0.12, 0.03
_ROUNDING = 1e-5


def contents(snapshot: Snapshot, like: Contents) -> Contents:
    """All that it holds but its random generators, as numbers. To save memory, it shares what equals that `like` it."""
    found, seen = {}, set[int]()
    for (depth, layer), state in zip(snapshot.sources, snapshot.held, strict=True):
        held = {} if type(layer) in ONLOOKERS else {k: v for k, v in state.items() if k not in _SKIPPED}
        for place, value in _numbers(held, (depth,), seen):
            flat = np.ravel(value)
            flat = flat[:: -(-flat.size // _MOST_OF_AN_ARRAY) or 1].astype(np.float64)
            found[place] = like[place] if place in like and like[place].tobytes() == flat.tobytes() else flat
    return found


def _numbers(value: Any, place: Place, seen: set[int]) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, int | float) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"):
        yield place, float(value) if isinstance(value, int) else value
    elif isinstance(value, _NO_STATE) or id(value) in seen:
        return
    elif isinstance(value, list | tuple | deque | dict) or getattr(value, "__dict__", None):
        parts = enumerate(value) if isinstance(value, list | tuple | deque) else None
        seen.add(id(value))  # only while it is being read, against cycles
        for key, part in parts or (value if isinstance(value, dict) else vars(value)).items():
            yield from _numbers(part, (*place, key if isinstance(key, str | int | tuple) else None), seen)
        seen.remove(id(value))
    elif value is not None:
        with suppress(Exception):  # what cannot be written out, such as a function, has no state to tell
            yield place, zlib.crc32(pickle.dumps(value))


def hidden_attributes(features: np.ndarray, held: Sequence[Contents], episodes: np.ndarray) -> set[Place]:
    """The attributes that cannot be told from the features [N, D], judging by what was `held` at each of N states.

    Each number is estimated at some states by a linear fit to the nearest states of other episodes.
    """
    places, blocks = [], []
    for place in dict.fromkeys(place for each in held for place in each):
        values = [each.get(place, ()) for each in held]
        if any(value is not values[0] for value in values):
            blocks.append(block := np.zeros((len(held), max(map(len, values)))))
            for row, value in zip(block, values, strict=True):
                row[: len(value)] = value
            places += [place[:2]] * block.shape[1]
    if not places:
        return set()
    features = _few_numbers(features.reshape(len(features), -1))
    seen, numbers = _standardised(features), _standardised(np.nan_to_num(np.hstack(blocks), posinf=-1, neginf=-1))
    is_probe = episodes % 4 == episodes[0] % 4
    probes, others, count = np.flatnonzero(is_probe), np.flatnonzero(~is_probe), 4 * (seen.shape[1] + 1)
    probes = np.random.default_rng(0).permutation(probes)[:_PROBES]
    if not len(others):
        return set(places)

    def misses(at: np.ndarray | np.integer, near: np.ndarray, values: np.ndarray) -> np.ndarray:
        centre, mean = seen[near].mean(axis=0), values[near].mean(axis=0)
        slopes = np.linalg.lstsq(seen[near] - centre, values[near] - mean, rcond=1e-6)[0]
        return np.abs(mean + (seen[at] - centre) @ slopes - values[at]) > _FAR

    if count > len(others) / 4:  # with so many features, no states are nearer than others
        missed = misses(probes, others, numbers)
    else:
        nearest = [others[np.argsort(((seen[others] - seen[probe]) ** 2).sum(axis=1))[:count]] for probe in probes]
        missed = np.array([misses(probe, near, numbers) for probe, near in zip(probes, nearest, strict=True)])
        # A number may jump, as an angle does at a full turn. So try again with those on the nearest state's side.
        for at, column in np.argwhere(missed & (missed.mean(axis=0) < 0.5)):
            near, number = nearest[at], numbers[:, column]
            missed[at, column] = misses(probes[at], near[np.abs(number[near] - number[near[0]]) < 1], number)
    # Two states that look the same and differ are proof, however rare they are.
    _, first, twins = np.unique(features, axis=0, return_index=True, return_inverse=True)
    differs = (np.abs(numbers - numbers[first[twins.ravel()]]) > _ROUNDING).any(axis=0)
    return set(itertools.compress(places, differs | (missed.mean(axis=0) > _OFTEN)))


def _few_numbers(features: np.ndarray) -> np.ndarray:
    """A large picture as random sums of its pixels. Equal pictures get exactly equal sums."""
    if features.shape[1] <= MAX_FEATURES:
        return features
    random, count = np.random.default_rng(0), features.shape[1]
    sums, signs = random.integers(_SUMS, size=count), random.choice([-1.0, 1.0], count)
    return np.array([np.bincount(sums, signs * row, _SUMS) for row in features])


def _standardised(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values, np.float64) - values[0]
    spread = values.std(axis=0)
    return values / np.where(spread > 0, spread, 1)
