"""Run folders: a policy with its config, provenance, metrics and plots."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap.envs.tasks import Task
from action_gap.errors import DataError, brief
from action_gap.files import PathLike
from action_gap.offline.objective import Objective
from action_gap.options import COUNT
from action_gap.runs import storage
from action_gap.spec import Spec

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RUNS = Path("runs")


@dataclass(frozen=True, kw_only=True)
class Record:
    """What config.json says about a policy, besides its spec and irresolution.

    `objective` is None for a policy whose outputs are not values. `dataset` and `held_out` are references to
    datasets. `warnings` are repeated whenever the run is evaluated. A run that is not `finished` is a checkpoint.
    `learner` made the policy, and differs from `algo` where that chose among learners.
    """

    algo: str
    gamma: float
    learner: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    objective: Objective | None = None
    environment: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    dataset: dict[str, Any] | None = None
    held_out: dict[str, Any] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    finished: bool = True


class Run:
    """A run folder, opened for reading. It can stand wherever a path does."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not is_run(self.path):
            problem = "is not a run folder: it has no actiongap config.json" if self.path.exists() else "does not exist"
            raise DataError(f"{path} {problem}. Name a folder that fit, train or oracle wrote.")
        try:
            self.config: dict[str, Any] = json.loads((self.path / "config.json").read_bytes())
            version = self.config["format_version"]
            if version <= FORMAT_VERSION:
                self._read_config()
        except (OSError, KeyError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"{path} has a damaged config.json ({brief(error)}). Copy or fit it again.") from error
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} has run format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade actiongap."
            )

    def _read_config(self) -> None:
        self.spec = Spec.from_json(self.config["spec"])
        self.irresolution: int = COUNT.check("irresolution", self.config["irresolution"])
        self._kind, self._created = self.config["kind"], datetime.fromisoformat(self.config["created"])
        stored = {name: self.config[name] for name in Record.__dataclass_fields__ if name in self.config}
        stored["objective"] = stored.get("objective") and Objective.from_json(stored["objective"])
        self._record = Record(**stored)

    @classmethod
    def newest(cls) -> "Run":
        """The finished run under `runs/` that was written last."""
        runs = [cls(path) for path in RUNS.glob("[!.]*") if is_run(path)]
        if not (finished := [run for run in runs if run._record.finished]):
            raise DataError(f"There is no run under {RUNS}/. Make one with `actiongap fit`, or name a run folder.")
        return max(finished, key=lambda run: run._created)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.path.resolve(),)  # for a worker, whose working folder may differ

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def provenance(self) -> dict[str, Any]:
        """Library versions, the dataset's hash, the device and the time taken."""
        return json.loads((self.path / "provenance.json").read_bytes())

    @property
    def summary(self) -> dict[str, Any]:
        """What the command that made the run printed."""
        return {"run": str(self.path), **self.provenance["summary"]}

    @property
    def metrics(self) -> "pd.DataFrame":
        """The rows of metrics.csv. An exact solution has none."""
        import pandas as pd

        return pd.read_csv(self.path / "metrics.csv")

    def policy(self, device: str = "auto") -> Any:
        """The policy, with any network placed on `device`."""
        policy: Any = storage.read_policy(self.path, self._kind, self.spec, self.irresolution, device)
        policy.record = self._record
        return policy


def record_of(run: Run) -> Record:
    return run._record


def task_of(run: Run) -> Task | None:
    return Task.recorded(run._record.environment, run._record.env_kwargs)


def load_policy(run: PathLike, device: str = "auto") -> Any:
    """The `Policy` of a run folder. It is a `ValuePolicy`, with `q_values`, if the run learned action values."""
    return Run(run).policy(device)


def is_run(path: Path) -> bool:
    # Other tools also write a config.json, so the name alone must not make a folder replaceable.
    return (path / "config.json").is_file() and (path / "provenance.json").is_file()
