"""A policy's network as a TensorFlow SavedModel."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from action_gap.nn.runtime import Tensor
from action_gap.spec import DiscreteActions


def write_saved_model(policy: Any, folder: Path) -> list[str]:
    """Write `policy.model` with a `serve` function of raw features, and return the names of that function's outputs."""
    signature = tf.TensorSpec([None, len(policy.spec.features)], tf.float32, name="observations")
    module = tf.Module()
    module.weights = [weight.value for weight in policy.model.weights]
    module.serve = tf.function(lambda observations: _outputs(policy, observations), [signature], autograph=False)
    serve = module.serve.get_concrete_function()
    tf.saved_model.save(module, str(folder), signatures=serve)
    return sorted(serve.structured_outputs)


def _outputs(policy: Any, observations: Tensor) -> dict[str, Any]:
    model, space = policy.model, policy.spec.actions
    # Unchecked, a NaN or an unknown category would still yield an action.
    observations = tf.debugging.check_numerics(observations, "Observations must be finite")
    checks = []
    for index, feature in enumerate(policy.spec.features):
        if feature.categories:
            codes = observations[:, index] - feature.start
            is_known = tf.reduce_all(codes == tf.clip_by_value(tf.round(codes), 0, feature.categories - 1))
            checks.append(tf.debugging.Assert(is_known, [f"Feature {feature.name} is not one of its categories"]))
    with tf.control_dependencies(checks):
        outputs = model(tf.identity(observations))
    if not isinstance(space, DiscreteActions):
        return {"action": tf.reshape(tf.clip_by_value(outputs, model.range.low, model.range.high), [-1, *space.shape])}
    values = {"q_values": outputs} if hasattr(policy, "q_values") else {}
    index = tf.argmax(outputs, axis=1) if values else outputs
    return {"action": tf.gather(space.decode(np.arange(space.count)), index), "action_index": index, **values}
