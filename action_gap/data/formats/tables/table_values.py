"""Observations, actions and their probabilities out of the columns that hold them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from action_gap.data.formats.log_to_memory import note_rounding
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import is_text, match_key
from action_gap.data.notes import Notes
from action_gap.errors import DataError
from action_gap.spec import MAX_ACTIONS, MAX_CATEGORIES, MAX_FEATURES, Feature, listing, refuse_above

_LARGEST = float(np.finfo(np.float32).max)
FINITE = "It must be a finite number that fits in float32. Correct or remove the row."
_OBSERVATION_PREFIX = re.compile(r"^(obs|observations?)([_.]|$)", re.IGNORECASE)
_ACTION_PREFIX = re.compile(r"^actions?([_.]|$)", re.IGNORECASE)


def too_large(values: np.ndarray) -> np.ndarray:
    return np.abs(values) > _LARGEST


def read_numbers(columns: Sequence[Cells], read: Callable[[Cells], np.ndarray] = Cells.numbers) -> list[np.ndarray]:
    """Arrow converts text without the interpreter's lock, so columns go side by side."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(read, columns))


def _amounts(cells: Cells) -> np.ndarray:
    """An observation's numbers. A column with no number at all more likely holds categories than misspelt amounts."""
    try:
        return cells.numbers()
    except DataError:
        if is_text(cells.column) and (is_word := ~cells.looks_numeric()).any() and (is_word | cells.missing()).all():
            cells.refuse(
                int(is_word.argmax()),
                "That is not a number. If the column holds categories, name it in --categorical. If it holds "
                "amounts, write them without units or words.",
            )
        raise


def read_observations(
    columns: Sequence[Cells],
    following: Sequence[Cells],
    names: Mapping[str, str],
    categorical: Collection[str],
    notes: Notes,
) -> tuple[tuple[Feature, ...], np.ndarray, np.ndarray | None]:
    """The features, the observations [N, D], and the next ones if logged, NaN where a row lacks them."""
    refuse_above(len(columns), MAX_FEATURES, "observation features")
    if categorical and following and len(following) != len(columns):
        raise DataError("With --categorical, --next-obs needs one column for each of --obs.")
    partners = dict(zip((cells.name for cells in columns), following, strict=False))
    worded = {c.name for c in columns if c.name in categorical and is_text(c.column) and not c.looks_numeric().all()}
    worded |= {partners[name].name for name in worded if name in partners}
    numeric = [cells for cells in (*columns, *following) if cells.name not in worded]
    values = dict(zip((cells.name for cells in numeric), read_numbers(numeric, _amounts), strict=True))
    features: list[Feature] = []
    for cells, stem in zip(columns, _stems(list(names.values()), _OBSERVATION_PREFIX), strict=True):
        pair = [cells, partners[cells.name]] if cells.name in partners else [cells]
        if cells.name in worded:
            labels, indicators = _indicators(pair)
            values |= zip((member.name for member in pair), indicators, strict=True)
            features += [Feature(f"{stem}_{match_key(label)}".lstrip("_")) for label in labels]
        else:
            span = _span(pair, values) if cells.name in categorical else (None, 0)
            features += [Feature(name, *span) for name in _numbered(stem, values[cells.name])]
        refuse_above(len(features), MAX_FEATURES, "observation features")
        if not (values[cells.name].min() >= -_LARGEST and values[cells.name].max() <= _LARGEST):
            cells.refuse_any(np.isnan(values[cells.name]) | too_large(values[cells.name]), FINITE)
    note_rounding([values[cells.name] for cells in columns], [feature.name for feature in features], notes)
    observations = _side_by_side([values[cells.name] for cells in columns], np.float32)
    if not following:
        return tuple(features), observations, None
    with np.errstate(over="ignore"):  # refused below, with the row
        reached = _side_by_side([values[cells.name] for cells in following], np.float32)
    if reached.shape != observations.shape:
        raise DataError(f"--obs gives {len(features)} features, and --next-obs {reached.shape[1]}. They must agree.")
    logged = ~np.isnan(reached).all(axis=1)
    for cells in following:
        own = values[cells.name].reshape(len(reached), -1)
        cells.refuse_any((np.isnan(own) | too_large(own)) & logged[:, None], FINITE)
    return tuple(features), observations, reached


@dataclass(frozen=True)
class LoggedActions:
    """Numbers [N, A], or indices [N] into `labels`. `missing` [N] marks the rows that have none."""

    values: np.ndarray
    missing: np.ndarray
    names: Sequence[str] = ()
    labels: np.ndarray | None = None


