"""Run folders: a policy with its config, provenance, metrics and plots."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from action_gap.backends import choose_backend
from action_gap.documents import typed
from action_gap.errors import DataError, brief
from action_gap.files import PathLike
from action_gap.options import COUNT, FRACTION
from action_gap.runs import storage
from action_gap.runs.places import revealed
from action_gap.runs.record import WITH_PATHS, ConfigLayout, ProvenanceLayout, Record, attach
from action_gap.spec import Spec
from action_gap.views import facts_html, record_facts, spec_facts
from action_gap.wording import in_python

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RUNS = Path("runs")
# What a measured row of metrics.csv has, and the phase of the row that measures the stored policy.
CURVE_COLUMNS = (
    *("eval_return", "eval_low", "eval_high", "normalized_score"),
    *("gap_median", "agreement", "gap_error", "regret", "relative_regret"),
)
FINAL = "final"
_SHOWN = {
    "steps": "steps",
    "kept_step": "weights of step",
    "stopped_at": "stopped by a callback at step",
    "seconds": "seconds",
    "members": "members",
    "eval_return": "mean return",
    "normalized_score": "score (0 random, 100 expert)",
    "agreement": "agreement with the truth",
    "gap_error": "gap error",
    "regret": "regret",
}


class Run:
    """A run folder, opened for reading. It can stand wherever a path does.

    Args:
        path: A folder that `fit`, `train` or `oracle` wrote.

    Attributes:
        path: Where it is.
        spec: The policy's observations and actions.
        irresolution: The number of environment steps for which the policy holds each action.
        config: The contents of config.json, such as the learner, its options and its warnings.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not is_run(self.path):
            problem = "is not a run folder: it has no actiongap config.json" if self.path.exists() else "does not exist"
            raise DataError(f"{path} {problem}. Name a folder that gaps, fit, train or oracle wrote.")
        with self._reading("config.json") as file:
            self.config: dict[str, Any] = typed(dict[str, Any], json.loads(file.read_bytes()))
            version = self.config.get("format_version")
            if not (is_newer := isinstance(version, int) and version > FORMAT_VERSION):
                self._read_config()
        if is_newer:
            raise DataError(
                f"{path} has run format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade actiongap."
            )

    def _read_config(self) -> None:
        paths = revealed({name: value for name, value in self.config.items() if name in WITH_PATHS})
        self._record, layout = typed(Record, self.config | paths), typed(ConfigLayout, self.config)
        self.spec = Spec.from_json(layout.spec)
        self.irresolution: int = COUNT.check("irresolution", self.config["irresolution"])
        self._kind, self._created = layout.kind, datetime.fromisoformat(layout.created).timestamp()
        FRACTION.check("gamma", self._record.gamma)
        if (ranges := self._record.ranges) and {len(ranges.low), len(ranges.high)} != {len(self.spec.features)}:
            raise ValueError("ranges: they are not one for each feature")
        if self._record.objective:
            FRACTION.check("objective.gamma", self._record.objective.gamma)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise DataError(f"{self.path} has a damaged {name} ({brief(error)}). Copy or fit it again.") from error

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
        record = self._record
        state = f", stopped at step {step}" if (step := record.details.get("stopped_at")) else ""
        state += "" if record.finished else ", unfinished"
        learner = record.learner or record.algo
        return f"<Run {str(self.path)!r}: {learner}, irresolution {self.irresolution}, gamma {record.gamma:g}{state}>"

    def _repr_html_(self) -> str:
        record, summary, dataset = self._record, self.summary, self._record.dataset or {}
        facts = {
            **record_facts(record),
            "irresolution": self.irresolution,
            "rows of its dataset": dataset.get("rows"),
            **spec_facts(self.spec),
            **{words: summary.get(name) for name, words in _SHOWN.items()},
        }
        return facts_html(f"Run {self.path}", facts, *(f"Warning: {in_python(each)}" for each in record.warnings))

    @property
    def provenance(self) -> dict[str, Any]:
        """Library versions, the dataset's hash, the device and the time taken."""
        with self._reading("provenance.json") as file:
            typed(ProvenanceLayout, stored := json.loads(file.read_bytes()))
        return stored

    @property
    def summary(self) -> dict[str, Any]:
        """What the command that made the run printed."""
        learner = {"learner": self._record.algo} if self._record.dataset else {}  # older fits do not name it
        return {"run": str(self.path), **learner, **revealed(self.provenance["summary"])}

    @property
    def metrics(self) -> "pd.DataFrame":
        """The rows of metrics.csv. An exact solution has none."""
        import pandas as pd

        with self._reading("metrics.csv") as file:
            return pd.read_csv(file)

    @property
    def curve(self) -> "pd.DataFrame":
        """The learning curve: a row for each `step` at which `eval_every` measured the policy, with NaN where unknown.

        The columns are `eval_return` with its interval's `eval_low` and `eval_high`, `normalized_score`, `gap_median`,
        `agreement`, `gap_error`, `regret` and `relative_regret`. Where a fit made several attempts, this is the one
        that it kept, and `metrics` has them all.
        """
        rows = self.metrics.reindex(columns=["phase", "attempt", "step", *CURVE_COLUMNS])
        rows = rows.dropna(subset=CURVE_COLUMNS, how="all")
        if rows.attempt.notna().any():
            rows = rows[(rows.attempt == rows.attempt.iloc[-1]) & (rows.phase != FINAL)]
        return rows.drop(columns=["phase", "attempt"]).reset_index(drop=True)

    def policy(self, device: str = "auto", *, backend: str | None = None) -> Any:
        """The run's `Policy`, as `load_policy` gives it.

        Args:
            device: Where any network is placed: "auto", or a name that `list_devices` gives.
            backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
        """
        choose_backend(backend, device)
        policy = storage.read_policy(self.path, self._kind, self.spec, self.irresolution, device)
        if self._record.details.get("unsupported_pairs") and policy._support is None:
            raise DataError(f"{self.path} has lost its support.npz, so it would act differently. Copy or fit it again.")
        attach(self._record, policy)
        return policy


def metric_rows(run: Run) -> list[dict[str, Any]]:
    """The rows of metrics.csv, each without its blanks."""
    return [row.dropna().to_dict() for _, row in run.metrics.iterrows()]


def record_of(run: Run) -> Record:
    return run._record


def load_policy(run: PathLike, device: str = "auto", *, backend: str | None = None) -> Any:
    """The `Policy` of a run. It is a `ValuePolicy`, with `q_values`, if the run learned discrete actions' values.

    Args:
        run: A run folder.
        device: Where any network is placed: "auto", or a name that `list_devices` gives.
        backend: "tensorflow" or "jax", which then holds for the whole process. By default it is TensorFlow.
    """
    return Run(run).policy(device, backend=backend)


def is_run(path: Path) -> bool:
    # Other tools also write a config.json, so the name alone must not make a folder replaceable.
    return (path / "config.json").is_file() and (path / "provenance.json").is_file()
