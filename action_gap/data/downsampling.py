"""Downsampling by irresolution: one row for each window of k environment steps."""

from collections.abc import Mapping
from dataclasses import MISSING, replace

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.episodes import continued, episode_starts, trace_ends
from action_gap.data.metadata import REDUCER, Metadata
from action_gap.data.tables import extra_column
from action_gap.errors import DataError, UsageError, warn
from action_gap.options import COUNT, FRACTION, one_of, option
from action_gap.spec import listing

MIXED = one_of("error", "first", "drop")
IRRESOLUTION_OPTION = option(MISSING, COUNT, "Environment steps in each window.")
GAMMA_OPTION = option(
    None,
    FRACTION,
    "Discount inside a window; give the one that you will fit with. [default: 1, or the one that the data used]",
)
MIXED_OPTION = option("error", MIXED, "For a window whose action changes: error, drop, or first to keep its first.")
# Added when rewards are discounted inside windows, so that episode returns can still be reported.
PLAIN_REWARD = "undiscounted_reward"


class Downsampler:
    """Call it on each part of a dataset, then `report` the mixed windows. `metadata` is the result's."""

    def __init__(
        self, metadata: Metadata, irresolution: int, gamma: float | None, mixed: str, reducers: Mapping[str, str]
    ) -> None:
        irresolution = COUNT.check("--irresolution", irresolution)
        self._mixed, self._gamma = MIXED.check("--mixed", mixed), _window_gamma(metadata, gamma)
        self._reducers = {name: REDUCER.check(f"The reducer of {name}", how) for name, how in reducers.items()}
        if metadata.cluster in reducers:
            raise UsageError(f"{metadata.cluster} labels the clusters, so it takes no reducer.")
        self._factor, remainder = divmod(irresolution, metadata.irresolution)
        if remainder:
            raise DataError(
                f"This data is already at irresolution {metadata.irresolution}, so it can only go to a multiple of "
                f"that, not to {irresolution}. Start from the original dataset."
            )
        self._given = self.metadata = replace(metadata, reducers={**metadata.reducers, **reducers})
        if self._factor > 1:
            self.metadata = replace(self._given, irresolution=irresolution, gamma=self._gamma)
        self._windows, self._mixed_windows, self._period = 0, 0, 0

    def __call__(self, columns: Columns) -> Columns:
        if unknown := [name for name in self._reducers if name not in columns.extras]:
            raise UsageError(f"There is no extra column {unknown[0]} to reduce. Extras: {listing([*columns.extras])}.")
        if self._factor == 1:
            return columns
        starts = (columns.step % self._factor == 0) | np.roll(trace_ends(columns), 1)
        first, changes = np.flatnonzero(starts), _action_changes(columns)
        is_mixed = np.logical_or.reduceat(changes & ~starts, first)
        self._windows, self._mixed_windows = self._windows + len(first), self._mixed_windows + int(is_mixed.sum())
        self._period = int(np.gcd.reduce(columns.step[changes], initial=self._period))
        windows = _reduce(columns, self._given, starts, self._gamma)
        windows = replace(windows, step=_window_steps(columns, first, self._factor))
        return windows.take(np.flatnonzero(~is_mixed)) if self._mixed == "drop" else windows

    def report(self) -> None:
        if not self._mixed_windows:
            return
        irresolution, count = self.metadata.irresolution, self._mixed_windows
        share = f"{count / self._windows:.1%} of windows ({count:,} of {self._windows:,})"
        problem = f"At irresolution {irresolution}, {share} mix different actions"
        if self._mixed == "error" or (self._mixed == "drop" and count == self._windows):
            exact = listing(_divisors(self._period, self._given), 24)
            raise DataError(
                f"{problem}; this data downsamples exactly at {exact}. Use one of those, "
                f"--mixed first or drop, data from `gen-dataset --hold {irresolution}`, or `fit --algo pfqi`."
            )
        outcome = "dropped" if self._mixed == "drop" else "credited to their first action, so values will be biased"
        warn(f"{problem}. They were {outcome}.")


def exact_irresolutions(columns: Columns, metadata: Metadata) -> list[int] | None:
    """Every k at which no window mixes actions. None if all do, because no action ever changes."""
    period = int(np.gcd.reduce(columns.step[_action_changes(columns)]))
    return _divisors(period, metadata) if period else None


