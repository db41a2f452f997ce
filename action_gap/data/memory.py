"""`Memory`: episodes as validated, read-only columns. Every transform returns a new one."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from action_gap import common_options as common
from action_gap.data import binning, building, clusters, conforming, downsampling, masks, parquet, tables
from action_gap.data.columns import Columns, Fingerprint, validated
from action_gap.data.episodes import episode_starts
from action_gap.data.metadata import Metadata, described, from_json, has_masks, to_json
from action_gap.data.reading import Reading
from action_gap.data.targets import horizon_returns
from action_gap.data.transitions import Transitions, to_transitions, usable
from action_gap.data.view import first_rows
from action_gap.errors import DataError, UsageError, warn, with_flags
from action_gap.files import DATASET, Output, PathLike
from action_gap.inference.folds import held_out
from action_gap.keywords import with_options
from action_gap.options import COUNT, FRACTION, option, real
from action_gap.spec import ContinuousActions, DiscreteActions, Spec
from action_gap.views import facts_html, spec_facts

if TYPE_CHECKING:
    import pandas as pd

_SHARE = real(lambda value: 0 < value < 1, "between 0 and 1")
HORIZON = COUNT.or_word("inf", float("inf"))


class Memory:
    """Episodes held in memory as validated, read-only columns. Every transform returns a new `Memory`.

    There is one row for each transition, and `len` counts them. Build one with a class method or a `Recorder`.

    Attributes:
        spec: What the observations and actions look like.
        metadata: Where the rows came from, and how they were downsampled.
    """

    def __init__(self, columns: Columns, spec: Spec, metadata: Metadata | None = None) -> None:
        self._columns = validated(columns, spec, bool(metadata and metadata.time_unit))
        self.spec = spec
        self.metadata = metadata or Metadata()
        name = self.metadata.cluster
        self._named_clusters = clusters.cluster_codes(self._columns, name) if name else None

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        next_observations: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        episode: Any = None,
        cluster: Any = None,
        allowed: Any = None,
        next_allowed: Any = None,
        extras: Mapping[str, Any] | None = None,
        spec: Spec | None = None,
        metadata: Metadata | None = None,
    ) -> "Memory":
        """Build a `Memory` from arrays of N rows in time order. Any pandas objects must have the same index.

        Args:
            observations: The state [N, D] in which each action was taken, or pictures [N, ...]. A picture has three
                axes or more, or two of uint8 or booleans, or more values than features may have.
            actions: With a `spec`, discrete actions are indices. Without one, floats are continuous actions and
                anything else is a label.
            rewards: What each action earned, [N].
            next_observations: The state that each row reached. By default it is the following row's observation, and
                unknown at an episode's end.
            terminated: True [N] where the task ended, so that nothing more can be earned.
            truncated: True [N] where an episode was cut short. An end with neither flag counts as truncated.
            episode: Ids [N]. Episodes end where the id changes or, without ids, at each flag.
            cluster: Labels [N], such as a person's id, that episodes share if they are not independent. They are kept
                as the extra column `cluster`. An episode with None or NaN is a cluster of its own.
            allowed: Flags [N, A] of the discrete actions that each row's state allows, in the actions' order.
            next_allowed: The same for each next state. By default they are the following row's.
            extras: Further columns [N], by name.
            spec: What the observations and actions look like. By default it is inferred.
            metadata: Where the rows came from.
        """
        building.refuse_other_indexes(
            {"observations": observations, "actions": actions, "rewards": rewards, "episode": episode}
            | {"terminated": terminated, "truncated": truncated, "allowed": allowed, "cluster": cluster}
            | {f"extras[{name!r}]": values for name, values in (extras or {}).items()}
            | {"next_observations": next_observations, "next_allowed": next_allowed}
        )
        if cluster is not None:
            if clusters.DEFAULT_NAME in (extras or {}):
                raise DataError("The clusters are kept as the extra column cluster, so rename the one in extras.")
            extras = {**(extras or {}), clusters.DEFAULT_NAME: cluster}
            metadata = replace(metadata or Metadata(), cluster=clusters.DEFAULT_NAME)
        next_observations = building.in_columns_of(next_observations, observations)
        next_allowed = building.in_columns_of(next_allowed, allowed)
        given = {
            "action": actions, "reward": rewards, "episode": episode, "terminated": terminated,
            "truncated": truncated, "allowed": allowed, "next_allowed": next_allowed,
        }  # fmt: skip
        arrays = building.state_arrays(observations, next_observations, spec)
        arrays |= {name: np.array(values, ndmin=1) for name, values in given.items() if values is not None}
        if not all(array.size for array in arrays.values()):
            raise DataError("The dataset has no rows.")
        if spec is None:
            spec, arrays["action"] = building.infer_spec(arrays["observation"], arrays["action"], None)
            if allowed is not None:
                spec, arrays["action"] = building.with_flagged_actions(
                    spec, arrays["action"], arrays["allowed"][0].size
                )
        return cls(building.columns_from_arrays(arrays, extras or {}), spec, metadata)

    @classmethod
    def from_pandas(cls, frame: "pd.DataFrame", *, spec: Spec | None = None) -> "Memory":
        """Build a `Memory` from a table. For a table with other column names, use `import_dataset`.

        Args:
            frame: A table with the columns of a stored dataset.
            spec: What the observations and actions look like. By default it is the one in `frame.attrs`, or inferred.
        """
        table, metadata = building.table_from_frame(frame), None
        flags = tables.flag_count(table.column_names) if "action" in table.column_names else 0
        masked = flags > 1
        if "actiongap" in frame.attrs:
            stored_spec, metadata = from_json(copy.deepcopy(frame.attrs["actiongap"]))
            spec, masked = spec or stored_spec, has_masks(frame.attrs["actiongap"])
        elif "duration" not in table.column_names:
            table = table.append_column("duration", [np.ones(len(table), np.int64)])
        if spec is None:
            spec, table = building.spec_from_table(table, flags if masked else 0)
        memory = cls(tables.from_table(table, spec, masked), spec, metadata)
        if metadata is None and memory.durations.max() > 1:
            memory.metadata = Metadata(irresolution=int(memory.durations.max()))
        return memory

    @classmethod
    def load(cls, source: PathLike | bytes) -> "Memory":
        """Read a whole dataset.

        Args:
            source: The path of a Parquet file or of a folder of shards, or the bytes of a file.
        """
        try:
            files = parquet.RowGroups(source)
            spec, metadata = from_json(files.stored)
            columns = tables.from_table(files.read(0, files.rows), spec, has_masks(files.stored))
            if spec.picture:  # or Arrow would keep the room of a second copy of the frames
                pa.default_memory_pool().release_unused()
            return cls(columns, spec, metadata)
        except DataError as error:
            if isinstance(source, bytes):
                raise
            raise DataError(f"{source}: {with_flags(error)}") from error

    @with_options()
    def save(self, path: PathLike, *, force: bool = common.FORCE) -> None:
        """Write one Parquet file, which appears only when it is whole.

        Args:
            path: The file to write.
        """
        with Output(path, DATASET, force=force).draft() as draft:
            self._write(draft)

    def to_bytes(self) -> bytes:
        """The bytes that `save` would write."""
        sink = pa.BufferOutputStream()
        self._write(sink)
        return sink.getvalue().to_pybytes()

    def _write(self, sink: Path | pa.BufferOutputStream) -> None:
        with parquet.Writer(sink) as writer:
            for table in tables.to_tables(self._columns, self.spec):
                writer.add(table, self._description())

    def _description(self) -> dict[str, Any]:
        return to_json(self.spec, self.metadata, self._columns.masked)

    def to_pandas(self) -> "pd.DataFrame":
        """The frame that `pandas.read_parquet` gives for the saved file."""
        frame = tables.to_table(self._columns, self.spec).to_pandas()
        frame.attrs["actiongap"] = json.loads(json.dumps(self._description()))
        return frame

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<Memory: {len(self):,} rows, {self.episode_count:,} episodes, irresolution {self.irresolution}>"

    def _repr_html_(self) -> str:
        facts = {"environment": self.metadata.environment, "mean return": float(self.episode_returns().mean())}
        return facts_html(repr(self)[1:-1], facts | spec_facts(self.spec), first_rows(self._columns, self.spec))

    @property
    def observations(self) -> np.ndarray:
        """The state that each row leaves, [N, D]. Pictures keep their shape and type, in an array of the class
        `Pictures`, which holds each frame once.
        """
        return self._columns.observation

    @property
    def next_observations(self) -> np.ndarray:
        """The state that each row reaches, [N, D]. NaN, or a blank picture, where a log lacks an end state."""
        return self._columns.next_observation

    @property
    def actions(self) -> np.ndarray:
        """Indices [N] if discrete, else values [N, A]."""
        return self._columns.action

    @property
    def state_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """Observations and actions, as a value model takes them."""
        return self.observations, self.actions

    @property
    def rewards(self) -> np.ndarray:
        """What each row's action earned, [N]."""
        return self._columns.reward

    @property
    def terminated(self) -> np.ndarray:
        """True [N] where the task ended, so that nothing more can be earned."""
        return self._columns.terminated

    @property
    def truncated(self) -> np.ndarray:
        """True [N] where an episode was cut short, although more could have been earned."""
        return self._columns.truncated

    @property
    def durations(self) -> np.ndarray:
        """The number of environment steps [N] that each row spans. It is 1 before downsampling, unless the rows
        were imported with a clock.
        """
        return self._columns.duration

    @property
    def episode_ids(self) -> np.ndarray:
        """The episode [N] that each row belongs to."""
        return self._columns.episode

    @property
    def clusters(self) -> np.ndarray:
        """A code [N] for each row's cluster: rows that share one are not independent. Where the dataset names no
        cluster, these are the `episode_ids`. Codes are any whole numbers, and a label has the same one in any dataset.
        """
        return self.episode_ids if self._named_clusters is None else self._named_clusters

    @property
    def steps(self) -> np.ndarray:
        """Each row's place [N] in its episode, counted from 0."""
        return self._columns.step

    @property
    def allowed(self) -> np.ndarray | None:
        """Booleans [N, A]: the actions that each row's state allows. None if the dataset does not say."""
        return self._columns.allowed

    @property
    def next_allowed(self) -> np.ndarray | None:
        """The same for the state that each row reaches. All false where that is unknown: such a row is not `usable`."""
        return self._columns.next_allowed

    @property
    def usable(self) -> np.ndarray:
        """Rows [N] that have a Bellman target: they terminate, or the next state and what it allows are known."""
        return usable(self._columns)

    @property
    def extras(self) -> dict[str, np.ndarray]:
        """Every other column, [N] each. Null numbers are NaN."""
        return {name: column.to_numpy() for name, column in self._columns.extras.items()}

    @property
    def irresolution(self) -> int:
        """The number of environment steps in a full window. It is 1 before downsampling."""
        return self.metadata.irresolution

    @property
    def episode_count(self) -> int:
        """The number of episodes."""
        return int(episode_starts(self._columns).sum())

    @property
    def cluster_count(self) -> int:
        """The number of clusters, which is that of the episodes where the dataset names no cluster."""
        return self.episode_count if self._named_clusters is None else len(np.unique(self._named_clusters))

    def episodes(self) -> Iterator["Memory"]:
        """Each episode as a Memory of its own."""
        for rows in np.split(np.arange(len(self)), np.flatnonzero(episode_starts(self._columns))[1:]):
            yield self.select(rows)

    def episode_returns(self) -> np.ndarray:
        """The undiscounted return [E] of each episode."""
        plain = self._columns.extras.get(downsampling.PLAIN_REWARD)
        rewards = self.rewards if plain is None else plain.to_numpy()
        return np.add.reduceat(rewards, np.flatnonzero(episode_starts(self._columns)))

    def returns(self, gamma: float, horizon: float = float("inf")) -> np.ndarray:
        """The discounted sum [N] of the rewards from each row on. It is NaN where it needs rows that were filtered out.

        Args:
            gamma: The discount per environment step.
            horizon: The most rows to sum. By default the sum runs to the episode's end.
        """
        return horizon_returns(self._columns, FRACTION.check("--gamma", gamma), HORIZON.check("--horizon", horizon))

    def transitions(self, gamma: float) -> Transitions:
        """The `usable` rows, as learners take them.

        Args:
            gamma: The discount per environment step.
        """
        return to_transitions(self._columns, FRACTION.check("--gamma", gamma))

    def select(self, rows: Any) -> "Memory":
        """A `Memory` of some of the rows.

        Args:
            rows: Booleans [N], or the rows' indices.
        """
        rows = np.asarray(rows)
        indices = np.arange(len(self))[rows] if rows.dtype == bool else rows
        return Memory(self._columns.take(indices), self.spec, self.metadata)

    @with_options()
    def downsample(
        self,
        irresolution: int = downsampling.IRRESOLUTION_OPTION,
        *,
        gamma: float | None = downsampling.GAMMA_OPTION,
        mixed: str = downsampling.MIXED_OPTION,
        reducers: Mapping[str, str] | None = None,
    ) -> "Memory":
        """A `Memory` with one row for each window of several steps.

        Args:
            reducers: For an extra column's name, how to join a window's values: "first" (the default), "last", "sum",
                "mean", "min" or "max".
        """
        windows = downsampling.Downsampler(self.metadata, irresolution, gamma, mixed, reducers or {})
        columns = windows(self._columns)
        windows.report()
        return Memory(columns, self.spec, windows.metadata)

    def discretize(self, bins: int | DiscreteActions) -> "Memory":
        """A `Memory` with discrete actions, in which each continuous action has moved to the nearest level.

        Args:
            bins: The number of even levels along each dimension, or the levels themselves.
        """
        space = self.spec.actions
        if not isinstance(space, ContinuousActions):
            raise DataError("--bins is for continuous actions, and these are already discrete. Leave it out.")
        levels = bins if isinstance(bins, DiscreteActions) else binning.even_levels(space, bins, self.actions)
        return Memory(binning.snap(self._columns, levels), replace(self.spec, actions=levels), self.metadata)

    def conform(self, spec: Spec) -> "Memory":
        """The same rows with another order of features and numbering of actions, or another stacking of pictures.

        Args:
            spec: The order and numbering to use. It is an error if its features or actions are not this data's,
                except for the categories of an imported table, of which either may have more.
        """
        if spec == self.spec:
            return self
        return Memory(conforming.conform(self._columns, self.spec, spec, self.metadata), spec, self.metadata)

    def exact_irresolutions(self) -> list[int] | None:
        """Every irresolution at which no window mixes actions. None if all do, as no action ever changes."""
        return downsampling.exact_irresolutions(self._columns, self.metadata)

    @with_options()
    def split(
        self,
        fraction: float = option(0.2, _SHARE, "The share of the episodes, or clusters, that goes to the second set."),
        *,
        seed: int = common.SEED,
    ) -> tuple["Memory", "Memory"]:
        """Two sets of whole episodes, chosen at random. A cluster's episodes stay together."""
        if self.cluster_count < 2:
            units = f"clusters in {self.metadata.cluster}" if self.metadata.cluster else "episodes"
            raise DataError(f"Splitting needs at least two {units}, and this dataset has one.")
        in_second = held_out(self.clusters, fraction, seed)
        return self.select(~in_second), self.select(in_second)

    @classmethod
    def merge(cls, memories: Sequence["Memory"]) -> "Memory":
        """All the episodes of several datasets, renumbered from 0 in the order given.

        Equal cluster labels are one cluster. A dataset without masks, among others that have them, is taken to allow
        every action, with a warning. Reference returns are kept if all agree.

        Args:
            memories: Datasets that have the same spec and were downsampled alike. Those that were imported from tables
                with the same columns may differ in their categories and actions. A cluster's label means the same in
                all of them.
        """
        if not memories:
            raise UsageError("Give at least one dataset to merge.")
        if Reading.common([memory.metadata.reading for memory in memories]):
            spec = conforming.united_spec([memory.spec for memory in memories])
            memories = [memory.conform(spec) for memory in memories]
        parts, offset = [], 0
        for memory in memories:
            if memory.spec != memories[0].spec:
                spaces = [f"{m.spec.describe_states()}; {m.spec.actions.describe()}" for m in (memories[0], memory)]
                raise DataError(f"Cannot merge datasets with different spaces: {' against '.join(spaces)}.")
            numbers = np.cumsum(episode_starts(memory._columns)) - 1 + offset
            parts.append(replace(memory._columns, episode=numbers))
            offset = numbers[-1] + 1
        if len({part.masked for part in parts}) > 1:
            warn("Only some of the datasets say which actions are allowed. The others are taken to allow every action.")
            count = memories[0].spec.discrete_actions("A mask").count
            parts = [masks.allowing_all(part, count) for part in parts]
        metadata = Metadata.common([memory.metadata for memory in memories])
        if metadata.hold != max(memory.metadata.hold for memory in memories):
            parts = [downsampling.per_row_probabilities(p, m.metadata) for p, m in zip(parts, memories, strict=True)]
        parts = clusters.with_joinable_labels(parts, metadata.cluster)
        return cls(Columns.concatenate(parts), memories[0].spec, metadata)

    def fingerprint(self) -> str:
        """A SHA-256 of the standard columns and the clusters, which does not depend on how the file was written."""
        return Fingerprint().add(self._columns, self._named_clusters).text()

    def info(self) -> dict[str, Any]:
        """The summary that `actiongap info` prints.

        Among its keys, `usable_transitions` counts the rows that terminate or have a next observation.
        """
        ends = np.roll(episode_starts(self._columns), -1)
        return {
            "rows": len(self),
            "episodes": self.episode_count,
            **({"clusters": self.cluster_count} if self.metadata.cluster else {}),
            "terminated_episodes": int(self.terminated[ends].sum()),
            "usable_transitions": int(self.usable.sum()),
            "mean_return": float(self.episode_returns().mean()),
            "features": self.spec.feature_names,
            **({"picture": self.spec.picture.describe()} if self.spec.picture else {}),
            "actions": self.spec.actions.describe(),
            "masked": self._columns.masked,
            "extras": list(self._columns.extras),
            "exact_irresolutions": self.exact_irresolutions(),
            **described(replace(self.metadata, reading=None, foreign_env=None)),
        }
