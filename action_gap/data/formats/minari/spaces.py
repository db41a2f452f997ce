"""A `Spec` in Minari's terms: its JSON form of spaces, and its names for the parts of an observation."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from action_gap.spec import DiscreteActions, Feature, Part, Spec


def array_name(stem: str, part: Part) -> str:
    """Where HDF5 storage keeps one part of an observation."""
    return "/".join([stem, *(key if isinstance(key, str) else f"_index_{key}" for key in part.path)])


def part_columns(spec: Spec) -> list[tuple[Part, slice]]:
    """Each part, and which features it fills."""
    edges = np.cumsum([0, *(math.prod(part.shape) for part in spec.parts)]).tolist()
    return [(part, slice(first, last)) for part, first, last in zip(spec.parts, edges, edges[1:], strict=False)]


def is_categorical(features: Sequence[Feature]) -> bool:
    return all(feature.categories for feature in features)


def observation_space(spec: Spec) -> str:
    if spec.picture:
        low, high = (np.full(spec.shape, end) for end in _range_of(spec.dtype))
        return json.dumps(_nested([(spec.parts[0].path, _box(low, high, spec.shape) | {"dtype": spec.dtype.name})]))
    return json.dumps(_nested([(part.path, _leaf(part, spec.features[span])) for part, span in part_columns(spec)]))


def action_space(spec: Spec) -> str:
    if isinstance(spec.actions, DiscreteActions):
        return json.dumps({"type": "Discrete", "dtype": "int64", "start": 0, "n": spec.actions.count})
    return json.dumps(_box(*spec.actions.bounds, spec.actions.shape))


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)


def _box(low: Any, high: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    low, high = (np.reshape(side, shape).tolist() for side in (low, high))
    return {"type": "Box", "dtype": "float32", "shape": list(shape), "low": low, "high": high}


def _leaf(part: Part, features: Sequence[Feature]) -> dict[str, Any]:
    if not is_categorical(features):
        return _box([-math.inf] * len(features), [math.inf] * len(features), part.shape)
    if not part.shape:
        return {"type": "Discrete", "dtype": "int64", "start": features[0].start, "n": features[0].categories}
    counts = np.reshape([feature.categories or 0 for feature in features], part.shape).tolist()
    starts = np.reshape([feature.start for feature in features], part.shape).tolist()
    return {"type": "MultiDiscrete", "dtype": "int64", "nvec": counts, "start": starts}


def _nested(leaves: Sequence[tuple[tuple[str | int, ...], dict[str, Any]]]) -> dict[str, Any]:
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    members = {key: _nested([(path[1:], leaf) for path, leaf in leaves if path[0] == key]) for key in keys}
    if isinstance(leaves[0][0][0], str):
        return {"type": "Dict", "subspaces": members}
    return {"type": "Tuple", "subspaces": list(members.values())}
