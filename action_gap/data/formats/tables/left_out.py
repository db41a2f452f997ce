"""The rows that an import leaves out before it reads the rest: incomplete episodes, and those with a count of 0."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.episodes import positions
from action_gap.data.formats.log import Log, are_lone_decisions, stretch_starts, with_actions_moved_up
from action_gap.data.formats.tables import ordering, stages
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.counts import episode_counts
from action_gap.data.formats.tables.mapping import Roles
from action_gap.data.formats.tables.parsing import logged_actions
from action_gap.data.formats.tables.rewards import read_rewards
from action_gap.data.formats.tables.source import TableSource
from action_gap.data.formats.tables.table_values import LoggedActions
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import Reading
from action_gap.spec import listing

_LEVEL, _MOST_ACTIONS = 0.05, 64


class Decisions(NamedTuple):
    """In time order, [M] each: the table's `rows`, those that start an episode, and their actions."""

    rows: np.ndarray
    starts: np.ndarray
    actions: LoggedActions
    is_incomplete: np.ndarray


def without_left_out(
    source: TableSource, roles: Roles, options: ImportOptions, known: Reading, notes: Notes
) -> TableSource:
    """Whole episodes go. Any counts are then numbers, on every row."""
    if not (options.drop_incomplete or "count" in roles):
        return source
    found = decisions_of(source, roles, options, known)
    episode, first = np.cumsum(found.starts) - 1, np.flatnonzero(found.starts)
    counts, of_row = np.ones(len(first)), np.empty(len(source), np.int64)
    of_row[found.rows] = episode
    for name in roles.get("count", ()):
        counts = episode_counts(Cells(source, name), found.rows, found.starts)
        source = replace(source, columns=source.columns | {name: pa.chunked_array([counts[of_row]])})
        notes.tally("Left out {count} with a count of 0.", np.sum(counts[of_row] == 0), "row")
    is_lost = np.logical_or.reduceat(found.is_incomplete, first) & options.drop_incomplete
    if options.drop_incomplete:
        clusters = [Cells(source, name).labels()[1][found.rows[first]] for name in roles.get("cluster", ())]
        notes.survey(Losses).add(found, is_lost, counts, clusters[0] if clusters else np.full(len(first), -1))
    return source.take(np.flatnonzero((~is_lost & (counts > 0))[of_row]))


def decisions_of(source: TableSource, roles: Roles, options: ImportOptions, known: Reading) -> Decisions:
    """Only the columns that mark the episodes, the actions and the rewards are read."""
    cells = {role: [Cells(source, name) for name in names] for role, names in roles.items()}
    if options.stage:
        actions, count = stages.staged_actions(cells["action"], options, known), len(cells["action"])
        due = np.flatnonzero(stages.decisions_due(actions, count, options))
        units, actions = due // count, _at(actions, due)
        is_unpaid = np.isnan(stages.unit_rewards(cells, options, Notes()))[units]
        return Decisions(units, due % count == 0, actions, actions.missing | is_unpaid)
    actions, rewards = logged_actions(source, roles, options, known), read_rewards(cells, options, Notes())
    if are_lone_decisions(actions.missing, options):
        rows, starts, is_end_state = np.arange(len(source)), np.ones(len(source), bool), False
    else:
        rows, starts = _episodes(cells, actions.missing, rewards, options)
        actions, rewards, is_last = (
            _at(actions, np.roll(rows, -options.shift_actions)),
            rewards[rows],
            np.roll(starts, -1),
        )
        rewards = np.roll(rewards, -options.pays_late)
        is_end_state = is_last & ~starts & (options.pays_late | actions.missing & (np.nan_to_num(rewards) == 0))
    is_incomplete = (actions.missing | np.isnan(rewards)) & np.logical_not(is_end_state)
    for column in cells.get("outcome", ()):
        is_incomplete[starts] |= np.isnan(
            np.fmin.reduceat(column.scalars()[rows].astype(float), np.flatnonzero(starts))
        )
    return Decisions(rows, starts, replace(actions, missing=actions.missing | is_end_state), is_incomplete)


