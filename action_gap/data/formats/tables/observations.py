"""Features out of the columns that hold the observations: amounts, categories and blanks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from action_gap.data.episodes import positions
from action_gap.data.formats.log_to_memory import note_rounding
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.labels import distinct_labels, matching
from action_gap.data.formats.tables.source import is_text
from action_gap.data.formats.tables.table_values import (
    FINITE,
    OBSERVATION_PREFIX,
    side_by_side,
    stems,
    too_large,
)
from action_gap.data.notes import Notes
from action_gap.data.reading import Source, match_key
from action_gap.data.spelling import bare, label_key, plainest
from action_gap.errors import DataError
from action_gap.spec import MAX_CATEGORIES, MAX_FEATURES, Feature, coded_feature, listing, refuse_above

_BLANK = "Fill it in or remove the row, or import with --missing indicate or --missing carry."
# Whole numbers count as a range of categories while they fill this share of it. Postal codes do not.
_LEAST_FILLED, _SHORT_RANGE, _LARGEST_CODE = 0.05, 32, 2**24
# A feature for each word takes 8 bytes a word in every row. More words than this are one feature of codes.
_MOST_INDICATORS = 256
# Later amounts may be this many times the largest so far. One above 5 is more likely 5% than 500%.
_FURTHEST, _LARGEST_FRACTION = 1.5, 5


@dataclass(frozen=True)
class Observed:
    """`states` [N, D] and any `reached` ones are NaN where blank. The features of the `sources` are in their order."""

    sources: tuple[Source, ...]
    features: tuple[Feature, ...]
    states: np.ndarray
    reached: np.ndarray | None = None
    blurred: Sequence[str] = ()

    @classmethod
    def featureless(cls, rows: int) -> Self:
        return cls((), (Feature("constant"),), np.zeros((rows, 1), np.float32))

    def parts(self) -> list[tuple[Source, slice]]:
        ends = np.cumsum([len(source.names) for source in self.sources]).tolist()
        return [(source, slice(end - len(source.names), end)) for source, end in zip(self.sources, ends, strict=True)]


def read_observations(
    columns: Sequence[Cells],
    following: Sequence[Cells],
    names: Mapping[str, str],
    categorical: Collection[str],
    known: Mapping[str, Source],
    allows_blanks: bool,
    notes: Notes,
) -> Observed:
    """A column whose key is `known` is read as it was before, and has a feature for each earlier label too."""
    refuse_above(len(columns), MAX_FEATURES, "observation features")
    if categorical and following and len(following) != len(columns):
        raise DataError("With --categorical, --next-obs needs one column for each of --obs.")
    partners = dict(zip((cells.name for cells in columns), following, strict=False))
    pairs = [[cells, partners[cells.name]] if cells.name in partners else [cells] for cells in columns]
    earlier = [known.get(match_key(cells.name)) for cells in columns]
    worded = {
        cells.name
        for pair, before in zip(pairs, earlier, strict=True)
        if pair[0].name in categorical and _is_worded(pair, before)
        for cells in pair
    }
    values = {cells.name: _amounts(cells) for cells in (*columns, *following) if cells.name not in worded}
    features: list[Feature] = []
    sources = []
    for pair, before, stem in zip(pairs, earlier, stems(list(names.values()), OBSERVATION_PREFIX), strict=True):
        cells = pair[0]
        source = before or Source(cells.header, stem, values[cells.name][0].size if cells.name in values else 1)
        if cells.name in worded:
            source, labels, codes = _worded(source, pair, before is None)
            values |= {each.name: _marked(own, labels, source.coded) for each, own in zip(pair, codes, strict=True)}
        elif source.width > 1 and np.isnan(values[cells.name]).all():  # blanks do not show a list's length
            values[cells.name] = np.full((len(cells.source), source.width), np.nan)
        elif (width := values[cells.name][0].size) != source.width:
            raise DataError(f"Column {cells.name} has {width} values in each row, and had {source.width} before.")
        if cells.name not in worded:
            factor, source = _scale(cells, values[cells.name], source)
            values |= {each.name: np.round(values[each.name] * factor, 12) for each in pair if factor != 1}
        is_range = cells.name in categorical and cells.name not in worded
        span = _span(pair, values, source.fill or ()) if is_range else (None, 0)
        features += [coded_feature(name, labels) if source.coded else Feature(name, *span) for name in source.names]
        refuse_above(len(features), MAX_FEATURES, "observation features")
        _refuse_unusable(cells, values[cells.name], allows_blanks)
        sources.append(source)
    blurred = note_rounding([values[cells.name] for cells in columns], [feature.name for feature in features], notes)
    states = side_by_side([values[cells.name] for cells in columns], np.float32)
    found = Observed(tuple(sources), tuple(features), states, blurred=blurred)
    if not following:
        return found
    reached = side_by_side([values[cells.name] for cells in following], np.float32)
    if reached.shape != found.states.shape:
        raise DataError(f"--obs gives {len(features)} features, and --next-obs {reached.shape[1]}. They must agree.")
    is_logged = ~np.isnan(reached).all(axis=1)
    for cells in following:
        own = values[cells.name].reshape(len(reached), -1)
        _refuse_unusable(cells, np.where(is_logged[:, None], own, 0), allows_blanks)
    return replace(found, reached=reached)


def surveyed_source(
    pair: Sequence[Cells], stem: str, is_categorical: bool, before: Source | None, allows_blanks: bool
) -> Source:
    """How to read each piece of a column, from all its rows. `pair` is the column and any of its next values."""
    cells = pair[0]
    if is_categorical and _is_worded(pair, before):
        return _worded(before or Source(cells.header, stem), pair, before is None)[0]
    if before and (before.fill or not allows_blanks):
        return before
    values = _amounts(cells)
    cells.refuse_any(too_large(values), FINITE)
    source, values = before or Source(cells.header, stem, values[0].size), side_by_side([values], np.float32)
    return replace(source, fill=_fill(source, is_categorical, values)) if allows_blanks else source


def without_blanks(found: Observed, starts: np.ndarray | None, notes: Notes) -> Observed:
    """Rows are in time order. Given the rows that `starts` [N] episodes, a blank takes its episode's last reading.

    Any other blank gets its column's fill, and the column a feature that flags it.
    """
    states = _carried(found.states, starts, notes)
    reached = found.reached
    is_logged = None if reached is None else ~np.isnan(reached).all(axis=1, keepdims=True)
    if reached is not None and is_logged is not None:
        reached = np.where(np.isnan(reached) & is_logged & (starts is not None), states, reached)
    both, sources, features, flags = np.stack([states] if reached is None else [states, reached]), [], [], []
    for source, part in found.parts():
        is_blank = np.isnan(both[..., part])
        if is_logged is not None:
            is_blank[1] &= is_logged
        is_categorical = bool(found.features[part][0].categories)
        source = replace(source, fill=source.fill or _fill(source, is_categorical, found.states[:, part]))
        both[..., part] = np.where(is_blank, source.fill or 0.0, both[..., part])
        sources.append(source)
        if is_blank.any():
            features.append(Feature(source.flag))
            flags.append(is_blank.any(axis=2, keepdims=True))
            how = listing([f"{each:g}" for each in source.fill]) if source.fill else "no category"
            notes.append(f"Blanks in {source.column} are filled with {how}, and flagged by {source.flag}.")
    both = np.concatenate([both, *flags], axis=2, dtype=np.float32)
    reached = None if is_logged is None else np.where(is_logged, both[1], np.float32(np.nan))
    return Observed(tuple(sources), (*found.features, *features), both[0], reached, found.blurred)


def as_known_at(
    found: Observed, columns: Sequence[Cells], rows: np.ndarray, stages: np.ndarray, allows_blanks: bool
) -> Observed:
    """Those `rows` [M] as they were at their `stages` [M]. Until its own stage, a column holds its fill for all."""
    states, sources = found.states[rows], []
    for (source, part), cells in zip(found.parts(), columns, strict=True):
        if source.stage:
            is_categorical = bool(found.features[part][0].categories)
            source = replace(source, fill=source.fill or _fill(source, is_categorical, found.states[:, part]))
            states[stages < source.stage, part] = source.fill or 0.0
        if not allows_blanks and len(blank := rows[np.isnan(states[:, part]).any(axis=1)]):
            cells.refuse(blank[0], f"Stage {source.stage} needs it. Fill it in, or import with --missing indicate.")
        sources.append(source)
    return replace(found, sources=tuple(sources), states=states)


def _carried(states: np.ndarray, starts: np.ndarray | None, notes: Notes) -> np.ndarray:
    if starts is None:
        return states
    carried, rows = states.copy(), np.arange(len(states))
    for column in carried.T:
        column[:] = column[rows - positions(starts | ~np.isnan(column))]
    count = (np.isnan(states) & ~np.isnan(carried)).any(axis=1).sum()
    notes.tally("In {count}, a blank takes its episode's last reading.", count, "row")
    return carried


def _fill(source: Source, is_categorical: bool, values: np.ndarray) -> tuple[float, ...] | None:
    """The median, which is itself a logged value, or the commonest category."""
    if source.labels is not None or source.coded:
        return None
    known = [column[~np.isnan(column)] for column in values.T]
    if not all(map(len, known)):
        raise DataError(f"Column {source.column} is blank on every row. Leave it out of --obs.")
    if is_categorical:
        return tuple(
            float(codes[counts.argmax()]) for codes, counts in (np.unique(c, return_counts=True) for c in known)
        )
    return tuple(float(np.quantile(column, 0.5, method="lower")) for column in known)


def _refuse_unusable(cells: Cells, values: np.ndarray, allows_blanks: bool) -> None:
    if not too_large(np.nan_to_num([values.min(initial=0), values.max(initial=0)], nan=np.inf)).any():
        return
    cells.refuse_any(too_large(values), FINITE)
    if not allows_blanks:
        cells.refuse_any(np.isnan(values), _BLANK)


def _amounts(cells: Cells) -> np.ndarray:
    """An observation's numbers. A column with no number at all more likely holds categories than misspelt amounts."""
    try:
        return cells.numbers()
    except DataError:
        if (
            is_text(cells.column)
            and (is_word := ~(cells.looks_numeric() | cells.are_amounts())).any()
            and (is_word | cells.missing()).all()
        ):
            cells.refuse(
                int(is_word.argmax()),
                "That is not a number. If the column holds categories, name it in --categorical. If it holds "
                "amounts, write them without units or words.",
            )
        raise