def read_actions(columns: Sequence[Cells], names: Mapping[str, str], discrete: bool | None) -> LoggedActions:
    if len(columns) == 1 and is_text(columns[0].column) and discrete is not False and _are_words(columns[0], discrete):
        labels, codes = _distinct_labels(columns[0], MAX_ACTIONS, "discrete actions")
        return LoggedActions(codes, codes < 0, labels=np.array(labels))
    parts = read_numbers(columns)
    values = _side_by_side(parts, np.result_type(*parts, np.float32))
    missing = np.isnan(values).all(axis=1)
    for cells, part in zip(columns, parts, strict=True):
        part = part.reshape(len(part), -1)
        cells.refuse_any(np.isnan(part) & ~missing[:, None] | too_large(part), FINITE)
    stems = _stems(list(names.values()), _ACTION_PREFIX)
    return LoggedActions(values, missing, [n for s, p in zip(stems, parts, strict=True) for n in _numbered(s, p)])


def read_probabilities(cells: Cells, actions: LoggedActions) -> np.ndarray:
    """The probability [N] of each logged action, which is picked out if each row lists them all."""
    values = cells.numbers().reshape(len(actions.missing), -1).astype(np.float64)
    if values.shape[1] == 1:
        return values[:, 0]
    index = np.nan_to_num(actions.values.reshape(len(values), -1))
    if actions.labels is not None or index.shape[1] > 1 or not np.isin(index, np.arange(values.shape[1])).all():
        raise DataError(
            f"Column {cells.name} lists {values.shape[1]} probabilities a row, so the actions must be numbered from 0 "
            f"to {values.shape[1] - 1}. Otherwise give the probability of the logged action alone."
        )
    return np.take_along_axis(values, index.astype(np.int64), axis=1)[:, 0]


def _are_words(cells: Cells, discrete: bool | None) -> bool:
    """One stray word must not turn a column of numbers into labels."""
    if cells.name in cells.source.known_text:
        return True
    if cells.are_plain_numbers():
        return False
    labels, _ = cells.labels()
    if {label.lower() for label in labels} <= {"true", "false"}:
        return False
    is_number = cells.looks_numeric()
    if is_number.all():
        return any(re.fullmatch(r"0\d+", label) for label in labels)  # codes such as 007
    if not discrete and any(re.fullmatch(r"[-+.,\d]*\d", label) for label in labels):
        cells.refuse_any(~is_number, "Other actions are numbers. Correct it, or pass --discrete to take all as labels.")
    return True


def _distinct_labels(cells: Cells, limit: int, what: str) -> tuple[list[str], np.ndarray]:
    labels, codes = cells.labels()
    refuse_above(len(labels), limit, f"{what} in column {cells.name}")
    seen: dict[str, str] = {}
    for code, label in enumerate(labels):
        letters = "".join(c for c in match_key(label) if not unicodedata.category(c).startswith("C"))
        if (other := seen.setdefault(letters.rstrip("."), label)) != label:
            cells.refuse(int(np.argmax(codes == code)), f"It is also written {other!r}. Use one spelling.")
    return labels, codes


def _indicators(pair: Sequence[Cells]) -> tuple[list[str], list[np.ndarray]]:
    """A 0-or-1 feature for each label, so that the features' names keep the labels."""
    found = [_distinct_labels(cells, MAX_FEATURES, "categories") for cells in pair]
    labels = sorted({label for own, _ in found for label in own})
    refuse_above(len(labels), MAX_FEATURES, f"categories in column {pair[0].name}")
    rows = np.vstack([np.eye(len(labels), dtype=np.float32), np.full(len(labels), np.nan, np.float32)])
    return labels, [rows[np.append(np.searchsorted(labels, own), -1).astype(int)[codes]] for own, codes in found]


def _span(pair: Sequence[Cells], values: Mapping[str, np.ndarray]) -> tuple[int | None, int]:
    for cells in pair:
        own = np.nan_to_num(values[cells.name])
        cells.refuse_any(
            (own != np.round(own)) | (np.abs(own) > 2**24), "A category is a word or a small whole number."
        )
    codes = np.concatenate([values[cells.name].ravel() for cells in pair])
    codes = codes[~np.isnan(codes)]
    low, high = (int(codes.min()), int(codes.max())) if len(codes) else (0, 0)
    refuse_above(high - low + 1, MAX_CATEGORIES, f"categories in {listing([cells.name for cells in pair])}")
    return high - low + 1, low


def _stems(names: Sequence[str], prefix: re.Pattern[str]) -> list[str]:
    """Names without the prefix that the dataset will add again, unless two would then be alike."""
    stems = [prefix.sub("", name).replace(".", "_") for name in names]
    return stems if len(set(stems)) == len(stems) and (len(stems) == 1 or all(stems)) else list(names)


def _numbered(stem: str, values: np.ndarray) -> list[str]:
    width = values[0].size
    return [stem] if stem and width == 1 else [f"{stem}_{index}" if stem else str(index) for index in range(width)]


def _side_by_side(parts: Sequence[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """[N, D], stored by column as the dataset's file is."""
    return np.concatenate([part.reshape(len(part), -1).T for part in parts], dtype=dtype).T
