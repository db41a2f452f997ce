"""A small tree that sorts logged states by the advice that they get."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from action_gap.spec import Feature, Spec

_DEPTH, _LEAST_SHARE, _LEAST_GAIN, _CUTS, _MOST_LABELS = 3, 0.04, 0.01, 32, 12


@dataclass
class Situation:
    """The `rows` that meet a `condition`, and those of all situations above it. A leaf has no `parts`."""

    condition: str
    rows: np.ndarray
    parts: list["Situation"] = field(default_factory=list)

    def leaves(self, conditions: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], np.ndarray]]:
        """Each one's conditions and rows. A bound replaces an earlier one on the same side of the same feature."""
        if self.condition:
            stem = self.condition.rpartition(" ")[0]
            is_bound = stem.endswith((" is above", " is at most"))
            kept = (each for each in conditions if not (is_bound and each.rpartition(" ")[0] == stem))
            conditions = (*kept, self.condition)
        return [leaf for part in self.parts for leaf in part.leaves(conditions)] or [(conditions, self.rows)]


def situations(spec: Spec, states: np.ndarray, labels: np.ndarray, names: Mapping[str, str]) -> Situation:
    """Split by Gini's impurity of the `labels` [N], at round numbers, until the parts would share their commonest.

    `names` are the user's for some features. One such as "site is North" is that of a 0-or-1 feature.
    """
    features = [replace(each, name=names.get(each.name, each.name)) for each in spec.features]
    found, counts = np.unique(labels, return_counts=True)
    flags = (labels[:, None] == found[np.argsort(-counts, kind="stable")[:_MOST_LABELS]]).astype(np.float64)
    least_rows, least_gain = max(_LEAST_SHARE * len(labels), 1), _LEAST_GAIN * len(labels) * flags.var(axis=0).sum()

    def grown(condition: str, rows: np.ndarray, depth: int) -> Situation:
        splits = (_best_split(each, states[rows, at], flags[rows], least_rows) for at, each in enumerate(features))
        gain, conditions, is_first = max(splits, key=lambda split: split[0]) if depth else (0.0, ("", ""), rows)
        if gain <= least_gain:
            return Situation(condition, rows)
        parts = [grown(*part, depth - 1) for part in zip(conditions, (rows[is_first], rows[~is_first]), strict=True)]
        whole = Situation(condition, rows, parts)
        is_uniform = len({flags[leaf].sum(axis=0).argmax() for _, leaf in whole.leaves()}) == 1
        return Situation(condition, rows) if is_uniform else whole

    return grown("", np.arange(len(labels)), _DEPTH)


def _best_split(
    feature: Feature, values: np.ndarray, flags: np.ndarray, least_rows: float
) -> tuple[float, tuple[str, str], np.ndarray]:
    """Its gain, its two conditions in words, and the rows that meet the first."""
    name = f"feature {feature.name}" if feature.name.isdecimal() else feature.name
    distinct, counts = np.unique(values, return_counts=True)
    by_value = bool(feature.categories) or len(distinct) <= 2
    cuts = distinct[np.argsort(-counts)[:_CUTS]] if by_value else _round_cuts(values)
    sides = values[:, None] == cuts if by_value else values[:, None] <= cuts.astype(np.float32)
    sizes, sums = sides.sum(axis=0), sides.T @ (flags - flags.mean(axis=0))
    smaller = np.minimum(sizes, len(values) - sizes)
    gains = (smaller >= least_rows) * np.square(sums).sum(axis=1) * len(values) / (sizes * (len(values) - sizes) + 1e-9)
    cut = _text(cuts[best := int(gains.argmax())], feature)
    if not by_value:
        return gains[best], (f"{name} is at most {cut}", f"{name} is above {cut}"), sides[:, best]
    if " is " in name and set(distinct) == {0, 1}:
        denied = name.replace(" is ", " is not ", 1)
        return gains[best], (name, denied) if cuts[best] else (denied, name), sides[:, best]
    other = _text(distinct[distinct != cuts[best]][0], feature) if len(distinct) == 2 else f"not {cut}"
    return gains[best], (f"{name} is {cut}", f"{name} is {other}"), sides[:, best]


def _round_cuts(values: np.ndarray) -> np.ndarray:
    """Quantiles, to as few digits as tell them apart."""
    cuts = np.quantile(values.astype(np.float64), np.linspace(0, 1, _CUTS + 2)[1:-1], method="lower")
    width = float(cuts[-_CUTS // 4] - cuts[_CUTS // 4]) or float(np.ptp(values))
    return np.unique(cuts.round(math.ceil(-math.log10(width / _CUTS))))


def _text(number: float, feature: Feature) -> str:
    if feature.labels:
        return ("blank", *feature.labels)[int(number)]
    return np.format_float_positional(np.float32(number) + np.float32(0), trim="-")