def _scale(cells: Cells, values: np.ndarray, before: Source) -> tuple[int, Source]:
    """The factor that puts amounts in the terms of earlier rows, in which 12% may have been written 12."""
    if before.largest is None:
        largest = max(
            np.fmax.reduce(values, axis=None, initial=0), -float(np.fmin.reduce(values, axis=None, initial=0))
        )
        return 1, replace(before, unit=cells.unit, largest=float(largest) if np.isfinite(largest) else None)
    unit = cells.unit if before.unit is not None or not cells.has_stored_fractions else ""
    if unit == (before.unit or "") or not len(
        rows := np.flatnonzero(np.abs(values.reshape(len(values), -1)[:, 0]) > 0)
    ):
        return 1, before
    size, reach = np.median(np.abs(values[rows])), _FURTHEST * before.largest
    if unit and before.unit:
        cells.refuse(rows[0], f"Earlier rows were in {before.unit}. Convert these to that unit.")
    if before.unit == "%" and size > max(reach, 1):
        cells.refuse(rows[0], "Earlier rows were percentages. Write these with the sign too, as in 12%, or as 0.12.")
    if unit != "%" or 100 * size > reach:
        return 1, before
    if before.largest <= _LARGEST_FRACTION:
        cells.refuse(
            rows[0], "Earlier rows had no percent sign, and may have had 1% as 1 or as 0.01. Write these as they were."
        )
    cells.source.notes.append(f"Earlier rows had {cells.name} in percent, with no sign, so there 12% is 12.")
    return 100, before


