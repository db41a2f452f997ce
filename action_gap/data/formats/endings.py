"""Whether a log's open ends can be taken as truncations, or depend on what happened and so may be real ends."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from action_gap.data.columns import Columns
from action_gap.data.episodes import continued, episode_starts, positions
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes, counted
from action_gap.data.transitions import lacks_next_state
from action_gap.spec import DiscreteActions, Spec

_FALSE_ALARMS = 1e-3
# The least ratio of odds that matters, for each thing that ends may depend on.
_LEAST_ODDS = {"action": 1.1, "reward": 1.5, "action and state": 1.5, "state": 2.0}
_QUANTILES = 0.02, 0.1, 0.5, 0.9, 0.98
_MOST_ENDS, _MOST_ROWS, _MOST_FEATURES, _MOST_ACTIONS, _MOST_PAIRED = 5_000, 50_000, 64, 16, 4
# A row whose end state is logged still has a target, so a handful of such ends is only worth a warning.
_FEWEST_KEPT = 25
# Episodes that are all over at so late a step have more likely met a time limit than an end of their own.
_SHORTEST_LIMIT, _FEWEST_AT_LIMIT = 50, 5
_HOLD_REWARD = "The rewards on episodes' last rows are unlike the others"

Marks = Iterator[tuple[Any, np.ndarray]]


class Endings:
    """Looks through a source's pieces. An end is open if it is not terminated."""

    def __init__(self) -> None:
        # For a cause and a mark on rows: the ends, how many have the mark, and how many would by chance.
        self._counts: dict[tuple[str, str, Any], np.ndarray] = defaultdict(lambda: np.zeros(3))
        self._tails: list[np.ndarray] = []
        self._lengths: list[np.ndarray] = []
        self._other_rewards: list[np.ndarray] = []
        self._rows = self._terminated = self._dropped = self._flagged = 0

    def add(self, columns: Columns, spec: Spec, names: Sequence[str], unflagged: np.ndarray) -> None:
        """`names` are the features' columns. The ends that are `unflagged` [N] were only assumed to be truncated."""
        starts = episode_starts(columns)
        is_last, is_dropped = np.roll(starts, -1), lacks_next_state(columns)
        is_open = is_last & (unflagged | is_dropped)
        rows = np.flatnonzero(is_open)
        self._rows += len(columns)
        self._terminated += int(columns.terminated[is_last].sum())
        self._dropped += int(is_dropped[rows].sum())
        self._flagged += int((~unflagged[rows]).sum())
        self._lengths.append(np.column_stack([columns.step[is_last] + 1, is_open[is_last]]))
        back = np.arange(4)
        is_inside = back <= positions(starts)[rows, None]
        self._tails.append(np.where(is_inside, columns.reward[(rows[:, None] - back).clip(0)], np.nan))
        if len(others := columns.reward[~is_open]):
            sample = np.random.default_rng(0).choice(others, _MOST_ENDS)
            self._other_rewards.append(np.append(sample, [others.min(), others.max()]))
        if unflagged.any():
            self._compare(columns, spec, names, unflagged, unflagged | ~is_last)

    def add_gaps(self, columns: Columns, spec: Spec) -> None:
        """In place of `add`, for the rows that lack a next state because the step count jumps after them."""
        is_inside = ~np.roll(episode_starts(columns), -1) & ~columns.terminated
        if (before_gap := is_inside & ~continued(columns) & lacks_next_state(columns)).any():
            self._compare(columns, spec, (), before_gap, is_inside)

    def gaps_depend_on(self) -> str | None:
        """The "action" or the "reward". Gaps that follow only from the state bias no value."""
        return next((cause for cause, _ in self._causes()), None)

    def _compare(
        self, columns: Columns, spec: Spec, names: Sequence[str], ends: np.ndarray, at_risk: np.ndarray
    ) -> None:
        """Each end is compared with the rows at its own step that go on, so that no drift over time misleads."""
        rows = np.flatnonzero(at_risk & np.isin(columns.step, columns.step[ends]))
        ended, going_on = rows[ends[rows]], rows[~ends[rows]]
        ended, draw = ended[np.isin(columns.step[ended], columns.step[going_on])], np.random.default_rng(0).permutation
        rows = np.concatenate([draw(ended)[:_MOST_ENDS], draw(going_on)[:_MOST_ROWS]])
        if not len(ended):
            return
        steps = np.unique(columns.step[rows], return_inverse=True)[1]
        is_end, hazards = ends[rows], _hazards(steps, ends[rows])

        def count(cause: str, name: str, marks: Marks, hazards: np.ndarray = hazards) -> None:
            informative = is_end & (hazards < 1)
            for key, mark in marks:
                found = informative.sum(), (informative & mark).sum(), hazards[mark & (hazards < 1)].sum()
                self._counts[cause, name, key] += found

        actions = list(_action_marks(columns.action[rows], spec))
        count("reward", "", _tail_marks(columns.reward[rows]))
        count("action", "", iter(actions))
        if not names:
            return
        before = np.flatnonzero(continued(columns)[:_MOST_ROWS])
        moves = (columns.observation[before + 1] != columns.observation[before]).any(axis=0)
        for index in np.argsort(~moves, kind="stable")[:_MOST_FEATURES]:
            values = columns.observation[rows, index]
            if moves[index] and not _is_clock(*columns.observation[[before, before + 1], index]):
                count("state", f"{names[index]}\0{index}", _tail_marks(values))
            is_high = values > values.mean()
            pairs = ((key, mark == is_high) for key, mark in actions[:_MOST_PAIRED])
            count("action and state", f"{names[index]}\0{index}", pairs, _hazards(2 * steps + is_high, is_end))

    def judge(self, options: ImportOptions, notes: Notes) -> None:
        lengths, is_open = np.concatenate(self._lengths).T
        longest, tails = int(lengths.max()), np.concatenate(self._tails)
        if options.ends == "truncated" or not len(tails):
            return
        if longest == 1 and self._dropped > 1:
            has_flags = self._flagged or self._terminated or options.horizon
            raise ChoiceNeeded(
                f"Every episode has one row. {self._dropped:,} of them lack a next state, and so a Bellman target.",
                {
                    "each row is a whole decision": {"ends": "all-terminated"} if has_flags else {"horizon": 1},
                    "only the recording stopped": {"ends": "truncated"},
                },
            )
        if not (cause := self._dependence() or _HOLD_REWARD * self._hold_reward(tails)):
            return
        loss = "be left out of Bellman targets" if self._dropped else "be valued as if more were earned after them"
        cause += f". Taken as truncated, {counted(len(tails), 'last row')} would {loss}."
        at_limit = lengths[is_open == 1] == longest
        is_handful = (np.sum(~at_limit) or len(tails)) < _FEWEST_KEPT
        if (options.ends and self._terminated) or (is_handful and not self._dropped):
            notes.caution(f"{cause} If they are real ends, say so with --ends, and any time limit with --horizon.")
            return
        is_limited = options.horizon is not None or self._flagged
        readings: dict[str, dict[str, Any]] = {}
        if 1 < at_limit.sum() < len(tails) and not self._flagged:
            when = f"ends before {longest:,} steps are real, and at {longest:,} only the recording stopped"
            readings[when] = {"horizon": longest, "ends": "terminated"}
        readings["nothing can be earned after any end"] = {"ends": "all-terminated" if is_limited else "terminated"}
        raise ChoiceNeeded(cause, readings | {"only the recording stopped at each of them": {"ends": "truncated"}})

    def refuse_done_at_limit(self) -> None:
        """For a source whose one flag marks both kinds of end, and that came without its time limit."""
        lengths = np.concatenate(self._lengths)[:, 0]
        longest, count = int(lengths.max()), int(np.sum(lengths == lengths.max()))
        if longest >= _SHORTEST_LIMIT and count >= _FEWEST_AT_LIMIT:
            raise ChoiceNeeded(
                f"{count:,} episodes are done at exactly {longest:,} steps, and none runs longer.",
                {"that is a time limit": {"horizon": longest}, "the task really ends there": {"ends": "terminated"}},
            )

    def _hold_reward(self, tails: np.ndarray) -> bool:
        """Whether several lie far outside the other rows' range, as a sale at the end does, or most of them differ."""
        if not self._other_rewards:
            return False
        others = np.concatenate(self._other_rewards)
        low, high = others.min(), others.max()
        beyond = np.sum((tails[:, 0] > high + (high - low)) | (tails[:, 0] < low - (high - low)))
        if beyond >= 3 and (low == high or (len(tails) / self._rows) ** beyond < 10 * _FALSE_ALARMS):
            return True
        return _jumps_at_the_end(tails, others)

    def _dependence(self) -> str:
        for cause, name in self._causes():
            column = f" ({name.rpartition(chr(0))[0]})" if name else ""
            return _HOLD_REWARD if cause == "reward" else f"Where episodes end depends on the {cause}{column}"
        return ""

    def _causes(self) -> Iterator[tuple[str, str]]:
        for cause, least in _LEAST_ODDS.items():
            tests = {key: counts for key, counts in self._counts.items() if key[0] == cause and counts[0]}
            for (_, name, _), (ends, marked, expected) in tests.items():
                odds = (marked + 0.5) / (ends - marked + 0.5) * (ends - expected + 0.5) / (expected + 0.5)
                if max(odds, 1 / odds) >= least and _is_surprising(ends, marked, expected, len(tests)):
                    yield cause, name


