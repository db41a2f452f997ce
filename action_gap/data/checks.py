"""`check`: every fault of a dataset, with its rows. Nothing is changed."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from action_gap.data import building, faults, formats, tables
from action_gap.data.columns import Columns
from action_gap.data.dataset import Dataset, common_irresolutions, part_count, read_unchecked
from action_gap.data.downsampling import exact_irresolutions
from action_gap.data.episodes import episode_starts
from action_gap.data.faults import Finding, is_whole
from action_gap.data.formats.importing import is_foreign
from action_gap.data.formats.screening import trust_note
from action_gap.data.import_options import ChoiceNeeded
from action_gap.data.memory import Memory
from action_gap.data.metadata import Metadata, from_json, has_masks
from action_gap.data.stated_chances import StatedChances
from action_gap.data.wild_values import WildValues
from action_gap.errors import ActionGapWarning, DataError, UsageError
from action_gap.files import PathLike
from action_gap.spec import DiscreteActions, Spec, listing

if TYPE_CHECKING:
    import pandas as pd

# An action is rare below this share of what an even spread would give it.
_RARE = 0.05
_LEAST_TIME_LIMITS = 5

Parts = Callable[[], Iterator[Columns]]


@dataclass(frozen=True)
class CheckReport:
    """What `check_dataset` found.

    Attributes:
        rows: The number of rows.
        episodes: The number of episodes.
        findings: The errors, and then the warnings.
        exact_irresolutions: The irresolutions at which no window mixes actions. It is None if all are exact, and empty
            if faulty steps or actions hide the answer.
    """

    rows: int
    episodes: int
    findings: list[Finding]
    exact_irresolutions: list[int] | None

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        """The report as `check --json` prints it."""
        return {"ok": self.ok, **vars(self), "findings": [vars(finding) for finding in self.findings]}


def check_dataset(dataset: "Memory | PathLike | pd.DataFrame") -> CheckReport:
    """List a dataset's faults, even if it is too faulty to load. Nothing is changed.

    The errors are values that are not finite or not valid, actions that are out of bounds or forbidden, a row that
    allows no action, an `action_prob` that is impossible or that the actions contradict, wild values (a warning in
    generated data), duplicate steps, flags inside episodes, and a next observation that is not the following row's.

    The warnings are missing steps and end states, next masks that are unknown or not the following row's, rare actions,
    time limits logged as terminations, end states logged after a reset, and jumps that look like resets. The last is a
    guess: a reset to a nearby state passes, and a collision may be listed. Pictures are not searched for resets or wild
    values.

    Args:
        dataset: A path, a `Memory` or a DataFrame. Another tool's file is first imported with no options.
    """
    parts, spec, metadata = _unvalidated(dataset)
    survey = _Survey(spec, metadata)
    with np.errstate(all="ignore"):
        for columns in parts():
            survey.add(columns)
    findings = [*survey.findings.values(), *survey.rare_actions(parts), *survey.time_limits(), *survey.doubts()]
    return CheckReport(
        rows=survey.rows,
        episodes=survey.episodes,
        findings=sorted(findings, key=lambda finding: finding.severity),
        exact_irresolutions=common_irresolutions(survey.exact),
    )


class _Survey:
    """Gathers the parts' findings, and what is needed for those that only the whole dataset shows."""

    def __init__(self, spec: Spec, metadata: Metadata) -> None:
        self._spec, self._metadata = spec, metadata
        self.rows, self.episodes = 0, 0
        self.findings: dict[tuple[str, str], Finding] = {}
        self.exact: list[list[int] | None] = []
        self._action_counts = np.zeros(spec.actions.count if isinstance(spec.actions, DiscreteActions) else 0, int)
        self._longest, self._any_truncated = 0, False
        self._longest_ends: list[int] = []
        self._wild, self._chances = WildValues(), StatedChances()

    def add(self, columns: Columns) -> None:
        if not len(columns):
            raise DataError("The dataset has no rows.")
        columns = replace(columns, action=columns.action.reshape(len(columns), -1))
        if not self._spec.picture:
            left, reached = (
                each.astype(np.float32, copy=False) for each in (columns.observation, columns.next_observation)
            )
            columns = replace(columns, observation=left, next_observation=reached)
        checks = (faults.action_faults, faults.mask_faults, faults.probability_faults)
        found = [*faults.value_faults(columns, self._spec, bool(self._metadata.time_unit))]
        found += [finding for check in checks for finding in check(columns, self._spec)]
        timeline, order = _in_time_order(columns)
        if len(order):
            in_time = [*faults.boundary_faults(timeline), *faults.continuity_faults(timeline, self._spec)]
            in_time += faults.next_mask_faults(timeline)
            found += [replace(finding, rows=np.sort(order[finding.rows]).tolist()) for finding in in_time]
            self._note_lengths(timeline, self.rows + order)
            # A window of several decisions has no one action whose chance is known.
            if self._metadata.irresolution <= self._metadata.hold and "action_prob" in columns.extras:
                chances = {"action_prob": columns.extras["action_prob"].take(order)}
                self._chances.add(replace(timeline, extras=chances), self._spec)
        self._wild.add(columns, self._spec)
        is_hidden = len(order) < len(columns) or not np.isfinite(columns.action).all()
        is_hidden |= any(finding.kind == "duplicate_steps" for finding in found)
        self.exact.append([] if is_hidden else exact_irresolutions(timeline, self._metadata))
        for finding in found:
            kept = self.findings.setdefault((finding.kind, finding.message), replace(finding, rows=[]))
            kept.rows.extend(self.rows + row for row in finding.rows)
        if count := len(self._action_counts):
            actions = columns.action[:, 0]
            valid = is_whole(actions) & (actions >= 0) & (actions < count)
            self._action_counts += np.bincount(actions[valid].astype(np.int64), minlength=count)
        self.rows += len(columns)

    def _note_lengths(self, timeline: Columns, rows: np.ndarray) -> None:
        starts = episode_starts(timeline)
        lengths, ends = np.add.reduceat(timeline.duration, np.flatnonzero(starts)), np.roll(starts, -1)
        self.episodes += len(lengths)
        self._any_truncated |= bool(timeline.truncated.any())
        if lengths.max() > self._longest:
            self._longest, self._longest_ends = lengths.max(), []
        self._longest_ends += rows[ends][(lengths == self._longest) & timeline.terminated[ends]].tolist()

    def rare_actions(self, parts: Parts) -> Iterator[Finding]:
        counts = self._action_counts
        if (rare := np.flatnonzero(counts * len(counts) < _RARE * counts.sum())).size:
            values = self._spec.discrete_actions("A count of actions").values
            shown = listing([f"{values[index]} ({counts[index]:,} rows)" for index in rare])
            rows, first = [], 0
            for columns in parts() if counts[rare].any() else ():
                rows += (first + np.flatnonzero(np.isin(columns.action.ravel(), rare))).tolist()
                first += len(columns)
            message = f"Rarely or never taken: action {shown}. The data says little about their values."
            yield Finding("rare_actions", "warning", message, rows)

    def doubts(self) -> Iterator[Finding]:
        """What would stop an import, unless the user has vouched for its column."""
        notes = self._metadata.notes
        for column, wild in self._wild.found().items():
            if trust_note(column) not in notes:
                message = f"Column {column}: {wild.message} Correct it or, if it is real, import with --trust."
                # A simulator's values are real, though they still weigh on a fit.
                yield Finding("wild_values", "warning" if self._metadata.environment else "error", message, wild.rows)
        if (found := self._chances.found()) and trust_note("action_prob") not in notes:
            advice = f" If it is always that of action {found.treatment}, import again with --prob-of."
            message = f"Column action_prob {found.message}{advice * (found.treatment is not None)}"
            yield Finding("contradicted_action_prob", "error", message, [])

    def time_limits(self) -> Iterator[Finding]:
        many = len(self._longest_ends) >= max(_LEAST_TIME_LIMITS, self.episodes / 5)
        has_stages = self._metadata.reading and self._metadata.reading.arms  # which end with the last, by design
        if many and self._longest > 1 and not (self._any_truncated or has_stages):
            message = (
                f"Episodes terminate at exactly {self._longest:,} steps, and none runs longer. If that is a time "
                "limit, they were truncated: import again with --done and --horizon."
            )
            yield Finding("time_limit_as_termination", "warning", message, sorted(self._longest_ends))


