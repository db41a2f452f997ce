"""Which data a run learns from and is judged on, and how it finds that data again."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from action_gap.data.clusters import DEFAULT_NAME
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, parts_of
from action_gap.data.downsampling import PLAIN_REWARD
from action_gap.data.memory import Memory
from action_gap.errors import DataError, UsageError, warn
from action_gap.files import PathLike
from action_gap.files.kinds import is_dataset
from action_gap.files.paths import shortest
from action_gap.inference.folds import FEWEST_TO_SPARE, spared
from action_gap.options import BELOW_ONE
from action_gap.runs.places import concealed, ends_of, revealed, way_to

HELD_OUT_FILE, TRUTH_PREFIX = "held_out.parquet", "true_q_"
_TRAIN_SUFFIX, _EVAL_SUFFIX = "_train.parquet", "_eval.parquet"
_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS = 0.1, 200_000
# Not the run's: runs that are compared should be judged on the same episodes.
_HELD_OUT_SEED = 0
_MOST_ROWS_UNASKED = 1_000_000
_SCORING_EXTRA = re.compile(rf"action_prob|{PLAIN_REWARD}|return_h\d+_a\d+|{TRUTH_PREFIX}.+")


@dataclass(frozen=True)
class DatasetSource:
    """Episodes, and the file that they came from. If they are only a sample, it gives the whole's hash and rows.

    Episodes that were held out of a dataset have their `ranks` among its episodes.
    """

    memory: Memory
    path: Path | None = None
    whole_hash: str | None = None
    whole_rows: int | None = None
    ranks: np.ndarray | None = None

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
            "relative_path": path and way_to(path, Path(run).resolve()),
            "hash": self.hash,
            "rows": self.whole_rows or len(self.memory),
            "irresolution": self.memory.irresolution,
            "window_gamma": self.memory.metadata.gamma,
        }

    def for_scoring(self) -> Memory:
        """What a run may store: no extra, episode id or note of the user's, as those can tell of people and files."""
        columns, metadata = self.memory._columns, self.memory.metadata
        extras = {
            name: column
            for name, column in columns.extras.items()
            if _SCORING_EXTRA.fullmatch(name)
            and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type))
        }
        if metadata.cluster:
            extras[DEFAULT_NAME] = pa.chunked_array([np.unique(self.memory.clusters, return_inverse=True)[1]])
        episode = np.unique(columns.episode, return_inverse=True)[1]
        columns = replace(columns, episode=episode if self.ranks is None else self.ranks[episode], extras=extras)
        metadata = replace(
            metadata,
            env_kwargs=concealed(metadata.env_kwargs),
            foreign_env=None,
            behaviour=None,
            reducers={name: how for name, how in metadata.reducers.items() if name in extras},
            notes=[],
            cluster=metadata.cluster and DEFAULT_NAME,
            reading=metadata.reading and metadata.reading.for_new_rows(),
        )
        return Memory(columns, self.memory.spec, metadata)


def only_training_set() -> Path:
    found = sorted(Path("datasets").glob(f"*{_TRAIN_SUFFIX}"))
    if not found:
        raise DataError(
            f"There is no datasets/*{_TRAIN_SUFFIX}. Name a dataset, which `actiongap import` makes of your own table, "
            "or make one with `actiongap gen-dataset pendulum`."
        )
    if len(found) > 1:
        raise UsageError(f"There are several training sets. Name one: {', '.join(map(str, found))}.")
    return found[0]


def eval_sibling(path: Path) -> Path | None:
    sibling = path.parent / (path.name.removesuffix(_TRAIN_SUFFIX) + _EVAL_SUFFIX)
    return sibling if path.name.endswith(_TRAIN_SUFFIX) and sibling.exists() else None


def with_sibling(dataset: object) -> list[object]:
    """A dataset, and the held-out set that goes with it by name."""
    return [dataset, eval_sibling(Path(dataset))] if isinstance(dataset, str | os.PathLike) else [dataset]


def usually_held_out(memory: Memory, steps: int, wanted: Sequence[int] = ()) -> np.ndarray:
    """Booleans [N] for rows that last that many `steps` in all. The clusters of `wanted` rows stay if others can go."""
    if memory.cluster_count < FEWEST_TO_SPARE:
        return np.zeros(len(memory), bool)
    return spared(memory.clusters, min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS / steps), _HELD_OUT_SEED, wanted)


def split(memory: Memory, holdout: float | None) -> tuple[Memory, DatasetSource | None]:
    if holdout is None and (rows := usually_held_out(memory, len(memory))).any():
        return memory.select(~rows), part_of(memory, memory.episode_ids[rows])
    if holdout is None or not BELOW_ONE.check("--holdout", holdout):
        return memory, None
    training, held_out = memory.split(holdout, seed=_HELD_OUT_SEED)
    return training, part_of(memory, held_out.episode_ids)


