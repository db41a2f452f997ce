"""Cells, as a worker runs them. Each result goes straight to disk, so a crash cannot lose it."""

import itertools
import json
import shlex
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from action_gap.backends import choose_backend, current_backend
from action_gap.errors import ActionGapError, ActionGapWarning, DataError, brief, with_flags
from action_gap.evaluation.evaluating import evaluate
from action_gap.evaluation.references.choosing import REFERENCES
from action_gap.files import Output
from action_gap.jobs.fitting import fit
from action_gap.offline import LEARNERS
from action_gap.runs.folder import Run
from action_gap.runs.storage import POLICY_KINDS
from action_gap.runs.workspace import DamagedCheckpoint
from action_gap.training.online import train
from action_gap.wording import flag_name

# What a cell's row takes from `evaluate`, and from the run's summary.
MEASURES = (
    *("return_mean", "normalized_score", "behaviour_return", "optimal_return"),
    *("l1", "l2", "gap_median", "true_gap_median", "kappa"),
    *("agreement", "regret", "relative_regret", "gap_error", "shortfall_median", "shortfall_error", "fqe_value"),
)
# What a fit with `eval_every` takes from [eval].
WATCHED = ("env", "env_kwargs", "oracle", "truth", "rollouts", "rollout_states")
TIMINGS = ("seconds", "steps_per_second")


@dataclass(frozen=True)
class Job:
    """`settings` have absolute paths. The run goes to `run`, and the outcome to `result`.

    A worker finds installed learners, kinds of policy and references by itself. Those that a call registered travel
    with the job.
    """

    settings: dict[str, Any]
    evaluation: dict[str, Any]
    run: Path
    result: Path
    backend: str = field(default_factory=current_backend)
    learners: dict[str, Any] = field(default_factory=lambda: LEARNERS.registered)
    policy_kinds: dict[str, Any] = field(default_factory=lambda: POLICY_KINDS.registered)
    references: dict[str, Any] = field(default_factory=lambda: REFERENCES.registered)

    def outcome(self) -> dict[str, Any] | None:
        """None unless the cell has ended. A result that cannot be read is made again from the run."""
        try:
            outcome = json.loads(self.result.read_bytes())
            return outcome if outcome["status"] in ("done", "failed") else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def record(self, outcome: dict[str, Any]) -> None:
        with Output(self.result, force=True).draft() as draft:
            draft.write_text(json.dumps(outcome, indent=2))


def run_cell(job: Job, device: str) -> None:
    if not job.result.parent.is_dir():
        raise DataError(f"A worker cannot see {job.result.parent}. Put --out in a folder that all machines share.")
    choose_backend(job.backend, device)
    LEARNERS.registered.update(job.learners)
    POLICY_KINDS.registered.update(job.policy_kinds)
    REFERENCES.registered.update(job.references)
    started = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ActionGapWarning)
        try:
            run = _learned(job, device)
            (found,) = evaluate(run, plots=False, device=device, **job.evaluation)
            outcome = {"status": "done", **{name: found[name] for name in MEASURES}}
            outcome |= {"env": found["environment"], "irresolution": run.irresolution}
            outcome |= {name: run.summary.get(name) for name in ("steps_per_second", "backend")}
        except Exception as error:
            outcome = failure(error)
    cautions = (with_flags(caution.message) for caution in caught if caution.category is ActionGapWarning)
    said = dict.fromkeys(caution.removeprefix(f"{job.run}: ") for caution in cautions)
    outcome |= {"warnings": " ".join(said) or None, "seconds": time.perf_counter() - started}
    places = [job.run, *(value for value in job.settings.values() if isinstance(value, Path))]
    for key, place in itertools.product(("warnings", "error"), places):  # a study's results get passed on
        if outcome.get(key):
            outcome[key] = outcome[key].replace(str(place), place.name)
    job.record(outcome)


def failure(error: BaseException) -> dict[str, Any]:
    message = with_flags(error) if isinstance(error, ActionGapError) else f"{type(error).__name__}: {brief(error)}."
    return {"status": "failed", "error": message}


def resumed(learn: Callable[..., Run], out: Path, **settings: Any) -> Run:
    """What `fit` or `train` gives, from wherever an earlier sweep left it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has no checkpoint to resume from")
        try:
            return learn(**settings, out=out, resume=True, force=True)
        except DamagedCheckpoint:
            warnings.warn("Its checkpoint was damaged, so it started again.", ActionGapWarning, stacklevel=1)
            return learn(**settings, out=out, force=True)


def _learned(job: Job, device: str) -> Run:
    if "agent" in job.settings:
        return resumed(train, job.run, **job.settings, device=device)
    alone = {"workers": 1} if job.settings.get("members") else {}  # the other cells have the other cores
    judging = {key: job.evaluation[key] for key in WATCHED if key in job.evaluation and "eval_every" in job.settings}
    return resumed(fit, job.run, **job.settings, **alone, **judging, device=device)


def command_line(command: str, *positional: str, **settings: Any) -> str:
    """The command with those arguments, quoted for a shell."""
    words = ["actiongap", command, *(f"./{word}" if word.startswith("-") else word for word in positional)]
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag_name(name if value else f"no_{name}"))
        elif isinstance(value, tuple):
            words += [flag_name(name), ",".join(map(str, value)) or "none"]
        else:
            words += [flag_name(name), json.dumps(value) if isinstance(value, dict) else str(value)]
    return shlex.join(words)
