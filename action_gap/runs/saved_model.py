"""`export_policy`: a run as a TensorFlow SavedModel, which needs none of this package to act."""

import json
from pathlib import Path
from typing import Any

from action_gap.errors import DataError
from action_gap.files import SAVED_MODEL, Output, PathLike
from action_gap.runs.folder import Run, record_of
from action_gap.runs.results import repeat_warnings
from action_gap.runs.storage import on_device

_DESCRIPTION = Path("assets.extra", "policy.json")


def export_policy(run: PathLike, out: PathLike, *, force: bool = False) -> dict[str, Any]:
    """Write a run's policy as a TensorFlow SavedModel, and return the description in its assets.extra/policy.json.

    The model's `serve` takes raw float32 features [B, D], and gives a dict: `action`, ready for the environment;
    `action_index` if actions are discrete; `q_values` [B, A] in reward units if the run learned them. For
    discrete actions, `serve_allowed` does the same, and also takes the booleans `allowed` [B, A].

    Args:
        run: A run folder.
        out: The folder to write.
        force: Replace an export that is at `out`.
    """
    output = Output(out, SAVED_MODEL, force=force, inputs=[run])
    opened = Run(run)
    record = record_of(opened)
    if "members" in record.details:
        raise DataError(
            f"{run} is made of members, so it cannot be a SavedModel. Serve it from Python with "
            "action_gap.load_policy, or fit again without --members."
        )
    if opened.config["kind"] not in ("network", "actor", "actor-critic"):
        learner = record.learner or record.algo
        refit = "planner --distill" if learner == "planner" else "fqi" if opened.spec.discrete else "iql"
        raise DataError(
            f"The {learner} policy of {run} is not a network alone, so it cannot be a SavedModel. Serve it from Python "
            f"with action_gap.load_policy, or fit one that is, such as --algo {refit}."
        )
    repeat_warnings(opened)
    with on_device("/CPU:0"), output.draft() as folder:
        from action_gap.nn.runtime.export import write_saved_model

        outputs = write_saved_model(opened.policy("/CPU:0"), folder)
        description = {
            "algo": record.algo,
            "features": opened.spec.feature_names,
            "actions": opened.spec.to_json()["actions"],
            "irresolution": opened.irresolution,
            "gamma": record.gamma,
            "outputs": outputs,
        }
        (folder / _DESCRIPTION).parent.mkdir()
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    return description
