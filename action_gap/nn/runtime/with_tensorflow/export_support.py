"""`Support.supported` in TensorFlow operations, so that an exported policy keeps to the same actions."""

import numpy as np
import tensorflow as tf

from action_gap.data.behaviour_model import FlatTrees
from action_gap.data.support import NEAR_LIKELIEST, Support
from action_gap.nn.runtime import Tensor
from action_gap.spec import MAX_CATEGORIES


def supported(support: Support, features: Tensor, allowed: Tensor | None) -> Tensor:
    """Booleans [B, A]."""
    model, cuts = support.model, support.cuts[int(allowed is not None)]
    shifted = tf.cast(features - model.starts, tf.float64)
    chances = tf.reduce_max([_class_chances(trees, shifted) for trees in model.flat_trees()], axis=0)
    chances = tf.gather(chances, model.classes, axis=1) * model.within
    if allowed is not None:
        chances *= tf.cast(allowed, tf.float64)
    kept = chances >= tf.minimum(cuts, NEAR_LIKELIEST * tf.reduce_max(chances, axis=1, keepdims=True))
    return kept if allowed is None else kept & allowed


def _class_chances(trees: FlatTrees, features: Tensor) -> Tensor:
    """All rows go down all trees together, a level at a time."""
    nodes = tf.tile(trees.roots.reshape(1, -1), [tf.shape(features)[0], 1])
    left_keys = np.sort(np.append(trees.left_categories @ [MAX_CATEGORIES, 1], np.iinfo(np.int64).max))
    for _ in range(trees.depth):
        value = tf.gather(features, tf.gather(trees.feature, nodes), batch_dims=1)
        keys = tf.reshape(
            nodes * MAX_CATEGORIES + tf.cast(tf.clip_by_value(value, 0, MAX_CATEGORIES - 1), tf.int64), [-1]
        )
        is_listed = tf.reshape(tf.gather(left_keys, _first_at_least(left_keys, keys)) == keys, tf.shape(nodes))
        goes_left = is_listed | (value <= tf.gather(trees.threshold, nodes))
        nodes = tf.where(goes_left, tf.gather(trees.left, nodes), tf.gather(trees.right, nodes))
    scores = tf.reshape(tf.gather(trees.value, nodes), [-1, *trees.roots.shape])
    return tf.nn.softmax(tf.reduce_sum(scores, axis=1))


def _first_at_least(ordered: np.ndarray, keys: Tensor) -> Tensor:
    """A binary search, written out because ONNX has none. The last of `ordered` is above every key."""
    place = tf.zeros_like(keys)
    for bit in reversed(range((len(ordered) - 1).bit_length())):
        probe = tf.minimum(place + (2**bit - 1), len(ordered) - 1)
        place += tf.cast(tf.gather(ordered, probe) < keys, tf.int64) * 2**bit
    return place