def _hazards(groups: np.ndarray, is_end: np.ndarray) -> np.ndarray:
    """The share [N] of the rows in each row's group that are ends."""
    return (np.bincount(groups, is_end) / np.bincount(groups).clip(1))[groups]


def _is_clock(values: np.ndarray, following: np.ndarray) -> bool:
    """Whether a feature's next value follows from its own, as an age's or a month's does. No action changes that."""
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    changes = following.astype(np.float64) - values
    is_steady = np.ptp(changes) <= 1e-3 * np.abs(changes).max()
    return bool(is_steady or (2 * len(first) <= len(values) and (following == following[first][codes]).all()))


def _tail_marks(values: np.ndarray) -> Marks:
    for share, cut in zip(_QUANTILES, np.quantile(values, _QUANTILES), strict=True):
        yield share, values < cut if share < 0.5 else values > cut
    for share in _QUANTILES[:2]:
        low, high = np.quantile(values, [share, 1 - share])
        yield -share, (values < low) | (values > high)
    yield "lowest", values == values.min()
    yield "highest", values == values.max()


def _action_marks(actions: np.ndarray, spec: Spec) -> Marks:
    if isinstance(spec.actions, DiscreteActions):
        commonest = np.argsort(-np.bincount(actions.ravel()), kind="stable")[:_MOST_ACTIONS]
        return ((spec.actions.values[index], actions.ravel() == index) for index in commonest)
    dimensions = actions.reshape(len(actions), -1).T[:_MOST_ACTIONS]
    return (((index, key), mark) for index, values in enumerate(dimensions) for key, mark in _tail_marks(values))


