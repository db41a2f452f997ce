"""Where rollouts start if an environment's state cannot be set: in copies of the policy's own episodes."""

import hashlib
import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from action_gap.data.memory import Memory
from action_gap.envs.branching import Branches
from action_gap.envs.collector import episode_seeds, play
from action_gap.envs.hidden_state import Contents, Place, contents, hidden_attributes
from action_gap.envs.tasks import Task
from action_gap.evaluation.subject import Subject

_STATE_STREAM = 101  # apart from those of datasets and returns
_WAVE, _SURVEYED = 64, 2000
# In standard deviations of a feature whose values do not recur.
NEAR = 0.1

# The episodes [B] of a wave that are deciding, and their features [B, D], actions and masks.
Watch = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None], None]


class Start(NamedTuple):
    """A copy of an episode, what the policy sees there, and how many decisions of that episode it stands for."""

    snapshot: Any
    features: np.ndarray
    weight: int = 1


class OwnStates:
    """`rows` are one decision each of `count` episodes, and `starts` their copies. `steps` counts those played."""

    def __init__(self, subject: Subject, task: Task, order: np.ndarray, count: int, seed: int) -> None:
        self._subject, self._order, self._seed, self._batch = subject, order, seed, Branches(task)
        self._batch.refuse_uncopyable()
        self._random, self._episodes, self.steps = np.random.default_rng(seed), 0, 0
        drawn = [each for first in range(0, count, _WAVE) for each in self._one_each(min(_WAVE, count - first))]
        self.starts, actions, masks = zip(*drawn, strict=True)
        self.rows = Memory.from_arrays(
            np.array([start.features for start in self.starts]),
            actions,
            np.zeros(count),
            episode=np.arange(count),
            allowed=None if masks[0] is None else np.array(masks),
            spec=subject.spec,
        )
        self._surveyed, self.hidden = self._survey()

    def close(self) -> None:
        self._batch.close()

    def with_hidden_of(self, state: int, other: int) -> Start:
        """One of the `starts`, but with what is `hidden` taken from another."""
        start = self.starts[state]
        return start._replace(snapshot=start.snapshot.mixed(self.starts[other].snapshot, self.hidden))

    def alike(self, wanted: np.ndarray) -> list[tuple[int, Start]]:
        """From new episodes, up to `wanted` [N] starts for each row, at which the policy sees what it does there.

        No two of a row's are from one episode, as those could share their hidden state.
        """
        kept: dict[tuple[int, int], Start] = {}
        rows, radii = self.rows, self.radii
        comparable: Any = _hashes if rows.spec.picture else np.asarray
        own = comparable(np.array([start.features for start in self.starts]))

        def watch(episodes: np.ndarray, features: np.ndarray, _: np.ndarray, allowed: np.ndarray | None) -> None:
            copies: dict[int, Any] = {}
            seen = comparable(features)
            for state in np.flatnonzero(wanted).tolist():
                is_alike = (np.abs(seen - own[state]) <= radii[state]).all(axis=1)
                if allowed is not None and rows.allowed is not None:
                    is_alike &= (allowed == rows.allowed[state]).all(axis=1)
                for at in np.flatnonzero(is_alike).tolist():
                    start = kept.get(key := (state, int(episodes[at]))) or Start(None, features[at], 0)
                    if self._random.random() * (start.weight + 1) < 1:
                        copies[at] = copies.get(at) or self._batch.snapshot(episodes[at]).frozen()
                        start = Start(copies[at], features[at], start.weight)
                    kept[key] = start._replace(weight=start.weight + 1)

        self._play(_WAVE, watch)
        by_state = itertools.groupby(sorted(kept), key=lambda key: key[0])
        return [(state, kept[key]) for state, keys in by_state for key in itertools.islice(keys, int(wanted[state]))]

    @cached_property
    def radii(self) -> np.ndarray:
        """How far [N, D] a feature may be from each row's and count as the same: not at all, if its value recurs."""
        if self.rows.spec.picture:
            return np.zeros((len(self.rows), 1))
        pairs = zip(self.rows.observations.T, self._surveyed.T, strict=True)
        recurs = np.column_stack([np.isin(own, surveyed) for own, surveyed in pairs])
        is_category = np.array([bool(feature.categories) for feature in self.rows.spec.features])
        return np.where(recurs | is_category | (recurs.mean(axis=0) > 0.9), 0.0, NEAR * self._surveyed.std(axis=0))

    def _one_each(self, count: int) -> list[tuple[Any, ...]]:
        """A start, action and mask from each of that many episodes, drawn evenly from its decisions."""
        kept: list[tuple[Any, ...]] = [()] * count
        decisions = np.zeros(count)

        def watch(episodes: np.ndarray, features: np.ndarray, actions: np.ndarray, allowed: np.ndarray | None) -> None:
            decisions[episodes] += 1
            for at in np.flatnonzero(self._random.random(len(episodes)) * decisions[episodes] < 1):
                start = Start(self._batch.snapshot(episodes[at]).frozen(), features[at])
                kept[episodes[at]] = start, actions[at], None if allowed is None else allowed[at]

        self._play(count, watch)
        return kept

    def _survey(self) -> tuple[np.ndarray, set[Place]]:
        """The features at an even sample of decisions, and the attributes that they do not show."""
        kept: dict[int, tuple[np.ndarray, Contents, int]] = {}
        like, decisions = contents(self.starts[0].snapshot, {}), itertools.count()

        def watch(episodes: np.ndarray, features: np.ndarray, *_: Any) -> None:
            for episode, seen, number in zip(episodes.tolist(), features, decisions, strict=False):
                if (slot := number if number < _SURVEYED else int(self._random.integers(number + 1))) < _SURVEYED:
                    kept[slot] = seen, contents(self._batch.snapshot(episode), like), episode

        while len(kept) < _SURVEYED:
            self._play(_WAVE, watch)
        features, held, episodes = zip(*kept.values(), strict=True)
        return np.array(features), hidden_attributes(np.array(features), held, np.array(episodes))

    def _play(self, count: int, watch: Watch) -> None:
        subject, batch = self._subject, self._batch

        def choose(episodes: np.ndarray, _: int, features: np.ndarray, allowed: Any = None) -> Any:
            actions = subject.policy.choose(seen := features[:, self._order], allowed)
            watch(episodes, seen, actions, allowed)
            return actions, np.ones(len(episodes))

        seeds, _ = episode_seeds(self._seed, _STATE_STREAM, range(self._episodes, self._episodes + count))
        self._episodes += count
        steps = play(batch, batch.reset(seeds), subject.spec, choose, subject.irresolution)
        self.steps += sum(len(step.row) for step in itertools.islice(steps, batch.time_limit))


def _hashes(pictures: np.ndarray) -> np.ndarray:
    """Whole numbers [B, 1] that are equal where the pictures are."""
    return np.array([[int.from_bytes(hashlib.blake2b(each.tobytes(), digest_size=7).digest())] for each in pictures])