def _divisors(period: int, metadata: Metadata) -> list[int]:
    small = [factor for factor in range(1, int(period**0.5) + 1) if period % factor == 0]
    return sorted({metadata.irresolution * factor for low in small for factor in (low, period // low)})


def decision_rows(steps: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Rows at which the behaviour policy chose, rather than held, its action."""
    return steps * metadata.irresolution % metadata.hold == 0


def per_row_probabilities(columns: Columns, metadata: Metadata) -> Columns:
    """Restate `action_prob` for a hold of 1, where every row counts: a held action was certain."""
    if "action_prob" not in columns.extras:
        return columns
    logged = _floats("action_prob", columns.extras["action_prob"])
    restated = extra_column("action_prob", np.where(decision_rows(columns.step, metadata), logged, 1.0))
    return replace(columns, extras={**columns.extras, "action_prob": restated})


def _window_gamma(metadata: Metadata, gamma: float | None) -> float:
    if gamma is None:
        return 1.0 if metadata.gamma is None else metadata.gamma
    gamma = FRACTION.check("--gamma", gamma)
    metadata.refuse_other_gamma(gamma)
    return float(gamma)


def _action_changes(columns: Columns) -> np.ndarray:
    """Rows whose action differs from that of the step before."""
    actions = columns.action.reshape(len(columns), -1)
    return np.append(False, (actions[1:] != actions[:-1]).any(axis=1) & ~trace_ends(columns)[:-1])


def _reduce(columns: Columns, metadata: Metadata, starts: np.ndarray, gamma: float) -> Columns:
    first = np.flatnonzero(starts)
    last = np.append(first[1:], len(columns)) - 1
    elapsed = np.cumsum(columns.duration) - columns.duration
    elapsed -= elapsed[first][np.cumsum(starts) - 1]
    reducers = {PLAIN_REWARD: "sum", **metadata.reducers}
    extras = {}
    for name, column in columns.extras.items():
        if name == "action_prob" and name not in reducers:
            # Rows inside a held decision repeat its probability, so only rows that decide are multiplied.
            factors = np.where(starts | decision_rows(columns.step, metadata), _floats(name, column), 1.0)
            extras[name] = extra_column(name, np.multiply.reduceat(factors, first))
        else:
            extras[name] = _reduce_extra(name, column, reducers.get(name, "first"), first, last)
    if gamma != 1 and PLAIN_REWARD not in extras:
        extras[PLAIN_REWARD] = extra_column(PLAIN_REWARD, np.add.reduceat(columns.reward, first))
    return Columns(
        episode=columns.episode[first],
        step=columns.step[first],
        observation=columns.observation[first],
        action=columns.action[first],
        reward=np.add.reduceat(columns.reward * gamma**elapsed, first),
        next_observation=columns.next_observation[last],
        terminated=columns.terminated[last],
        truncated=columns.truncated[last],
        duration=np.add.reduceat(columns.duration, first),
        extras=extras,
        allowed=None if columns.allowed is None else columns.allowed[first],
        next_allowed=None if columns.next_allowed is None else columns.next_allowed[last],
    )


def _window_steps(columns: Columns, first: np.ndarray, factor: int) -> np.ndarray:
    """Consecutive numbers, with a jump wherever rows were filtered out, so that the hole stays visible."""
    window = columns.step[first] // factor
    after_hole = ~np.roll(continued(columns), 1)[first]
    advance = np.maximum(np.diff(window, prepend=0), np.where(after_hole, 2, 1))
    total = np.cumsum(advance)
    opens_episode = episode_starts(columns)[first]
    return total + (window - total)[opens_episode][np.cumsum(opens_episode) - 1]


def _reduce_extra(
    name: str, column: pa.ChunkedArray, reducer: str, first: np.ndarray, last: np.ndarray
) -> pa.ChunkedArray:
    if reducer in ("first", "last"):
        return column.take(first if reducer == "first" else last)
    combine = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}[reducer]
    reduced = combine.reduceat(_floats(name, column), first)  # a null makes its whole window null
    return extra_column(name, reduced / (last - first + 1) if reducer == "mean" else reduced)


def _floats(name: str, column: pa.ChunkedArray) -> np.ndarray:
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowException as error:
        raise DataError(f"The extra column {name} is not numeric, so its reducer must be first or last.") from error
