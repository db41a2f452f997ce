"""`Support.supported` in TensorFlow operations, so that an exported policy keeps to the same actions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from action_gap.inference.behaviour import FoldModel
from action_gap.inference.overlap import NEAR_LIKELIEST, Support
from action_gap.inference.terms import Factor
from action_gap.nn.runtime import Tensor
from action_gap.spec import MAX_CATEGORIES


class FlatTrees(NamedTuple):
    """Trees as arrays over their nodes, for a runtime without LightGBM. A leaf leads to itself.

    A row goes `left` if its `feature` is at most the `threshold`, or is paired with the node in `left_categories`.
    `roots` is [rounds, classes], and a class's score is the sum of its leaves' `value`.
    """

    roots: np.ndarray
    depth: int
    left_categories: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


def supported(support: Support, features: Tensor, allowed: Tensor | None) -> Tensor:
    """Booleans [B, A]."""
    model, cuts = support.model, support.cuts[int(allowed is not None)]
    shifted = tf.cast(features - model.kinds.starts, tf.float64)
    chances = tf.reduce_max([_class_chances(each, shifted) for each in model.by_fold], axis=0)
    chances = tf.gather(chances, model.classes, axis=1) * model.within
    if allowed is not None:
        chances *= tf.cast(allowed, tf.float64)
    kept = chances >= tf.minimum(cuts, NEAR_LIKELIEST * tf.reduce_max(chances, axis=1, keepdims=True))
    return kept if allowed is None else kept & allowed


def _class_chances(model: FoldModel, features: Tensor) -> Tensor:
    terms = [_factor(first, features) * _factor(second, features) for first, second in model.terms]
    scores = tf.matmul(tf.concat([features, *terms], axis=1), model.linear[:-1]) + model.linear[-1]
    if model.trees is not None:
        scores += _tree_scores(_flattened(model.trees.dump_model()), features)
    return tf.nn.softmax(scores)


def _factor(factor: Factor, features: Tensor) -> Tensor:
    """[B, 1]."""
    values = features[:, factor.column : factor.column + 1]
    if factor.is_flag:
        return tf.cast((values > factor.low) & (values <= factor.high), tf.float64) - factor.centre
    return tf.minimum(tf.maximum(values, factor.low), factor.high) - factor.centre


def _tree_scores(trees: FlatTrees, features: Tensor) -> Tensor:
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
    return tf.reduce_sum(scores, axis=1)


def _first_at_least(ordered: np.ndarray, keys: Tensor) -> Tensor:
    """A binary search, written out because ONNX has none. The last of `ordered` is above every key."""
    place = tf.zeros_like(keys)
    for bit in reversed(range((len(ordered) - 1).bit_length())):
        probe = tf.minimum(place + (2**bit - 1), len(ordered) - 1)
        place += tf.cast(tf.gather(ordered, probe) < keys, tf.int64) * 2**bit
    return place


def _flattened(dumped: Mapping[str, Any]) -> FlatTrees:
    nodes = [(tree["tree_structure"], 0) for tree in dumped["tree_info"]]
    roots = np.arange(len(nodes), dtype=np.int64).reshape(-1, dumped["num_class"])
    rows, categories = [], []
    for number, (node, depth) in enumerate(nodes):  # children join the end of the list
        if "leaf_value" in node:
            rows.append((0, -np.inf, number, number, float(node["leaf_value"])))
            continue
        is_categorical = node["decision_type"] == "=="
        if is_categorical:
            categories += [(number, int(code)) for code in str(node["threshold"]).split("||")]
        threshold = -np.inf if is_categorical else node["threshold"]
        rows.append((node["split_feature"], threshold, len(nodes), len(nodes) + 1, 0.0))
        nodes.extend([(node["left_child"], depth + 1), (node["right_child"], depth + 1)])
    pairs = np.array(categories, np.int64).reshape(-1, 2)
    return FlatTrees(roots, nodes[-1][1], pairs, *map(np.array, zip(*rows, strict=True)))