def _in_time_order(columns: Columns) -> tuple[Columns, np.ndarray]:
    """The rows that can be placed in time, sorted, and where each came from."""
    placed = np.flatnonzero(is_whole(columns.episode) & is_whole(columns.step))
    order = placed[np.lexsort((columns.step[placed], columns.episode[placed]))]
    timeline = replace(columns, extras={}).take(order)
    timeline = replace(
        timeline,
        episode=timeline.episode.astype(np.int64),
        step=timeline.step.astype(np.int64),
        terminated=timeline.terminated == 1,
        truncated=timeline.truncated == 1,
    )
    return timeline, order


def _unvalidated(dataset: Any) -> tuple[Parts, Spec, Metadata]:
    if isinstance(dataset, Memory):
        return lambda: iter([dataset._columns]), dataset.spec, dataset.metadata
    if not isinstance(dataset, str | os.PathLike):
        if "actiongap" not in getattr(dataset, "attrs", {}):
            raise UsageError("Check takes a Memory, a path or a dataset's DataFrame. Import other tables first.")
        spec, metadata = from_json(dataset.attrs["actiongap"])
        masked = has_masks(dataset.attrs["actiongap"])
        return lambda: iter([tables.from_table(building.table_from_frame(dataset), spec, masked)]), spec, metadata
    if is_foreign(dataset):
        try:
            with warnings.catch_warnings(action="ignore", category=ActionGapWarning):  # they become findings
                return _unvalidated(formats.import_dataset(dataset))
        except (DataError, UsageError) as error:
            if isinstance(error, DataError) and not isinstance(error.__cause__, ChoiceNeeded):
                raise
            cause = f" {error.__cause__.cause}" if isinstance(error.__cause__, ChoiceNeeded) else ""
            raise DataError(
                f"{dataset} is not a dataset yet.{cause} Run `actiongap import` on it, then check that."
            ) from error
    stored = Dataset(dataset)
    return lambda: (read_unchecked(stored, index) for index in range(part_count(stored))), stored.spec, stored.metadata
