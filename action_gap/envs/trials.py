"""Short walks with random actions, which show what an environment does not declare."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from action_gap.envs.action_masks import read_masks
from action_gap.envs.batch import blaming_environment, ready_actions
from action_gap.envs.snapshots import Snapshot
from action_gap.envs.wrappers import is_bare, layers, with_limits
from action_gap.spec import DiscreteActions, Spec

Make = Callable[[], gym.Env]

_TRACED_STEPS, _COPIED_STEPS = 200, 40
# A wrapper that repeats actions is cut short by most limits, but not by all of these.
_TRIED_LIMITS = range(1, 33)


def fingerprint(make: Make, spec: Spec, limit: int) -> str:
    """A hash of its layers, spaces and limit and, if a seed fixes them, of some steps."""
    traces = []
    for _ in range(2):
        with closing(make()) as env, blaming_environment():
            steps = (outcome for seed in itertools.count() for _, outcome in _walk(env, spec, seed))
            traces.append(b"".join(itertools.islice(steps, _TRACED_STEPS)))
    described = repr([[type(layer).__qualname__ for layer in layers(env)], spec.to_json(), limit])
    return hashlib.sha256(described.encode() + traces[0] * (traces[0] == traces[1])).hexdigest()[:8]


def reacts_to_limit(make: Make, spec: Spec) -> bool:
    """Whether a wrapper makes more of the time limit than a truncation, such as an ending or a last reward."""

    def reacts(limit: int) -> bool:
        with closing(with_limits(make(), limit)) as cut, closing(with_limits(make(), None)) as free:
            if is_bare(cut):
                return False
            walks = (itertools.islice(_walk(env, spec, 0), limit) for env in (cut, free))
            return any(first != second for (_, first), (_, second) in zip(*walks, strict=False))

    with blaming_environment():
        return all(map(reacts, _TRIED_LIMITS))


def copies_faithfully(make: Make, spec: Spec) -> bool:
    """Whether another instance, given a snapshot of an episode, goes on just as the episode does."""
    with closing(make()) as walker, closing(make()) as follower:
        for seed, before in enumerate((0, 1, 2, 3, 5, 8, 13, 21, 34)):
            walk = _walk(walker, spec, seed)
            if len(list(itertools.islice(walk, before + 1))) <= before:
                continue
            snapshot, rest = Snapshot.of(walker).frozen(), list(itertools.islice(walk, _COPIED_STEPS))
            follower.reset(seed=100 + seed)
            snapshot.restore(follower)
            if any(_outcome(spec, follower.step(action)) != outcome for action, outcome in rest):
                return False
    return True


def _walk(env: gym.Env, spec: Spec, seed: int) -> Iterator[tuple[Any, bytes]]:
    """Each action of an episode, and what came of it."""
    space, random, is_over = copy.deepcopy(env.action_space), np.random.default_rng(seed), False
    space.seed(seed)
    _, info = env.reset(seed=seed)
    while not is_over:
        if (allowed := read_masks([info], space)) is None or not isinstance(spec.actions, DiscreteActions):
            action = space.sample()
        else:
            chosen = np.argmax(allowed * random.random(allowed.shape), axis=1)
            action = ready_actions(space, spec.actions.decode(chosen))[0]
        *_, terminated, truncated, info = result = env.step(copy.copy(action))
        is_over = terminated or truncated
        yield action, _outcome(spec, result)


def _outcome(spec: Spec, result: tuple[Any, ...]) -> bytes:
    seen, reward, terminated, *_ = result
    numbers = np.hstack([np.ravel(spec.flatten(seen)), reward, terminated], dtype=np.float32)
    return hashlib.sha256(numbers.tobytes()).digest()
