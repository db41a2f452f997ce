"""Replay that lives on the device, and is written and drawn from inside the compiled update."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from action_gap.data.transitions import Transitions
from action_gap.envs.stream import Rollout
from action_gap.nn.actor_critic import action_width
from action_gap.nn.episodes import Episodes
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.nn.runtime.variables import COUNTER
from action_gap.offline.masking import NO_MASKS, Masks
from action_gap.spec import Spec


class Replay:
    """The latest `capacity` decisions of `envs` environments, which take turns: a row of each, then the next.

    A row holds a state as its features, or else as `depth` numbers.
    """

    def __init__(self, spec: Spec, capacity: int, envs: int, seed: int, masked: bool = False, depth: int = 0) -> None:
        self._discrete, self._envs, self._capacity = spec.discrete, envs, capacity
        features = depth or len(spec.features)
        self._widths = [features, 1 if spec.discrete else action_width(spec), 1, 1, features, 1, 1]
        self._flags = action_width(spec) if masked else 0
        self.width = sum(self._widths) + 2 * self._flags
        self._rows = keras.Variable("zeros", (capacity, self.width), "float32", trainable=False, name="replay_rows")
        self._added = keras.Variable(0, dtype=COUNTER, trainable=False, name="replay_added")
        self._random = RandomStream(seed)

    @staticmethod
    def pack(rollout: Rollout) -> np.ndarray:
        """Rows [T * E, width] for `add`: one array, so that one transfer carries them to the device."""
        given = (*rollout.steps, rollout.log_probability, rollout.allowed, rollout.next_allowed)
        columns = [column.reshape(rollout.age.size, -1) for column in given if column is not None]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def message(self, rollout: Rollout) -> tuple[np.ndarray, ...]:
        """The packed rows, and any further arrays for `add`."""
        return (self.pack(rollout),)

    def example(self, decisions: int) -> tuple[Tensor, ...]:
        """Tensors like those further arrays."""
        return ()

    def state(self) -> dict[str, Any]:
        """What it needs to resume, besides its variables."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass

    def add(self, rows: Tensor, *more: Tensor) -> None:
        places = (self._added.value + ops.arange(rows.shape[0], dtype=COUNTER)) % self._capacity
        self._rows.assign(ops.scatter_update(self._rows, places[:, None], rows))  # XLA writes in place
        self._added.assign(self._added.value + rows.shape[0])

    def draw(self, count: int) -> Transitions:
        """Uniformly, with replacement."""
        return self.draw_masked(count)[0]

    def draw_masked(self, count: int) -> tuple[Transitions, Masks]:
        rows = ops.take(self._rows, self._ranks(count), axis=0)
        flags = rows[:, sum(self._widths) :] > 0
        return self._unpack(rows)[0], Masks(
            flags[:, : self._flags], flags[:, self._flags :]
        ) if self._flags else NO_MASKS

    def draw_stretches(self, count: int, length: int) -> tuple[Episodes, Tensor]:
        """Consecutive decisions of one environment [B, T], and the log-probability with which each was chosen.

        A stretch runs on into the next episode, past a `last`. It is padded where it would pass the newest row.
        """
        size = self._size()
        oldest = ops.cast((self._added.value - ops.cast(size, COUNTER)) % self._capacity, "int32")
        ranks = self._ranks(count)[:, None] + self._envs * ops.arange(length, dtype="int32")
        steps, log_probability = self._unpack(ops.take(self._rows, (oldest + ranks) % self._capacity, axis=0))
        return Episodes(**steps._asdict(), weight=ops.cast(ranks < size, "float32")), log_probability

    def _ranks(self, count: int) -> Tensor:
        # Sorted, or XLA would fuse the generator into the gather, and run it again for every column.
        return ops.sort(self._random.integers(count, self._size()))

    def _size(self) -> Tensor:
        return ops.cast(ops.clip(self._added.value, 0, self._capacity), "int32")

    def _unpack(self, rows: Tensor) -> tuple[Transitions, Tensor]:
        edges = itertools.pairwise(itertools.accumulate(self._widths, initial=0))
        state, action, reward, discount, reached, last, log_probability = (rows[..., a:b] for a, b in edges)
        action = ops.cast(action[..., 0], "int32") if self._discrete else action
        steps = Transitions(state, action, reward[..., 0], discount[..., 0], reached, last[..., 0] > 0)
        return steps, log_probability[..., 0]
