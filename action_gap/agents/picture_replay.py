"""Replay of pictures. Each frame is held once, in its own type, and rows hold the places of their frames."""

import math
from collections import deque
from typing import Any

import keras
import numpy as np
import psutil
from keras import ops

from action_gap.agents.replay import Replay
from action_gap.data.transitions import Transitions
from action_gap.envs.stream import Rollout
from action_gap.errors import UsageError
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.variables import COUNTER
from action_gap.pictures import Stacking
from action_gap.spec import Spec

# A row is float32, which holds whole numbers exactly up to here.
_MOST_FRAMES = 2**24 - 1
# A checkpoint, or a step outside the compiled update, holds a second copy.
_COPIES = 2


class PictureReplay(Replay):
    """The frames form a ring, with as many for each row as the `warmup` needed. A row leaves when its frames do.

    `message` numbers the frames of a rollout in NumPy, and `add` takes the result inside the compiled update.
    """

    def __init__(
        self, spec: Spec, capacity: int, envs: int, seed: int, masked: bool, warmup: Rollout, decisions: int
    ) -> None:
        assert spec.picture
        self._shape, self._stacks = spec.unstacked().shape, spec.shape
        newest = (each.reshape(-1, spec.picture.frames, *self._shape)[:, -1] for each in _ends(warmup))
        self._stacking = Stacking.shown_by(*newest) or Stacking()
        self._depth = spec.picture.frames * self._stacking.count
        super().__init__(spec, capacity, envs, seed, masked, self._depth)
        self._dtype = np.dtype(np.uint8 if spec.dtype == bool else spec.dtype)
        self._written, self._latest, self._ends = 0, dict[int, tuple[np.ndarray, list[int]]](), deque[int]([], capacity)
        numbers, frames = self._numbered(warmup)
        # A row's frames are all among so many before the end of its own.
        self._reach = 2 * self._depth * envs * (self._depth + 1)
        usual = math.ceil(capacity * len(frames) / warmup.age.size)
        self._places = min(max(usual, len(frames)) + self._reach + 2 * self._depth * decisions, _MOST_FRAMES)
        _refuse_unless_it_fits(self._places * frames[0].nbytes, capacity)
        # The last place takes the padding of messages.
        shape = (self._places + 1, frames[0].size)
        self._frames = keras.Variable("zeros", shape, self._dtype.name, trainable=False, name="replay_frames")
        self._held = keras.Variable(0, dtype=COUNTER, trainable=False, name="replay_held")
        rows, *rest = self._packed(warmup, numbers, frames, len(frames))
        self.add(*map(ops.convert_to_tensor, (rows[-capacity:], *rest)))

    def message(self, rollout: Rollout) -> tuple[np.ndarray, ...]:
        return self._packed(rollout, *self._numbered(rollout), 2 * self._depth * rollout.age.size)

    def example(self, decisions: int) -> tuple[Tensor, ...]:
        count = 2 * self._depth * decisions
        frames = ops.zeros((count, self._frames.shape[1]), self._dtype.name)
        return frames, ops.zeros((count + 1,), "int32")

    def add(self, rows: Tensor, *more: Tensor) -> None:
        frames, places = more
        self._frames.assign(ops.scatter_update(self._frames, places[:-1, None], frames))
        self._held.assign(ops.cast(places[-1], COUNTER))
        super().add(rows)

    def state(self) -> dict[str, Any]:
        latest = [[frames, numbers] for frames, numbers in self._latest.values()]
        return {"written": self._written, "latest": latest, "ends": np.array(self._ends)}

    def restore(self, state: dict[str, Any]) -> None:
        self._written, self._ends = state["written"], deque(state["ends"].tolist(), self._capacity)
        self._latest = {env: (frames, numbers) for env, (frames, numbers) in enumerate(state["latest"])}

    def _numbered(self, rollout: Rollout) -> tuple[np.ndarray, list[np.ndarray]]:
        """The numbers [2, T, E, depth] of the frames of the states and the next states, and the frames that are new."""
        left, reached = (
            self._stacking.split(each.reshape(-1, *self._shape)).reshape(*rollout.age.shape, self._depth, -1)
            for each in _ends(rollout)
        )
        numbers, new = np.empty((2, *rollout.age.shape, self._depth), np.int64), list[np.ndarray]()

        def numbered(frames: np.ndarray, known: list[int]) -> list[int]:
            """For a stack of which the first frames are `known`. An episode's first stack repeats a frame."""
            first = len(known)
            for index in range(first, self._depth):
                if index == first or not np.array_equal(frames[index], frames[index - 1]):
                    new.append(frames[index])
                known.append(self._written + len(new) - 1)
            return known

        for time, env in np.ndindex(rollout.age.shape):
            before, after, latest = left[time, env], reached[time, env], self._latest.get(env)
            own = latest[1] if latest and np.array_equal(latest[0], before) else numbered(before, [])
            shift = next(n for n in range(1, self._depth + 1) if np.array_equal(before[n:], after[: self._depth - n]))
            self._latest[env] = after, numbered(after, own[shift:])
            numbers[:, time, env] = own, self._latest[env][1]
            self._ends.append(self._written + len(new))
        self._written += len(new)
        return numbers, new

    def _packed(
        self, rollout: Rollout, numbers: np.ndarray, new: list[np.ndarray], count: int
    ) -> tuple[np.ndarray, ...]:
        """The rows, `count` frames, and those frames' places followed by the number of rows that are still whole."""
        while self._ends[0] - self._reach < self._written - self._places:
            self._ends.popleft()
        frames, places = np.zeros((count, new[0].size), self._dtype), np.full(count + 1, self._places, np.int32)
        frames[: len(new)] = new
        places[: len(new)], places[-1] = (
            np.arange(self._written - len(new), self._written) % self._places,
            len(self._ends),
        )
        left, reached = numbers % self._places
        steps = rollout.steps._replace(observation=left, next_observation=reached)
        return self.pack(rollout._replace(steps=steps)), frames, places

    def _ranks(self, count: int) -> Tensor:
        ranks = ops.cast(super()._ranks(count), COUNTER)
        return ops.cast((self._added.value - 1 - ranks) % self._capacity, "int32")

    def _size(self) -> Tensor:
        return ops.cast(self._held.value, "int32")

    def _unpack(self, rows: Tensor) -> tuple[Transitions, Tensor]:
        def pictures(places: Tensor) -> Tensor:
            frames = ops.take(self._frames, ops.reshape(ops.cast(places, "int32"), [-1, self._stacking.count]), axis=0)
            return ops.reshape(self._stacking.joined(frames, self._shape, ops), [-1, *self._stacks])

        steps, log_probability = super()._unpack(rows)
        left, reached = pictures(steps.observation), pictures(steps.next_observation)
        return steps._replace(observation=left, next_observation=reached), log_probability


def _ends(rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
    return rollout.steps.observation, rollout.steps.next_observation


def _refuse_unless_it_fits(size: int, rows: int) -> None:
    if _COPIES * size > (free := psutil.virtual_memory().available):
        raise UsageError(
            f"A replay of {rows:,} pictures needs about {_COPIES * size / 1e9:.3g} GB, and {free / 1e9:.3g} GB are "
            "free. Lower --replay-size, or shrink the pictures with gymnasium.wrappers.ResizeObservation."
        )
