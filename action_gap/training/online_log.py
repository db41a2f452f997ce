"""What an agent's training leaves behind: the rows of metrics.csv, its speed, and events for TensorBoard."""

import importlib.util
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.agents.interface import Loop
from action_gap.envs.stream import Stream
from action_gap.errors import DataError
from action_gap.files import RUN
from action_gap.files.ownership import add_to_list

_EVENTS = "events.out.tfevents.*"


class TrainingLog:
    """Each row averages the losses and the finished episodes since the row before it."""

    def __init__(self, stream: Stream, started: float, tensorboard: Path | None) -> None:
        self._stream, self._started, self._tensorboard = stream, started, tensorboard
        self.rows: list[dict[str, Any]] = []
        self._losses: list[dict[str, float]] = []
        self._compiled, self._timed_steps, self._timed_seconds = False, 0, 0.0
        self._writer: Any = None

    @property
    def steps_per_second(self) -> float | None:
        """Of acting and learning: the warm-up, the round that compiles, evaluations and checkpoints are left out."""
        return self._timed_steps / self._timed_seconds if self._timed_steps else None

    def advance(self, loop: Loop) -> None:
        steps, start = self._stream.steps, time.perf_counter()
        self._losses.append(loop.advance())
        if self._compiled:
            self._timed_steps += self._stream.steps - steps
            self._timed_seconds += time.perf_counter() - start
        self._compiled = True

    def state(self) -> list[Any]:
        return [self.rows, self._losses, self._timed_steps, self._timed_seconds, time.perf_counter() - self._started]

    def restore(self, state: list[Any]) -> None:
        self.rows, self._losses, self._timed_steps, self._timed_seconds, seconds = state
        self._started -= seconds

    def add_row(self, evaluation: Mapping[str, float | None]) -> None:
        returns = self._stream.returns[self.rows[-1]["episodes"] if self.rows else 0 :]
        names = self._losses[0] if self._losses else ()
        row = {
            "step": self._stream.steps,
            "seconds": time.perf_counter() - self._started,
            "episodes": len(self._stream.returns),
            "train_return": float(np.mean(returns)) if returns else None,
            **evaluation,
            **{name: float(np.mean([losses[name] for losses in self._losses])) for name in names},
        }
        self.rows.append(row)
        self._losses = []

    def write_events(self) -> None:
        """Show the latest row to TensorBoard, if it was asked for."""
        if not self._tensorboard:
            return
        from tensorboard.summary import Writer

        row = self.rows[-1]
        earlier = set(self._tensorboard.glob(_EVENTS))
        self._writer = self._writer or Writer(str(self._tensorboard))
        for name, value in row.items():
            if name != "step" and value is not None:
                self._writer.add_scalar(name, value, step=row["step"])
        self._writer.flush()
        if new := set(self._tensorboard.glob(_EVENTS)) - earlier:
            add_to_list(self._tensorboard.parent, RUN, [f"{self._tensorboard.name}/{path.name}" for path in new])

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise DataError("--tensorboard needs the tensorboard extra. Install it with `pip install tensorboard`.")
