"""Actions and their probabilities out of the columns that hold them, and the numbers and labels of any column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.labels import distinct_labels
from action_gap.data.formats.tables.source import is_text
from action_gap.data.reading import match_key, numbered_names
from action_gap.errors import DataError
from action_gap.spec import MAX_ACTIONS, listing, refuse_above

_LARGEST = float(np.finfo(np.float32).max)
_FEW, _FEW_OFFERS = 64, 12
FINITE = "It must be a finite number that fits in float32. Correct or remove the row."
OBSERVATION_PREFIX = re.compile(r"^(obs|observations?)([_.]|$)", re.IGNORECASE)
_ACTION_PREFIX = re.compile(r"^actions?([_.]|$)", re.IGNORECASE)


def too_large(values: np.ndarray) -> np.ndarray:
    return (values > _LARGEST) | (values < -_LARGEST)


@dataclass(frozen=True)
class LoggedActions:
    """Numbers [N, A], or indices [N] into `labels`. `missing` [N] marks the rows that have none."""

    values: np.ndarray
    missing: np.ndarray
    names: Sequence[str] = ()
    labels: np.ndarray | None = None


def read_actions(
    columns: Sequence[Cells], names: Mapping[str, str], discrete: bool | None, known: Sequence[str] = ()
) -> LoggedActions:
    """Where earlier rows had `known` labels, these have labels too, whatever they look like."""
    columns = columns if known else [_as_action(cells, discrete) for cells in columns]
    if discrete is not False and (known or any(_are_words(cells, discrete) for cells in columns)):
        return _labelled(columns, known)
    parts = [cells.numbers() for cells in columns]
    values = side_by_side(parts, np.result_type(*parts, np.float32))
    missing = np.isnan(values).all(axis=1)
    for cells, part in zip(columns, parts, strict=True):
        part = part.reshape(len(part), -1)
        cells.refuse_any(np.isnan(part) & ~missing[:, None] | too_large(part), FINITE)
    names_of = stems(list(names.values()), _ACTION_PREFIX)
    numbered = [numbered_names(stem, part[0].size) for stem, part in zip(names_of, parts, strict=True)]
    return LoggedActions(values, missing, [name for own in numbered for name in own])


def _as_action(cells: Cells, discrete: bool | None) -> Cells:
    """A few offers such as 10% and 20% stay labels: as plain fractions, they would pass for a continuous action."""
    if discrete is None and is_text(cells.column) and cells.seems_numeric() and cells.unit:
        count, values = len(cells.labels()[0]), cells.numbers_or_nan()
        if count <= min(_FEW_OFFERS, len(values) / 2) and np.nansum(values % 1):
            return cells
    return cells.respelt()


def _labelled(columns: Sequence[Cells], known: Sequence[str]) -> LoggedActions:
    """Several columns make one label, such as "drill | 2"."""
    parts = known if len(columns) == 1 else [part for label in known for part in label.split(" | ")]
    as_codes = len(columns) > 1 or bool(known)
    found = [distinct_labels(cells, MAX_ACTIONS, "discrete actions", as_codes, parts) for cells in columns]
    codes = np.column_stack([own for _, own in found])
    missing = codes.max(axis=1) < 0
    if len(columns) == 1:
        return LoggedActions(codes[:, 0], missing, labels=np.array(found[0][0]))
    for cells, own in zip(columns, codes.T, strict=True):
        cells.refuse_any((own < 0) & ~missing, "The other action columns have one.")
    combinations, index = np.unique(codes[~missing], axis=0, return_inverse=True)
    refuse_above(len(combinations), MAX_ACTIONS, "combinations of the action columns")
    labels = [" | ".join(own[code] for (own, _), code in zip(found, each, strict=True)) for each in combinations]
    values = np.full(len(codes), -1)
    values[~missing] = np.argsort(np.argsort(labels))[index.ravel()]
    return LoggedActions(values, missing, labels=np.sort(labels))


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


def from_treatment(cells: Cells, actions: LoggedActions, treatment: str | int) -> np.ndarray:
    """The probability [N] of each logged action, from that of the `treatment`, which is one of two."""
    taken = np.unique(actions.values[~actions.missing])
    labels = [f"{value:.15g}" for value in taken] if actions.labels is None else actions.labels[taken].tolist()
    key = match_key(str(treatment))
    if actions.labels is None:  # a column of numbers may have been written as flags
        key = {"yes": "1", "true": "1", "no": "0", "false": "0"}.get(key, key.removesuffix(".0"))
    is_treatment = np.array([match_key(label) == key for label in labels], bool)
    if np.sum(~is_treatment) > 1 or actions.values.size != len(actions.missing):
        raise DataError(f"--prob-of must name one of two actions, and the actions are {listing(labels)}.")
    chances = cells.scalars().astype(np.float64)
    return np.where(np.isin(actions.values.ravel(), taken[is_treatment]), chances, 1 - chances)


def _are_words(cells: Cells, discrete: bool | None) -> bool:
    """One stray word must not turn a column of numbers into labels."""
    if cells.name in cells.source.known_text:
        return True
    if _are_codes(cells, discrete) or (
        discrete and is_text(cells.column) and "none" in map(str.lower, cells.labels()[0])
    ):
        return True
    if not is_text(cells.column) or cells.are_plain_numbers():
        return False
    labels, _ = cells.labels()
    if {label.lower() for label in labels} <= {"true", "false"}:
        return False
    if len(labels) > _FEW and not discrete and cells.are_amounts().mean() > 0.5:
        return False
    is_number = cells.looks_numeric()
    if is_number.all():
        return any(re.fullmatch(r"0\d+", label) for label in labels)  # codes such as 007
    if not discrete and any(re.fullmatch(r"[-+.,\d]*\d", label) for label in labels):
        cells.refuse_any(~is_number, "Other actions are numbers. Correct it, or pass --discrete to take all as labels.")
    return True


def _are_codes(cells: Cells, discrete: bool | None) -> bool:
    """Whether numbers must stay as they are written, since floats would merge them or lose their digits."""
    is_countable = pa.types.is_integer(cells.column.type) or is_text(cells.column)
    if not is_countable or len(cells.column[:10_000].unique()) > (MAX_ACTIONS if discrete else _FEW):
        return False
    if any(re.fullmatch(r"-?\d{16,}", label) for label in cells.labels()[0]):
        return True
    if (twins := cells.merged_as_numbers()) and not discrete:
        raise DataError(
            f"Column {cells.name} has both {twins[0]} and {twins[1]}. Pass --discrete if they are different actions, "
            "or --continuous if they are the same amount."
        )
    return bool(twins)


def stems(names: Sequence[str], prefix: re.Pattern[str]) -> list[str]:
    """Names without the prefix that the dataset will add again, unless two would then be alike."""
    short = [prefix.sub("", name).replace(".", "_") for name in names]
    return short if len(set(short)) == len(short) and (len(short) == 1 or all(short)) else list(names)


def side_by_side(parts: Sequence[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """[N, D], stored by column as the dataset's file is."""
    return np.concatenate([part.reshape(len(part), -1).T for part in parts], dtype=dtype).T