def _episodes(
    cells: stages.RoleCells, actionless: np.ndarray, rewards: np.ndarray, options: ImportOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The table's rows in time order, and those of them that start an episode."""
    order, _ = ordering.order_of(cells, actionless, None, options, Notes())
    rows = np.arange(len(rewards)) if order.rows is None else order.rows
    flags = [each.flags() == 1 for role in ("terminated", "truncated", "done") for each in cells.get(role, ())]
    is_flagged = np.any([np.zeros(len(rows), bool), *flags], axis=0)[rows]
    # A row without an action can only hold an end state if it comes last, and earned nothing.
    may_close = (actionless & (options.pays_late | (np.nan_to_num(rewards) == 0)))[rows]
    log = Log(
        observation=rows, action=rows, reward=rewards, truncated=is_flagged, ends=order.ends, actionless=may_close
    )
    log = with_actions_moved_up(log, Notes()) if options.shift_actions else log
    log = log if log.ends is None else replace(log, actionless=log.mask("actionless") & log.ends)
    return rows, stretch_starts(replace(log, counter=order.counter), options)[0]


def _at(actions: LoggedActions, rows: np.ndarray) -> LoggedActions:
    return replace(actions, values=actions.values[rows], missing=actions.missing[rows])


class Losses:
    """Whether the incomplete episodes took other actions than the rest did at the same step.

    It is the score test of each action against the others, which with one step is Pearson's chi-squared test. Its
    variance is taken over clusters, or episodes, where that is the larger.
    """

    def __init__(self) -> None:
        self._episodes = self._lost = self._actionless = 0.0
        self._has_steps = False
        # For each action: its decisions, those lost, the score, and its variance by rows and by clusters.
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(5))

    def add(self, found: Decisions, is_lost: np.ndarray, counts: np.ndarray, clusters: np.ndarray) -> None:
        """All are for each episode [E]. One whose cluster is -1 is independent, and so are its repeats."""
        episode = np.cumsum(found.starts) - 1
        rows = np.flatnonzero(~found.actions.missing & (counts[episode] > 0))
        self._episodes, self._lost = self._episodes + counts.sum(), self._lost + counts @ is_lost
        self._actionless += counts @ (is_lost & (np.bincount(episode[rows], minlength=len(counts)) == 0))
        self._has_steps |= not found.starts.all()
        if not len(rows):
            return
        step, episode = positions(found.starts)[rows], episode[rows]
        weights, lost, is_alone = counts[episode], is_lost[episode], clusters < 0

        def usual(flags: np.ndarray) -> np.ndarray:
            return (np.bincount(step, weights * flags) / np.bincount(step, weights).clip(1))[step]

        rate = usual(lost)
        for label, is_taken in _by_action(_at(found.actions, rows)).items():
            share = usual(is_taken)
            scores = np.bincount(episode, (is_taken - share) * (lost - rate), len(counts))
            by_clusters = np.sum(np.bincount(clusters[~is_alone], (counts * scores)[~is_alone]) ** 2)
            by_clusters += counts[is_alone] @ scores[is_alone] ** 2 * self._has_steps
            by_rows = weights @ (share * (1 - share) * rate * (1 - rate))
            self._sums[label] += weights @ is_taken, weights @ (is_taken & lost), counts @ scores, by_rows, by_clusters

    def judge(self, notes: Notes) -> None:
        units = "episodes" if self._has_steps else "rows"
        if not self._lost:
            notes.append(f"No {units} lack an action or a reward.")
            return
        told = f"Left out {self._lost:,.0f} of {self._episodes:,.0f} {units}, which lack an action or a reward."
        told += f" {self._actionless:,.0f} of them had no action at all." * bool(self._actionless)
        tested = [
            abs(score) / math.sqrt(max(variances)) for _, _, score, *variances in self._sums.values() if variances[0]
        ]
        if not tested:
            notes.append(f"{told} Whether the losses differ by action cannot be told.")
            return
        chance = min(math.erfc(max(tested) / math.sqrt(2)) * (len(tested) if len(tested) > 2 else 1), 1)
        shares = listing([f"{sums[1] / sums[0]:.1%} after {label}" for label, sums in sorted(self._sums.items())], 12)
        evidence = f"{shares} (p {'< 0.001' if chance < 0.001 else f'= {chance:.2g}'})"
        if chance < _LEVEL:
            notes.caution(f"{told} The losses differ by action: {evidence}. So the rest may give a biased effect.")
        else:
            notes.append(f"{told} The losses do not clearly differ by action: {evidence}.")


def _by_action(actions: LoggedActions) -> dict[str, np.ndarray]:
    """Flags [M] for each action or, if there are many, for the lower and the higher."""
    values = actions.values.reshape(len(actions.missing), -1)
    distinct, codes = np.unique(values, axis=0, return_inverse=True)
    if actions.labels is None and len(distinct) > _MOST_ACTIONS:
        is_high = values[:, 0] > np.median(values[:, 0])
        return {"a high action": is_high, "a low action": ~is_high}
    commonest = np.argsort(-np.bincount(codes.ravel()), kind="stable")[:_MOST_ACTIONS]
    labels = [
        " | ".join(f"{x:g}" for x in row) if actions.labels is None else actions.labels[row[0]] for row in distinct
    ]
    return {str(labels[code]): codes.ravel() == code for code in commonest}
