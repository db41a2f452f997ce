"""What a dataset records about itself, and its versioned JSON form."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from action_gap.data.foreign_environment import ForeignEnvironment
from action_gap.data.reading import Reading
from action_gap.documents import typed
from action_gap.errors import DataError, brief, warn
from action_gap.options import COUNT, FRACTION, RISING_PAIR, one_of
from action_gap.spec import Spec

# Only pictures need format 2, so releases that know no better still open every other dataset.
FORMAT_VERSION = 2
REDUCER = one_of("first", "last", "sum", "mean", "min", "max")
# Nothing is computed from these, and Python callers have always been free to store any JSON in them.
_DESCRIPTIVE = ("behaviour", "seed")


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """Where a dataset's rows came from, and how they were downsampled.

    Attributes:
        environment: The Gymnasium id, if it is known.
        env_kwargs: The environment's arguments.
        behaviour: A description, in JSON values, of the policy that acted.
        hold: The number of environment steps that each of its decisions lasted.
        seed: The seed that generated the episodes.
        irresolution: The number of environment steps in a full window.
        gamma: The discount that was applied inside windows. It is None before downsampling.
        reducers: How each extra column's values were joined within a window.
        notes: The decisions that an import made.
        time_unit: For rows that were imported with a clock, the time that a duration of 1 stands for. Durations are
            then real numbers.
        reading: How a table's columns became the features, so that later rows can be read in the same way.
        cluster: The extra column that labels rows which are not independent, such as those of one person.
        reference_returns: The undiscounted returns that `evaluate` scores as 0 and 100.
        foreign_env: What another tool's file said of its environment. It is only ever quoted, in a hint.
    """

    environment: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    behaviour: dict[str, Any] | None = None
    hold: int = 1
    seed: int | None = None
    irresolution: int = 1
    gamma: float | None = None
    reducers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    time_unit: str | None = None
    reading: Reading | None = None
    cluster: str | None = None
    reference_returns: tuple[float, float] | None = None
    foreign_env: ForeignEnvironment | None = None

    def __post_init__(self) -> None:
        COUNT.check("hold", self.hold)
        COUNT.check("irresolution", self.irresolution)
        if self.gamma is not None:
            FRACTION.check("gamma", self.gamma)
        if self.reference_returns is not None:
            pair = RISING_PAIR.check("reference_returns", self.reference_returns)
            object.__setattr__(self, "reference_returns", tuple(map(float, pair)))

    def bootstrap_gamma(self, gamma: float) -> float:
        """Check the discount between rows against the one already applied inside them."""
        gamma = float(FRACTION.check("--gamma", gamma))
        if self.gamma == 1 and gamma != 1:
            warn(
                f"This data's windows hold plain reward sums, so gamma {gamma:g} applies only between windows. "
                f"For exact values, downsample with --gamma {gamma:g}, or use `fit --irresolution` on the original."
            )
        else:
            self.refuse_other_gamma(gamma)
        return gamma

    def refuse_other_gamma(self, gamma: float) -> None:
        if self.gamma not in (None, gamma):
            raise DataError(
                f"This data's windows were summed with gamma {self.gamma:g}, not {gamma:g}. "
                f"Pass --gamma {self.gamma:g}, or start from the original dataset."
            )

    @classmethod
    def common(cls, records: Sequence["Metadata"]) -> "Metadata":
        """What holds for a merge of these datasets: anything that they disagree on returns to its default."""
        first = vars(records[0])
        shared = {name: value for name, value in first.items() if all(vars(r)[name] == value for r in records)}
        if "irresolution" not in shared or "gamma" not in shared:
            found = "; ".join(f"irresolution {r.irresolution}, gamma {r.gamma}" for r in records)
            raise DataError(f"Cannot merge datasets that were downsampled differently ({found}).")
        if "time_unit" not in shared:
            found = " and ".join(dict.fromkeys(str(record.time_unit or "none") for record in records))
            raise DataError(f"Cannot merge datasets with different time units ({found}). Import one --like the other.")
        if len(clusters := sorted({record.cluster for record in records if record.cluster})) > 1:
            found = " and ".join(clusters)
            raise DataError(f"Cannot merge datasets with different clusters ({found}). Import one --like the other.")
        shared["cluster"] = clusters[0] if clusters else None
        shared["reading"] = Reading.common([record.reading for record in records])
        if "environment" not in shared or "env_kwargs" not in shared:
            warn("The datasets come from different environments or settings, so the merge records none.")
            shared |= {"environment": None, "env_kwargs": {}}
        if "reference_returns" not in shared:
            warn("The datasets have different reference returns, so the merge records none.")
        return cls(**shared)


def described(metadata: Metadata) -> dict[str, Any]:
    """As JSON values. What only some imports record is left out elsewhere."""
    reading = metadata.reading and asdict(metadata.reading)
    optional: dict[str, Any] = {"time_unit": metadata.time_unit, "reading": reading, "cluster": metadata.cluster}
    optional["reference_returns"] = list(metadata.reference_returns or ())
    optional["foreign_env"] = metadata.foreign_env and asdict(metadata.foreign_env)
    return {name: value for name, value in (vars(metadata) | optional).items() if name not in optional or value}


def to_json(spec: Spec, metadata: Metadata, masked: bool = False) -> dict[str, Any]:
    marks = {"masked": True} if masked else {}
    return {"format_version": 2 if spec.picture else 1, "spec": spec.to_json(), **described(metadata), **marks}


def has_masks(stored: Mapping[str, Any]) -> bool:
    """Without this mark, columns named like masks are a user's extras."""
    return stored.get("masked") is True


def from_json(stored: Mapping[str, Any]) -> tuple[Spec, Metadata]:
    """Every type is checked here, so that no later code meets a wrong one."""
    try:
        version = COUNT.check("format_version", stored["format_version"])
        if version <= FORMAT_VERSION:
            metadata = typed(Metadata, {name: value for name, value in stored.items() if name not in _DESCRIPTIVE})
            for name, how in metadata.reducers.items():
                REDUCER.check(f"the reducer of {name}", how)
            metadata = replace(metadata, behaviour=stored.get("behaviour"), seed=stored.get("seed"))
            return Spec.from_json(stored["spec"]), metadata
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"The dataset's metadata is damaged ({brief(error)}). Copy or make it again.") from error
    raise DataError(
        f"The dataset has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade actiongap."
    )
