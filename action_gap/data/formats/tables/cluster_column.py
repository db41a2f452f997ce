"""The column of a table that labels its clusters: the one that is named, or an unused id that the rows depend on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from action_gap.data.columns import Columns
from action_gap.data.episodes import episode_starts
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.direction import may_be_clock
from action_gap.data.formats.tables.labels import in_one_case
from action_gap.data.formats.tables.mapping import NO_COLUMNS
from action_gap.data.formats.tables.source import TableSource, is_text
from action_gap.data.import_options import ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.reading import match_key
from action_gap.inference.folds import some_rows

_UNIT = (
    "person|people|patient|user|customer|cust|client|subject|subj|participant|respondent|member|student|pupil|child|"
    "employee|worker|driver|player|account|household|hh|family|site|cent(er|re)|clinic|hospital|ward|practice|doctor|"
    "physician|therapist|teacher|school|class(room)?|vill(age)?|community|city|county|district|store|shop|branch|firm|"
    "company|team|farm|plot|machine|device|vehicle|session|batch|unit|cluster"
)
_ID_NAME = re.compile(
    rf"(.*[_.])?(id|uu?id|guid)|id_.+|[psh]id|(.*_)?({_UNIT})[_.]?(id|no|nr|num|number|code|key|name)"
)
_TIME_NAME = re.compile(r"(^|_)(date|time|hour|minute|day|weekday|week|month|quarter|year|season|period|age)s?($|_)")
_CODE = re.compile(r"[^\W\d]+[-_ #]?\d+|[\da-f-]{16,}|.+@.+", re.IGNORECASE)
_AMOUNT = r"^[-+<>=$\x{20ac}\x{a3} ]*\d+([.,:]\d+| ?- ?\d{1,3}\b| ?[\pL%+]{1,6}$)"
# Fewer different values than these are a category, such as sex. The less a column looks like an id, the more it needs.
_FEWEST_IF_NAMED, _FEWEST_CODES, _FEWEST_OTHERWISE = 5, 10, 20
# Dependence is clear if no shuffle of the rows comes up to it, and it lies this many of their deviations above them.
_SHUFFLES, _CLEAR = 200, 5
_MOST_EPISODES, _MOST_ACTIONS = 50_000, 4
# Unordered ids have neighbours as unlike as any two, which is 1 on this scale. A smooth trend is near 0.
_LEAST_ROUGHNESS = 0.5


class _Candidate(NamedTuple):
    """`groups` [E] numbers each episode's label, or is -1. If they `may_measure`, they are in the labels' order."""

    name: str
    groups: np.ndarray
    is_named: bool
    may_measure: bool


def with_cluster_labels(columns: Columns, name: str, options: ImportOptions, notes: Notes) -> Columns:
    """Labels that differ only in spacing, invisible characters or a word's case become one, as episodes' ids do."""
    cells = _cells(columns.extras[name], name)
    if is_text(column := cells.column):
        cells = replace(cells, source=replace(cells.source, case=options.case, notes=notes))
        labels, codes = in_one_case(cells, *cells.labels(), only_words=True)
        column = pa.chunked_array([labels], pa.string()).take(pa.array(codes, mask=codes < 0))
    blank = column.is_null(nan_is_null=True).to_numpy() & episode_starts(columns)
    notes.tally("The cluster is blank for {count}. Each is a cluster of its own.", blank.sum(), "episode")
    return replace(columns, extras=columns.extras | {name: column})


def evident_cluster(columns: Columns, unused: Sequence[str], options: ImportOptions, notes: Notes) -> str | None:
    """The one of those extras that is an id, repeats over episodes, and on which actions or rewards clearly depend."""
    if (episode := np.cumsum(episode_starts(columns)) - 1)[-1] >= _MOST_EPISODES:
        columns = columns.take(np.flatnonzero(np.isin(episode, some_rows(episode[-1] + 1, _MOST_EPISODES, 0))))
    starts = episode_starts(columns)
    candidates = [each for name in unused if (each := _candidate(_cells(columns.extras[name], name), starts))]
    if options.discrete:  # a second name for the action is no cluster
        actions = columns.action.ravel()[starts]
        candidates = [each for each in candidates if not _is_one_to_one(each.groups, actions)]
    if not candidates:
        return None
    found, units, traits = None, np.arange(starts.sum()), _traits(columns, starts, bool(options.discrete))
    # People may be grouped in sites. A wider id counts if whole people, and not just their rows, depend on it.
    while clear := [(z, what, each) for each in candidates for z, what in _dependences(each, units, traits)]:
        found = max(clear, key=lambda dependence: dependence[0])
        units = found[2].groups
    if found:
        notes.append(
            f"{found[2].name} is taken as the cluster: it repeats, and the {found[1]} depend on it, so rows that share "
            f"it are not independent. --cluster {NO_COLUMNS} overrides this."
        )
        return found[2].name
    for each in (
        each for each in candidates if each.is_named and not each.may_measure and each.name != options.episode
    ):
        (notes.caution if options.horizon == 1 and not options.stage else notes.append)(
            f"{each.name} was not used. It repeats, but nothing clearly depends on it. If its rows are not "
            "independent, pass it as --cluster, or as --episode if they follow one another."
        )
    return None


def _cells(column: pa.ChunkedArray, name: str) -> Cells:
    return Cells(TableSource({name: column}, np.arange(len(column))), name)


def _candidate(cells: Cells, starts: np.ndarray) -> _Candidate | None:
    key, kind = match_key(cells.name), cells.column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    is_id = bool(_ID_NAME.fullmatch(key))
    is_named = is_id or bool(re.fullmatch(_UNIT, key))
    is_time = may_be_clock(key, None if is_named else cells.sample()) or (not is_named and _TIME_NAME.search(key))
    if is_time or not (is_number or is_text(cells.column)):
        return None
    if is_number:
        values = cells.scalars()
        if (np.nan_to_num(values) != np.nan_to_num(values).round()).any():
            return None
        codes, fewest = np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1]), _FEWEST_OTHERWISE
    else:
        if (codes := cells.column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()).max() < 0:
            return None
        head = _cells(cells.column[:1000], cells.name)
        if not is_named and head.starts_like(_AMOUNT):
            return None
        fewest = _FEWEST_CODES if all(map(_CODE.fullmatch, head.labels()[0])) else _FEWEST_OTHERWISE
    if ((codes != np.roll(codes, 1)) & ~starts).any():
        return None
    labelled = codes[starts & (codes >= 0)]
    count = len(np.unique(labelled))
    is_fit = _FEWEST_IF_NAMED <= count < len(labelled) if is_named else fewest <= count <= len(labelled) / 2
    return _Candidate(cells.name, codes[starts], is_named, is_number and not is_id) if is_fit else None


def _traits(columns: Columns, starts: np.ndarray, discrete: bool) -> list[tuple[str, np.ndarray]]:
    """Each episode's mean reward, and its share of each common action or its mean of each dimension."""
    actions, first = columns.action.reshape(len(columns), -1), np.flatnonzero(starts)
    if discrete:
        counts = np.bincount(actions[:, 0])
        actions = actions == np.argsort(-counts)[: min(len(counts) - 1, _MOST_ACTIONS)]
    rows = [("rewards", columns.reward), *(("actions", each) for each in actions.T[:_MOST_ACTIONS])]
    lengths = np.diff(first, append=len(columns))
    return [(what, np.add.reduceat(values.astype(np.float64), first) / lengths) for what, values in rows]


