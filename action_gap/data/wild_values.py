"""A few values so far from all the others that they alone would decide a fit, such as one in the wrong unit."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from action_gap.data.columns import Columns, action_names, observation_names
from action_gap.data.episodes import episode_starts
from action_gap.spec import Spec

# The most that count as a few, and the values after them that show how heavy the tail is.
_FEW, _RUNNERS_UP, _FEWEST_RUNNERS_UP = 5, 30, 5
# How many times further out than the next they lie, and the chance of that under a power law fitted to the runners-up.
_OF_REWARDS, _OF_OTHERS = (10, 2e-3), (100, 1e-6)
# Sizes that people choose for a goal's bonus or a crash's penalty.
_BONUSES = np.outer([1, -1], [1, 2, 5, 10, 20, 25, 50, 100, 200, 250, 500]).ravel()
# Among many ends, one may be a crash, but only if it is under this many times further out than the rest.
_MANY_ENDS, _WORST_END = 30, 100
_SAMPLE = 10_000
_KEPT = np.dtype([("value", float), ("row", np.int64), ("is_last", bool), ("place", object)])


class Wild(NamedTuple):
    """`place` is that of the wildest of the `rows`, which `message` describes."""

    rows: list[int]
    place: str
    message: str


class _Tail:
    """One column's furthest values, and each part's count, median and sum of squares about that."""

    def __init__(self, is_reward: bool) -> None:
        self._is_reward, self._ends = is_reward, 0
        self._kept = np.empty(0, _KEPT)
        self._parts: list[tuple[int, float, float]] = []

    def add(self, values: np.ndarray, is_last: np.ndarray, first_row: int, where: Callable[[int], str] | None) -> None:
        centre = float(np.median(values[:: len(values) // _SAMPLE + 1]))
        distances = np.abs(values - centre, dtype=np.float64)
        if not np.isfinite(squares := float(np.square(distances).sum())):  # a fault of another kind
            return
        self._ends += int(is_last.sum())
        self._parts.append((len(values), centre, squares))
        # Sorting only what passes a sample's own runners-up saves sorting every row.
        floor = np.sort(distances[:: len(values) // _SAMPLE + 1])[-_FEW - _RUNNERS_UP :][0]
        rows = np.concatenate([np.flatnonzero(distances > floor), np.flatnonzero(distances == floor)[:_SAMPLE]])
        rows = rows[np.argsort(-distances[rows], kind="stable")[: _FEW + _RUNNERS_UP]]
        kept = np.zeros(len(rows), _KEPT)
        kept["value"], kept["row"], kept["is_last"], kept["place"] = values[rows], first_row + rows, is_last[rows], ""
        self._kept = np.concatenate([self._kept, kept])
        # To find a row's line is slow, and possible only while its part is at hand.
        if where and self.wild():
            self._kept["place"][-len(rows)] = where(int(rows[0]))

    def wild(self) -> Wild | None:
        if not self._parts:
            return None
        counts, centres, squares = np.array(self._parts).T
        centre = np.median(centres)
        kept = self._kept[np.argsort(-np.abs(self._kept["value"] - centre), kind="stable")]
        distances = np.abs(kept["value"] - centre)
        total = np.sum(squares + counts * (centres - centre) ** 2)
        if 2 * np.sum(distances[:_FEW] ** 2) <= total:
            return None
        least_ratio, rarest = _OF_REWARDS if self._is_reward else _OF_OTHERS
        for few in range(min(_FEW, int(counts.sum()) // 50 + 1), 0, -1):
            others = distances[few:][: min(_RUNNERS_UP, int(counts.sum()) // 4)]
            # Where nothing else varies, as with a sparse goal, there is nothing to compare with.
            if len(others := others[others > 0]) < _FEWEST_RUNNERS_UP:
                continue
            ratio, outweighs = distances[few - 1] / others[0], 2 * np.sum(distances[:few] ** 2) > total
            if ratio < least_ratio or not outweighs or _chance_of(ratio, others) > rarest:
                continue
            if self._is_reward and self._is_designed(kept[:few], kept[few:][: len(others)], centre, others[0]):
                continue
            message = (
                f"{kept['value'][0]:.6g} is {distances[0] / others[0]:,.0f} times as far from the median, "
                f"{centre:.6g}, as any ordinary value, and would outweigh all the other rows."
            )
            return Wild(sorted(kept["row"][:few].tolist()), kept["place"][0] or f"row {kept['row'][0]}", message)
        return None

    def _is_designed(self, few: np.ndarray, others: np.ndarray, centre: float, usual: float) -> bool:
        """Whether rewards are a round bonus, alone or on top of an ordinary one, or are what an unusual end pays."""
        offsets = few["value"] - centre
        is_bonus = np.isin(few["value"], _BONUSES) | (np.abs(offsets[:, None] - _BONUSES) <= usual).any(axis=1)
        may_be_crash = (np.abs(offsets) < _WORST_END * usual) & (others["is_last"].mean() < 0.5)
        return bool((is_bonus | few["is_last"] & (may_be_crash | (self._ends < _MANY_ENDS))).all())


def _chance_of(ratio: float, others: np.ndarray) -> float:
    """Under a power law, the logarithms of the largest values have exponential spacings (Hill 1975)."""
    spread = np.log(others / others[-1]).sum()
    return float((1 + math.log(ratio) / spread) ** (1 - len(others))) if spread else 0.0


class WildValues:
    """Looks through a dataset's parts, in order. Columns go by the names that a dataset gives them."""

    def __init__(self) -> None:
        self._tails: dict[str, _Tail] = {}
        self._rows = 0

    def add(self, columns: Columns, spec: Spec, where: Callable[[str, int], str] | None = None) -> None:
        """`where` names a row of a column."""
        named = {"reward": columns.reward}
        features = (
            () if spec.picture else zip(observation_names(spec), spec.features, columns.observation.T, strict=True)
        )
        named |= {name: values for name, feature, values in features if not feature.categories}
        if not spec.discrete:
            named |= dict(zip(action_names(spec), columns.action.reshape(len(columns), -1).T, strict=True))
        is_last = (columns.terminated == 1) & ~episode_starts(columns)
        for name, values in named.items():
            tail = self._tails.setdefault(name, _Tail(name == "reward"))
            tail.add(np.ascontiguousarray(values), is_last, self._rows, where and partial(where, name))
        self._rows += len(columns)

    def found(self) -> dict[str, Wild]:
        return {name: wild for name, tail in self._tails.items() if (wild := tail.wild())}
