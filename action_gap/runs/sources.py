"""Which data a run learns from and is judged on, and how it finds that data again."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError, warn
from action_gap.files import PathLike
from action_gap.files.paths import relative, shortest
from action_gap.options import BELOW_ONE

HELD_OUT_FILE = "held_out.parquet"
_TRAIN_SUFFIX, _EVAL_SUFFIX = "_train.parquet", "_eval.parquet"
_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS, _FEWEST_EPISODES = 0.1, 200_000, 5


@dataclass(frozen=True)
class DatasetSource:
    """Episodes, and the file that they came from. If they are only a sample, it gives the whole's hash and rows."""

    memory: Memory
    path: Path | None = None
    whole_hash: str | None = None
    whole_rows: int | None = None

    @classmethod
    def of(cls, dataset: PathLike | Memory) -> Self:
        return cls(dataset) if isinstance(dataset, Memory) else cls(Memory.load(dataset), Path(dataset))

    @property
    def name(self) -> str:
        return self.path.resolve().stem.removesuffix("_train") if self.path else "memory"

    @cached_property
    def hash(self) -> str:
        return self.whole_hash or self.memory.fingerprint()

    def reference(self, run: PathLike) -> dict[str, Any]:
        """Both paths are kept: the relative one survives moving the project, and the absolute one moving the run."""
        path = self.path and self.path.resolve()
        return {
            "path": path and str(path),
            "relative_path": path and relative(path, Path(run).resolve()),
            "hash": self.hash,
            "rows": self.whole_rows or len(self.memory),
            "irresolution": self.memory.irresolution,
            "window_gamma": self.memory.metadata.gamma,
        }


def only_training_set() -> Path:
    found = sorted(Path("datasets").glob(f"*{_TRAIN_SUFFIX}"))
    if not found:
        raise DataError(
            f"There is no datasets/*{_TRAIN_SUFFIX}. Make one with `actiongap gen-dataset pendulum`, or name a dataset."
        )
    if len(found) > 1:
        raise UsageError(f"There are several training sets. Name one: {', '.join(map(str, found))}.")
    return found[0]


def named_held_out(
    path: Path | None, eval_dataset: PathLike | Memory | None, holdout: float | None
) -> DatasetSource | None:
    """The set that was named or, unless a share is asked for, the training file's sibling."""
    if eval_dataset is None and holdout is None and path:
        eval_dataset = eval_sibling(path)
    return None if eval_dataset is None else DatasetSource.of(eval_dataset)


def eval_sibling(path: Path) -> Path | None:
    sibling = path.parent / (path.name.removesuffix(_TRAIN_SUFFIX) + _EVAL_SUFFIX)
    return sibling if path.name.endswith(_TRAIN_SUFFIX) and sibling.exists() else None


def with_sibling(dataset: object) -> list[object]:
    """A dataset, and the held-out set that goes with it by name."""
    return [dataset, eval_sibling(Path(dataset))] if isinstance(dataset, str | os.PathLike) else [dataset]


def default_share(episodes: int, rows: int) -> float:
    return min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS / rows) if episodes >= _FEWEST_EPISODES else 0.0


def split(memory: Memory, holdout: float | None) -> tuple[Memory, DatasetSource | None]:
    if holdout is None:
        holdout = default_share(memory.episode_count, len(memory))
    if not BELOW_ONE.check("--holdout", holdout):
        return memory, None
    # Not the run's seed: runs that are compared should be judged on the same episodes.
    training, held_out = memory.split(holdout, seed=0)
    return training, DatasetSource(held_out)


def held_out_places(run: Path, reference: dict[str, Any] | None) -> list[Path]:
    if reference is None or not reference["path"]:
        return [run / HELD_OUT_FILE]
    return [(run.resolve() / reference["relative_path"]).resolve(), Path(reference["path"])]


def recorded_held_out(run: Path, reference: dict[str, Any] | None) -> DatasetSource | None:
    """The held-out set that `fit` recorded, provided that it is still the same data."""
    if reference is None:
        return None
    places = held_out_places(run, reference)
    present = [place for place in dict.fromkeys(places) if place.exists()]
    for place in present:
        source = DatasetSource.of(shortest(place))
        if source.hash == reference["hash"]:
            return source
    if present:
        raise DataError(
            f"{shortest(present[0])} has changed since {run} was fitted, so it may no longer be held out. "
            "Name it with --dataset to evaluate on it anyway."
        )
    warn(f"The held-out set of {run}, {places[-1]}, is gone. Name one with --dataset.")
    return None
