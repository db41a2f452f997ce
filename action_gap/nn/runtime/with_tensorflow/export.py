"""A policy's network as a TensorFlow SavedModel."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.with_tensorflow.export_support import supported
from action_gap.policy import ValuePolicy
from action_gap.spec import DiscreteActions

# In the network's own units. Past it, float32 would round gaps away, so values are served as float64.
_LARGEST_FLOAT32_OFFSET = 1000


def write_saved_model(policy: Any, folder: Path, masked: bool = False) -> list[str]:
    """Write `policy.model` with a `serve` function of raw features, and return the names of that function's outputs.

    With discrete actions, `serve_allowed` also takes the booleans `allowed` [B, A]. If `masked`, so does `serve`.
    """
    signature = tf.TensorSpec([None, *policy.spec.shape], policy.spec.dtype, name="observations")
    module = tf.Module()
    module.weights = [weight.value for weight in policy.model.weights]
    module.serve = tf.function(lambda observations: served(policy, observations), [signature], autograph=False)
    signatures = {}
    if policy.spec.discrete:
        flags = tf.TensorSpec([None, policy.spec.actions.count], tf.bool, name="allowed")
        module.serve_allowed = tf.function(
            lambda observations, allowed: served(policy, observations, allowed), [signature, flags], autograph=False
        )
        module.serve = module.serve_allowed if masked else module.serve
        signatures["serve_allowed"] = module.serve_allowed.get_concrete_function()
    serve = module.serve.get_concrete_function()
    tf.saved_model.save(module, str(folder), signatures={"serving_default": serve, **signatures})
    return sorted(serve.structured_outputs)


def served(policy: Any, observations: Tensor, allowed: Tensor | None = None) -> dict[str, Any]:
    model, space = policy.model, policy.spec.actions
    # Unchecked, a NaN or an unknown category would still yield an action.
    observations = tf.debugging.check_numerics(tf.cast(observations, tf.float32), "Observations must be finite")
    checks = []
    for index, feature in enumerate(policy.spec.features):
        if feature.categories:
            codes = observations[:, index] - feature.start
            is_known = tf.reduce_all(codes == tf.clip_by_value(tf.round(codes), 0, feature.categories - 1))
            checks.append(tf.debugging.Assert(is_known, [f"Feature {feature.name} is not one of its categories"]))
    if allowed is not None:
        checks.append(tf.debugging.Assert(tf.reduce_all(tf.reduce_any(allowed, axis=1)), ["A row allows no action"]))
    with tf.control_dependencies(checks):
        observations = tf.identity(observations)
    if not isinstance(space, DiscreteActions):
        outputs = model(observations)
        return {"action": tf.reshape(tf.clip_by_value(outputs, model.range.low, model.range.high), [-1, *space.shape])}
    scores = _scores(policy, observations, allowed)
    if policy._support is not None:
        narrowed = _scores(policy, observations, supported(policy._support, observations, allowed))
        scores = tf.where(tf.reduce_any(narrowed > -np.inf, axis=1, keepdims=True), narrowed, scores)
    values = {"q_values": _with_offset(scores, policy)} if isinstance(policy, ValuePolicy) else {}
    # An allowed action with no value still comes before a forbidden one.
    index = tf.argmax(
        scores if allowed is None else tf.where(allowed, tf.maximum(scores, scores.dtype.min), -np.inf), 1
    )
    return {"action": tf.gather(space.decode(np.arange(space.count)), index), "action_index": index, **values}


def _with_offset(values: Tensor, policy: Any) -> Tensor:
    is_large = abs(policy._offset) * policy.model.scale > _LARGEST_FLOAT32_OFFSET
    return (tf.cast(values, tf.float64) if is_large else values) + policy._offset


def _scores(policy: Any, observations: Tensor, mask: Tensor | None) -> Tensor:
    """Values less the policy's offset, or logits, [B, A], at -inf outside the mask."""
    model = policy.model
    if mask is not None and hasattr(model, "values_among"):
        scores = model.values_among(observations, mask)
    elif isinstance(policy, ValuePolicy):
        scores = model.stage_values(observations)[:, -1] / model.scale
    else:
        scores = model.outputs_at(observations)
    return scores if mask is None else tf.where(mask, scores, -np.inf)
