"""What a run's config.json and provenance.json hold. A field that is added needs a default, for the runs without it."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from action_gap.data.foreign_environment import ForeignEnvironment
from action_gap.data.ranges import Ranges
from action_gap.data.reading import Reading
from action_gap.offline.objective import Objective
from action_gap.policy import Policy
from action_gap.spec import Spec

if TYPE_CHECKING:
    from action_gap.data.formats.tables.new_rows import RowReader

# The fields of a record that may hold paths, which are concealed in config.json. Others may hold users' labels.
WITH_PATHS = ("options", "env_kwargs", "foreign_env", "dataset", "held_out")


@dataclass(frozen=True, kw_only=True)
class Record:
    """What config.json says about a policy, besides its spec and irresolution.

    `objective` is None for a policy whose outputs are not values. `dataset` and `held_out` are references to
    datasets. `warnings` are repeated whenever the run is evaluated. A run that is not `finished` is a checkpoint.
    `learner` made the policy, and differs from `algo` where that chose among learners. `reading` and `ranges` say how
    its dataset was imported and what its features were like, for reading later rows. An agent's run is `masked` if its
    environment gave masks, and has the `env_fingerprint` of one that a function made.
    """

    algo: str
    gamma: float
    learner: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    objective: Objective | None = None
    environment: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    env_fingerprint: str | None = None
    foreign_env: ForeignEnvironment | None = None
    reference_returns: tuple[float, float] | None = None
    dataset: dict[str, Any] | None = None
    held_out: dict[str, Any] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    finished: bool = True
    reading: Reading | None = None
    ranges: Ranges | None = None
    time_unit: str | None = None
    masked: bool = False

    @property
    def needs_masks(self) -> bool:
        """Whether it learned where some actions may be forbidden, so that it cannot advise without knowing which."""
        return self.masked or bool(self.ranges and self.ranges.masked)

    @property
    def is_oracle(self) -> bool:
        """Whether `oracle` solved it. A user's learner may have that name too, but is fitted to a dataset."""
        return self.algo == "oracle" and self.dataset is None


def attach(record: Record, policy: Policy) -> None:
    """Let `evaluate` know what the policy's values mean, and the policy read DataFrames. Its class may be frozen."""
    object.__setattr__(policy, "record", record)
    object.__setattr__(policy, "_read_frame", partial(_read_frame, policy.spec, record))


def row_reader(spec: Spec, record: Record) -> "RowReader":
    from action_gap.data.formats.tables.new_rows import RowReader

    return RowReader(spec, record.reading, record.ranges, record.needs_masks)


def _read_frame(spec: Spec, record: Record, frame: Any, has_mask: bool) -> Any:
    return row_reader(spec, record)(frame, has_mask)


@dataclass(frozen=True)
class _DatasetReference:
    path: str | None
    relative_path: str | None
    hash: str
    window_gamma: float | None


@dataclass(frozen=True)
class _HeldOutReference(_DatasetReference):
    """If the run stores the episodes, the hash of what it stores, and the dataset that they were held out of."""

    stored_hash: str | None = None
    origin: _DatasetReference | None = None


@dataclass(frozen=True)
class _OptionsReadBack:
    bins: int | None = None
    mixed: str = "error"


@dataclass(frozen=True)
class ConfigLayout:
    """The keys of config.json outside the `Record`, and what is read of the record's open dictionaries."""

    format_version: int
    kind: str
    created: str
    irresolution: int
    spec: dict[str, Any]
    options: _OptionsReadBack | None = None
    dataset: _DatasetReference | None = None
    held_out: _HeldOutReference | None = None


@dataclass(frozen=True)
class _Summary:
    irresolution: int
    gamma: float
    device: str
    seconds: float
    steps: int = 0
    steps_per_second: float | None = None


@dataclass(frozen=True)
class ProvenanceLayout:
    summary: _Summary
    versions: dict[str, str] = field(default_factory=dict)