def _dependences(
    candidate: _Candidate, units: np.ndarray, traits: Sequence[tuple[str, np.ndarray]]
) -> Iterator[tuple[float, str]]:
    """How clearly each trait of the `units` [E] depends on a candidate whose groups are made of whole units."""
    known = np.flatnonzero((candidate.groups >= 0) & (units >= 0))
    _, first, index, sizes = np.unique(units[known], return_index=True, return_inverse=True, return_counts=True)
    groups = candidate.groups[known][first]
    if (groups[index] != candidate.groups[known]).any() or len(np.unique(groups)) == len(groups):
        return
    groups = np.unique(groups, return_inverse=True)[1]
    for what, values in traits:
        _, codes, counts = np.unique(np.bincount(index, values[known]) / sizes, return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[codes]
        if (z := _clarity(groups, ranks - ranks.mean(), candidate)) > _CLEAR:
            yield z, what


def _is_one_to_one(groups: np.ndarray, actions: np.ndarray) -> bool:
    return len(np.unique(groups)) == len(np.unique(actions)) == len(np.unique(groups * (actions.max() + 1) + actions))


def _clarity(groups: np.ndarray, ranks: np.ndarray, candidate: _Candidate) -> float:
    """Kruskal and Wallis's statistic of centred `ranks`, in deviations of its shuffled values. 0 if one reaches it.

    A measurement, such as an age, acts smoothly, whereas neighbouring ids are as unlike as any two. Without an id's
    name, only the differences between neighbours count, and not the largest two, as 0 may be a special value.
    """
    sizes, rng = np.bincount(groups), np.random.default_rng(0)
    weights = sizes[1:] * sizes[:-1] / (sizes[1:] + sizes[:-1])

    def between(values: np.ndarray) -> float:
        return float(np.sum(np.bincount(groups, values) ** 2 / sizes))

    def between_neighbours(values: np.ndarray) -> float:
        steps = np.sort(weights * np.diff(np.bincount(groups, values) / sizes) ** 2)
        return float(steps[: None if candidate.is_named else -2].sum())

    if candidate.may_measure and between_neighbours(ranks) < _LEAST_ROUGHNESS * between(ranks):
        return 0.0
    statistic = between_neighbours if candidate.may_measure and not candidate.is_named else between
    seen, shuffled = statistic(ranks), []
    for _ in range(_SHUFFLES):
        shuffled.append(statistic(rng.permutation(ranks)))
        if shuffled[-1] >= seen:
            return 0.0
    return float((seen - np.mean(shuffled)) / (np.std(shuffled) + 1e-9 * seen))
