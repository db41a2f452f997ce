"""`export_policy`: a run as a SavedModel or an ONNX model, which needs none of this package to act."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np

from action_gap import common_options as common
from action_gap.backends import install_extra, under_tensorflow
from action_gap.errors import DataError
from action_gap.files import FILE, SAVED_MODEL, Output, PathLike
from action_gap.keywords import with_options
from action_gap.options import one_of, option
from action_gap.runs.folder import Run, record_of
from action_gap.runs.results import repeat_warnings
from action_gap.runs.storage import on_device

_CHECKED_STATES, _CHECKED_PICTURES = 500, 20
_DESCRIPTION = Path("assets.extra", "policy.json")


@with_options()
def export_policy(
    run: PathLike,
    out: PathLike,
    *,
    format: str | None = option(
        None, one_of("savedmodel", "onnx"), "The format. [default: onnx for a name that ends in .onnx, else savedmodel]"
    ),
    force: bool = common.FORCE,
) -> dict[str, Any]:
    """Write a run's policy as a TensorFlow SavedModel or an ONNX model, and return the description that it holds.

    A SavedModel's `serve` takes raw float32 features [B, D], and gives a dict: `action`, ready for the environment;
    `action_index` if actions are discrete; `q_values` [B, A] in reward units if the run learned them. For
    discrete actions, `serve_allowed` does the same, and also takes the booleans `allowed` [B, A]. If the run
    learned with masks, `serve` needs them too.

    A policy of pictures takes those instead, unscaled and in their own type, and stacked if it was fitted so.

    An ONNX model has the inputs and outputs of `serve`.
    Writing either needs TensorFlow, whichever backend fitted the run.

    The file `assets.extra/policy.json` of a SavedModel, or the metadata entry `actiongap` of an ONNX model, names the
    features in order, with the `labels` of any that hold codes. `q_values` is float64 if a large constant was taken out
    of the rewards. An ONNX model is written only if onnxruntime agrees with TensorFlow at 500 states.

    For pictures, `observations` are [B, *spec.shape], unscaled and in their own type, and the description's `picture`
    says how to stack them.

    Args:
        run: A run folder.
        out: The folder to write or, for ONNX, the file.
    """
    is_onnx = format == "onnx" if format else Path(out).suffix.lower() == ".onnx"
    if is_onnx and not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise DataError(f"--format onnx needs the onnx extra. Install it with {install_extra('onnx')}.")
    output = Output(out, FILE if is_onnx else SAVED_MODEL, force=force, inputs=[run])
    opened = Run(run)
    record = record_of(opened)
    if record.details.get("members"):
        raise DataError(
            f"{run} is made of members, so it cannot be exported. Serve it from Python with "
            "action_gap.load_policy, score tables with predict, or fit again without --members."
        )
    if opened.config["kind"] not in ("network", "actor", "actor-critic"):
        learner = record.learner or record.algo
        refit = "planner --distill" if learner == "planner" else "fqi" if opened.spec.discrete else "iql"
        raise DataError(
            f"The {learner} policy of {run} is not a network alone, so it cannot be exported. Serve it from Python "
            f"with action_gap.load_policy, score tables with predict, or fit one that is, such as --algo {refit}."
        )
    repeat_warnings(opened)
    description = {
        "algo": record.algo,
        "features": opened.spec.feature_names,
        "labels": {feature.name: list(feature.labels) for feature in opened.spec.features if feature.labels},
        "actions": opened.spec.to_json()["actions"],
        **({"picture": opened.spec.to_json()["picture"]} if opened.spec.picture else {}),
        "irresolution": opened.irresolution,
        "gamma": record.gamma,
        "masked": record.needs_masks,
    }
    with output.draft() as draft:
        return under_tensorflow(_write, opened, draft.absolute(), is_onnx, description)


def _write(run: Run, draft: Path, is_onnx: bool, description: dict[str, Any]) -> dict[str, Any]:
    with on_device("/CPU:0"):
        from action_gap.nn.runtime.with_tensorflow.export import write_saved_model
        from action_gap.nn.runtime.with_tensorflow.onnx_export import write_onnx

        policy, masked = run.policy("/CPU:0"), description["masked"]
        if is_onnx:
            return description | {"outputs": write_onnx(policy, draft, _some_states(run), masked, description)}
        description["outputs"] = write_saved_model(policy, draft, masked)
    (draft / _DESCRIPTION).parent.mkdir()
    (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    return description


def _some_states(run: Run) -> np.ndarray:
    """Drawn evenly from the training ranges or, for a run that has none, near 0."""
    ranges, rng = record_of(run).ranges, np.random.default_rng(0)
    if run.spec.picture:
        shape = (_CHECKED_PICTURES, *run.spec.shape)
        return rng.integers(256 if run.spec.dtype == np.uint8 else 2, size=shape).astype(run.spec.dtype)
    low, high = (ranges.low, ranges.high) if ranges else ((-1.0,), (1.0,))
    states = rng.uniform(low, high, (_CHECKED_STATES, len(run.spec.features)))
    for feature, column in zip(run.spec.features, states.T, strict=True):
        if feature.categories:
            column[:] = feature.start + rng.integers(feature.categories, size=len(column))
    return states.astype(np.float32)