def _is_worded(pair: Sequence[Cells], before: Source | None) -> bool:
    return _are_labels(pair) if before is None else before.labels is not None or before.coded


def _are_labels(pair: Sequence[Cells]) -> bool:
    """Whether categories are words, or numbers that are only names, as opposed to a range of small whole numbers."""
    if pair[0].holds_lists():
        return False
    pair = [cells.respelt() for cells in pair]
    if (is_text(pair[0].column) and not pair[0].looks_numeric().all()) or pair[0].merged_as_numbers():
        return True
    codes = np.unique(np.concatenate([cells.scalars().astype(np.float64) for cells in pair]))
    if not len(codes := codes[~np.isnan(codes)]):
        return False
    is_range = np.ptp(codes) < max(len(codes) / _LEAST_FILLED, _SHORT_RANGE)
    return not (is_range and (codes == codes.round()).all() and np.abs(codes).max() <= _LARGEST_CODE)


def _worded(source: Source, pair: Sequence[Cells], is_new: bool) -> tuple[Source, list[str], list[np.ndarray]]:
    """The labels, and each row's index [N] among them or -1. Only a column that `is_new` can become one of codes."""
    found = [distinct_labels(cells, MAX_FEATURES, "categories", True, source.labels or ()) for cells in pair]
    spellings = [*plainest(label for own, _ in found for label in own).values(), *(source.labels or ())]
    key = matching(pair[0])
    labels = sorted({key(label): label for label in spellings}.values())
    refuse_above(len(labels), MAX_FEATURES, f"categories in column {pair[0].name}")
    if not labels and is_new:
        raise DataError(f"Column {pair[0].name} is blank on every row. Leave it out of --obs.")
    place = {key(label): index for index, label in enumerate(labels)}
    codes = [np.array([*(place[key(label)] for label in own), -1])[indices] for own, indices in found]
    if source.coded or (is_new and len(labels) > _MOST_INDICATORS):
        if len(set(map(label_key, labels))) < len(labels):
            raise DataError(
                f"Over {_MOST_INDICATORS} categories in {pair[0].name} cannot differ by case alone. Rename some."
            )
        return replace(source, coded=True), labels or [""], codes
    return (
        replace(source, labels=tuple(labels), cased=source.cased or (key is bare and not source.labels)),
        labels,
        codes,
    )


def _marked(codes: np.ndarray, labels: Sequence[str], coded: bool) -> np.ndarray:
    """A 0-or-1 feature for each label, so that the features' names keep the labels, or else the codes from 1 on."""
    values = (codes[:, None] + 1 if coded else codes[:, None] == np.arange(len(labels))).astype(np.float32)
    values[codes < 0] = np.nan
    return values


def _span(pair: Sequence[Cells], values: Mapping[str, np.ndarray], fill: Sequence[float]) -> tuple[int | None, int]:
    for cells in pair:
        own = np.nan_to_num(values[cells.name])
        is_odd = (own != np.round(own)) | (np.abs(own) > _LARGEST_CODE)
        cells.refuse_any(is_odd, "This column's categories are small whole numbers.")
    codes = np.concatenate([fill, *(values[cells.name].ravel() for cells in pair)])
    codes = codes[~np.isnan(codes)]
    low, high = (int(codes.min()), int(codes.max())) if len(codes) else (0, 0)
    refuse_above(high - low + 1, MAX_CATEGORIES, f"categories in {listing([cells.name for cells in pair])}")
    return high - low + 1, low
