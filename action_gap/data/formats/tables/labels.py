"""The different actions or categories in a column, spelt as they were in earlier rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import FLAG_WORDS, Cells
from action_gap.data.formats.tables.source import is_text
from action_gap.data.import_options import ChoiceNeeded
from action_gap.data.spelling import bare, label_key
from action_gap.spec import refuse_above

# A short code's other spellings are slips while they have at most this share of its rows.
_MOST_SLIPS = 0.1


def matching(cells: Cells) -> Callable[[str], str]:
    """What a column's labels are matched by."""
    return bare if cells.source.case == "keep" else label_key


def distinct_labels(
    cells: Cells, limit: int, what: str, as_codes: bool = False, known: Sequence[str] = ()
) -> tuple[list[str], np.ndarray]:
    """A `known` label is spelt as before. With `as_codes`, among other numbers 20.0 is 20, and NaN is a blank."""
    if as_codes and pa.types.is_floating(cells.column.type):
        cells = cells.holding(_float_codes(cells.column))
    (written, codes), key = cells.labels(), matching(cells)
    spelt = {
        key(each): label
        for labels in (_respelt(cells, known), known)
        for each, label in zip(labels, known, strict=True)
    }
    if as_codes:
        written = [
            label if key(label) in spelt else each
            for label, each in zip(written, _respelt(cells, written), strict=True)
        ]
    are_numbers = as_codes and (not is_text(cells.column) or bool(_holding(cells, written).looks_numeric().all()))
    had_numbers = all(re.fullmatch(r"[-+.,\d]+", label) for label in known)

    def plain(label: str) -> str:
        if key(label) in spelt or not are_numbers:
            return spelt.get(key(label), label)
        if re.search(r"\d|^(true|false)$", label):
            return re.sub(r"(?<=\d)[.,]0$", "", label)
        return "" if had_numbers else label

    labels, codes = renamed(list(map(plain, written)), codes)
    labels, codes = in_one_case(cells, labels, codes)
    refuse_above(len(labels), limit, f"{what} in column {cells.name}")
    return labels, codes


def renamed(names: Sequence[str], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different ones of the labels' new `names`, and the `codes` [N] among those. An empty name is a blank."""
    labels = sorted(set(names) - {""})
    place = {label: index for index, label in enumerate(labels)}
    return labels, np.array([*(place.get(name, -1) for name in names), -1])[codes]


def in_one_case(
    cells: Cells, labels: list[str], codes: np.ndarray, only_words: bool = False
) -> tuple[list[str], np.ndarray]:
    """Spellings of one word become its usual one.

    Of codes such as a and A, one must be a rare slip, or else it asks. Among ids, `only_words` are merged.
    """
    groups, key = defaultdict(list), matching(cells)
    for code, label in enumerate(labels):
        groups[key(label)].append(code)
    if len(groups) == len(labels):
        return labels, codes
    names, counts = list(labels), np.bincount(codes[codes >= 0], minlength=len(labels))
    for group in (group for group in groups.values() if len(group) > 1):
        # Of those that are about as common, small letters sort last.
        usual = max((code for code in group if 2 * counts[code] >= counts[group].max()), key=labels.__getitem__)
        other = next(code for code in group if code != usual)
        is_doubtful = cells.source.case is None and not is_word([labels[code] for code in group])
        if cells.source.case is None and only_words and (is_doubtful or not all(is_typed(labels[c]) for c in group)):
            continue
        if is_doubtful and counts[usual] < (1 - _MOST_SLIPS) * counts[group].sum():
            ask_about_case(cells, int(np.argmax(codes == other)), labels[usual])
        note_merged(cells, is_doubtful)
        for code in group:
            names[code] = labels[usual]
    return renamed(names, codes)


def is_typed(text: str) -> bool:
    """As people type ann, Ann and ANN. Programs make ids such as aBc, in which the case counts."""
    return all(word in (word.lower(), word.upper(), word.title()) for word in text.split())


def is_word(spellings: Sequence[str]) -> bool:
    """Whether these, which differ only in case, are too long and too usual to be codes."""
    key = label_key(spellings[0])
    return key in FLAG_WORDS or (sum(map(str.isalpha, key)) > 2 and sum(not is_typed(each) for each in spellings) < 2)


def ask_about_case(cells: Cells, row: int, other: str) -> NoReturn:
    raise ChoiceNeeded(
        f"{cells.cell(row)} It is also written {other!r}.",
        {"those are the same": {"case": "ignore"}, "they differ": {"case": "keep"}},
    )


def note_merged(cells: Cells, is_doubtful: bool = False) -> None:
    told = f"In {cells.name}, labels that differ only in letter case are one. If they are not, pass --case keep."
    (cells.source.notes.caution if is_doubtful else cells.source.notes.append)(told)


def _holding(cells: Cells, labels: Sequence[str]) -> Cells:
    return cells.holding(pa.chunked_array([list(labels)], pa.string()))


def _respelt(cells: Cells, labels: Sequence[str]) -> list[str]:
    """So that $5 is 5, and 10% is 0.1, whichever of them came first."""
    return _holding(cells, labels).respelt().column.to_pylist()


def _float_codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow would write a large whole number with an exponent."""
    encoded = column.combine_chunks().dictionary_encode()
    texts = [np.format_float_positional(value, trim="-") for value in encoded.dictionary.to_numpy()]
    return pa.chunked_array([pa.array(texts, pa.string()).take(encoded.indices)])
