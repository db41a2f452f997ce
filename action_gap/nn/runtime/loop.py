"""The one training loop: the data stays on the device, and many updates run in each XLA-compiled call."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np

from action_gap.errors import DataError, DivergenceError
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.active import backend
from action_gap.pictures import Pictures, Stacking, restacked, shared

_member_variables: ContextVar[list[Any] | None] = ContextVar("member_variables", default=None)
_DTYPES = {"f": np.float32, "i": np.int32, "b": bool}


@contextmanager
def reusing_programs() -> Iterator[None]:
    """Around one fit, such as a member's. Loops that list their `constants` may run an earlier one's program."""
    variables: list[Any] = []
    token = _member_variables.set(variables)
    try:
        with backend.collecting(variables):
            yield
    finally:
        _member_variables.reset(token)


class CompiledLoop:
    """Runs `update(batch)`, which returns a loss, on batches drawn with replacement from `data`.

    `data` is a tuple, named or not, of arrays with equal lengths. It goes to the device whose scope is open.
    Its `Pictures` go there with each frame once, and a batch has them as tensors of their own shape and type.
    A batch depends only on the seed and the step, so grouping steps into calls differently changes nothing.
    Optimizers must be built beforehand, since XLA cannot create variables.

    `constants` promises that it holds every Python value on which the update depends, so that two updates with equal
    ones differ only in their variables and data. Inside `reusing_programs` it then has a `kind`, and one program
    serves all loops of a kind.
    """

    def __init__(
        self, update: Callable[[Any], Tensor], data: Any, batch_size: int, seed: int, constants: Hashable = None
    ) -> None:
        self.rows = len(data[0])
        self.batch_size = batch_size
        if self.rows == 0:
            raise DataError("No row can be learned from: each lacks its next observation or the rewards it needs.")
        self.step, self.seconds_an_update = 0, math.inf
        self._length, reuse = self.rows, None
        self.kind: Hashable = None
        data, frames, layouts = _taken_apart(data)
        self._frame_count = len(frames[0]) if frames else 0
        self._stacking: Stacking | None = layouts[0][1] if frames else None
        if constants is not None and (variables := _member_variables.get()) is not None:
            self._length = 1 << (self.rows - 1).bit_length()  # as XLA compiles for one shape
            columns = tuple((column.shape[1:], column.dtype.kind) for column in data)
            self.kind = constants, self._length, columns, batch_size, self._frame_count, layouts
            reuse = self.kind, variables
        key = np.random.SeedSequence(seed).generate_state(1).view(np.int32)[0]

        def update_with_pictures(batch: Any, frames: tuple[Tensor, ...]) -> Tensor:
            columns = keras.tree.flatten(batch)
            for place, stacking, shape in layouts:
                columns[place] = stacking.joined(keras.ops.take(frames[0], columns[place], axis=0), shape, keras.ops)
            return update(keras.tree.pack_sequence_as(batch, columns))

        self.program = backend.Loop(
            update_with_pictures, (self._prepared(data), frames), self.rows, batch_size, key, reuse
        )

    @property
    def device(self) -> str:
        """Where the latest call really ran."""
        return self.program.device

    def load(self, data: Any) -> None:
        """Put other rows, as many as before, in place of the data."""
        data, frames, _ = _taken_apart(data, self._stacking)
        if frames and len(frames[0]) > self._frame_count:  # with room to spare, as XLA compiles anew for each shape
            self._frame_count = len(frames[0]) * 9 // 8
        frames = tuple(np.pad(each, [(0, self._frame_count - len(each)), (0, 0)]) for each in frames)
        self.program.load((self._prepared(data), frames))

    def run(self, updates: int) -> float:
        """Take `updates` steps and return their mean loss. Zero steps only compiles."""
        started = time.perf_counter()
        total, seconds = self.program.run(self.step, updates), time.perf_counter() - started
        self.step += updates
        if updates:
            self.seconds_an_update = seconds / updates
        if not math.isfinite(total):  # XLA drops assertions, so the check is here
            raise DivergenceError(f"Training diverged: the loss was not finite by step {self.step:,}. Lower --lr.")
        return total / max(updates, 1)

    def run_eagerly(self, updates: int) -> float:
        """The same update with no graph, for a debugger or a benchmark. Its batches may not be the compiled ones."""
        losses = [self.program.update_eagerly(self.step + done) for done in range(updates)]
        self.step += updates
        return float(np.mean(losses))

    def _prepared(self, data: Any) -> Any:
        def prepared(column: np.ndarray) -> np.ndarray:
            column, added = np.ascontiguousarray(column, _DTYPES[column.dtype.kind]), self._length - len(column)
            return np.pad(column, [(0, added), *[(0, 0)] * (column.ndim - 1)]) if added else column

        return keras.tree.map_structure(prepared, data)


def _taken_apart(data: Any, stacking: Stacking | None = None) -> tuple[Any, tuple[np.ndarray, ...], tuple[Any, ...]]:
    """The data with frames' numbers for its pictures, any array of those frames, and each such column's layout."""
    columns = keras.tree.flatten(data)
    places = [place for place, column in enumerate(columns) if isinstance(column, Pictures)]
    pictures = shared([columns[place] for place in places])
    if stacking and pictures[0].stacking != stacking:
        pictures = restacked(pictures, stacking)
    for place, column in zip(places, pictures, strict=True):
        columns[place] = column.numbers
    layouts = tuple((place, each.stacking, each.each_shape) for place, each in zip(places, pictures, strict=True))
    return keras.tree.pack_sequence_as(data, columns), tuple(each.frames for each in pictures[:1]), layouts
