"""A policy's network as an ONNX model, converted from the graph that a SavedModel would hold."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.errors import DataError, brief
from action_gap.nn.runtime.with_tensorflow.export import served

_OPSET = 17
# Of each output's largest size.
_TOLERANCE = 1e-4


def write_onnx(policy: Any, path: Path, states: np.ndarray, masked: bool, description: dict[str, Any]) -> list[str]:
    """Write it only if onnxruntime gives what TensorFlow does at the `states` [B, D]. Returns the outputs' names."""
    import onnxruntime
    import tf2onnx

    inputs = {"observations": states}
    if masked:
        draws = np.random.default_rng(0).random((len(states), policy.spec.actions.count))
        inputs["allowed"] = draws >= draws.max(axis=1, keepdims=True) / 3
    signature = [tf.TensorSpec([None, *each.shape[1:]], each.dtype, name=name) for name, each in inputs.items()]
    function = tf.function(lambda *given: served(policy, *given), signature, autograph=False)
    expected = {name: each.numpy() for name, each in function(*inputs.values()).items()}
    logging.disable(logging.ERROR)  # tf2onnx logs each check that it leaves out
    try:
        model, _ = tf2onnx.convert.from_function(
            function, signature, opset=_OPSET, custom_op_handlers={"SelectV2": (_as_where, [])}
        )
        model.metadata_props.add(key="actiongap", value=json.dumps(description | {"outputs": sorted(expected)}))
        quiet = onnxruntime.SessionOptions()
        quiet.log_severity_level = 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), quiet, ["CPUExecutionProvider"])
        found = dict(zip(expected, session.run(list(expected), inputs), strict=True))
    except Exception as error:  # each library has its own
        raise DataError(
            f"This network has no ONNX form ({brief(error)}). Export it as a SavedModel instead."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
    name = next(name for name in ("q_values", "action_index", "action") if name in expected)
    size = np.abs(np.nan_to_num(expected[name], neginf=0)).max()
    # Rounding may move a state across a tie or a tree's threshold.
    if np.mean(np.isclose(found[name], expected[name], rtol=0, atol=_TOLERANCE * size)) < 0.99:
        raise DataError("In onnxruntime, this network gave other results. Export it as a SavedModel instead.")
    path.write_bytes(model.SerializeToString())
    return sorted(expected)


def _as_where(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx would select by multiplying with 0 and 1, which turns -inf into NaN."""
    node.type = "Where"