def _is_surprising(trials: float, count: float, expected: float, tests: int) -> bool:
    """By Hoeffding's (1963) bound, which holds however few the trials and however their chances differ."""
    sides = (count, expected), (trials - count, trials - expected)
    surprise = sum(seen * math.log(seen / max(usual, 1e-9)) for seen, usual in sides if seen)
    return surprise > math.log(2 * tests / _FALSE_ALARMS)


def _jumps_at_the_end(tails: np.ndarray, others: np.ndarray) -> bool:
    """Whether rewards, or their sizes, change at the last step far more than at those just before it.

    `tails` [E, 4] are each episode's last rewards, latest first, and NaN before its start. Those who got so far
    may have had unusual rewards until then, so the last must also differ from the `others`.
    """
    if not len(tails := tails[~np.isnan(tails[:, 1])]):
        return False
    centre = np.median(tails[:, 1])
    for values, usual in ((tails, others.mean()), (np.abs(tails - centre), np.abs(others - centre).mean())):
        changes = values[:, :-1] - values[:, 1:]
        last, *earlier = np.abs(np.nansum(changes, axis=0)) / (~np.isnan(changes)).sum(axis=0).clip(1)
        moved, rose = int(np.sum(changes[:, 0] != 0)), int(np.sum(changes[:, 0] > 0))
        is_large = max(3 * max(earlier), tails[:, 1].std() / 2) < last < 2 * abs(values[:, 0].mean() - usual)
        if is_large and _is_surprising(moved, rose, moved / 2, 2):
            return True
    return False
