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
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        if not self._writer:
            # TensorBoard's own writer would put the name of this machine in the file's.
            name = f"events.out.tfevents.{time.time():.6f}"
            self._tensorboard.mkdir(exist_ok=True)
            self._writer = RecordWriter((self._tensorboard / name).open("xb"))
            self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            add_to_list(self._tensorboard.parent, RUN, [f"{self._tensorboard.name}/{name}"])
        event = Event(wall_time=time.time(), step=self.rows[-1]["step"])
        for name, value in self.rows[-1].items():
            if name != "step" and value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise DataError("--tensorboard needs the tensorboard extra. Install it with `pip install tensorboard`.")