def part_of(data: Memory | Dataset, episodes: np.ndarray, by_rank: bool = False) -> DatasetSource:
    """The episodes with those ids or ranks."""
    parts, ranks, earlier = [], [], 0
    for part in parts_of(data):
        rank = earlier + np.unique(part.episode_ids, return_inverse=True)[1]
        rows = np.flatnonzero(np.isin(rank if by_rank else part.episode_ids, episodes))
        parts.append(part._columns.take(rows).compacted())
        ranks.append(np.unique(rank[rows]))
        earlier = rank[-1] + 1
    return DatasetSource(Memory(Columns.concatenate(parts), data.spec, data.metadata), ranks=np.concatenate(ranks))


def held_out_places(run: Path, reference: dict[str, Any] | None) -> list[Path]:
    """Every file that its episodes may be read from."""
    if reference is None:
        return [run / HELD_OUT_FILE]
    if reference["path"]:
        return [*_places(run, reference), *_at_hand(reference)]
    return [run / HELD_OUT_FILE, *(held_out_places(run, reference["origin"]) if reference.get("origin") else ())]


def recorded_held_out(run: Path, reference: dict[str, Any] | None, as_original: bool = False) -> DatasetSource | None:
    """The held-out set that `fit` recorded, provided that it is still the same data.

    With `as_original`, episodes that the run stores are read from their dataset, with all its columns, if it is there.
    """
    if reference is None:
        return None
    if not reference["path"]:
        return _stored(run, reference, as_original)
    present = [place for place in dict.fromkeys(_places(run, reference)) if place.exists()]
    for place in [*present, *filter(is_dataset, _at_hand(reference))]:
        if (source := DatasetSource.of(shortest(place))).hash == reference["hash"]:
            return source
    if present:
        raise _changed(present[0], run)
    warn(f"The held-out set of {run}, {_name(reference)}, is gone. Put it in this folder, or name one with --dataset.")
    return None


def recorded_training(run: Path, reference: dict[str, Any] | None) -> DatasetSource | None:
    """The dataset that a run was fitted to, if it is still there, unchanged, and small enough to load unasked."""
    if not (reference and reference["path"] and reference.get("rows", 0) <= _MOST_ROWS_UNASKED):
        return None
    places = filter(is_dataset, dict.fromkeys([*_places(run, reference), *_at_hand(reference)]))
    found = (DatasetSource.of(shortest(place)) for place in places)
    return next((source for source in found if source.hash == reference["hash"]), None)


def _stored(run: Path, reference: dict[str, Any], as_original: bool) -> DatasetSource | None:
    if not (place := run / HELD_OUT_FILE).exists():
        warn(f"The held-out set of {run}, {place}, is gone. Name one with --dataset.")
        return None
    source = DatasetSource.of(shortest(place))
    if source.hash != reference.get("stored_hash", reference["hash"]):
        raise _changed(place, run)
    memory = source.memory
    memory.metadata = replace(memory.metadata, env_kwargs=revealed(memory.metadata.env_kwargs))
    if not (as_original and (origin := reference.get("origin"))):
        if as_original and source.hash != reference["hash"]:
            warn(
                f"{run} stores its held-out episodes under numbers of its own. For your ids, name them with --dataset."
            )
        return source
    for place in dict.fromkeys(held_out_places(run, origin)):
        with suppress(DataError):
            if (original := part_of(Dataset(place), memory.episode_ids, by_rank=True)).hash == reference["hash"]:
                return replace(source, memory=original.memory)
    warn(
        f"{run} stores none of your own columns or episode ids, and its dataset, {_name(origin)}, is gone or has "
        "changed. Put that in this folder, or name held-out episodes with --dataset."
    )
    return source


def _places(run: Path, reference: dict[str, Any]) -> list[Path]:
    """By the way from the run, and by the path if this machine knows it."""
    path, ends = Path(reference["path"]), ends_of(reference["relative_path"], run.resolve())
    return [*sorted(ends, key=lambda end: end != path), *([path] if path.is_absolute() else [])]


def _at_hand(reference: dict[str, Any]) -> list[Path]:
    """Where someone who was given the file would put it. What is there may be any other of that name."""
    return [Path(folder, _name(reference)) for folder in (".", "datasets")]


def _name(reference: dict[str, Any]) -> str:
    return Path(reference["relative_path"]).name


def _changed(place: Path, run: Path) -> DataError:
    return DataError(
        f"{shortest(place)} has changed since {run} was fitted, so it may no longer be held out. "
        "Name it with --dataset to evaluate on it anyway."
    )
