"""One column's cells as numbers, flags or labels. What could be read two ways is refused, with its row."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.formats.limits import check_observation_shape
from action_gap.data.formats.tables.source import TableSource, blank_cells, is_text
from action_gap.data.reading import match_key
from action_gap.data.spelling import bare, plainest, without_stray_breaks
from action_gap.errors import DataError
from action_gap.spec import listing

_MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
FLAG_WORDS = {"true": 1.0, "yes": 1.0, "t": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "f": 0.0, "n": 0.0}
# As programs write numbers. 007 and 1e5 are more often ids.
_PLAIN_NUMBER = r"^-?((0|[1-9]\d{0,17})(\.\d+)?([eE][-+]\d+)?|inf)$"
_WHOLE = r"^-?(0|[1-9]\d{0,17})(\.0+)?$"
_ANY_NUMBER = r"^\[|^[-+(\x{2212}]?[.,]?\p{Nd}[\p{Nd}.,'\s\p{Zs}]*([eE][-+]?\d+)?[-)]?$"
_TRUTH = "(?i)^(true|false|yes|no)$"
# By the declared decimal mark. Until it is declared, only spaces are sure to group digits.
_THOUSANDS = {None: r"\p{Zs}", ".": r"[,'\p{Zs}]", ",": r"[.'\p{Zs}]"}
# Those that come along when a value is pasted from a page or a document.
_INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """True for a null too."""
    return pc.fill_null(pc.match_substring_regex(text, pattern), True).to_numpy()


def _all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    """Most columns that fail do so at once, which saves the pass over the rest."""
    return bool(_matches(text[:64], pattern).all() and _matches(text, pattern).all())


def _without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(pc.utf8_trim(text, f" {_INVISIBLE}"))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_MISSING_WORDS)), None, text)


def _trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Null where blank."""
    text = pc.utf8_trim_whitespace(text)
    is_empty = pc.equal(text, "")
    return pc.if_else(is_empty, None, text) if pc.any(is_empty).as_py() else text


def _first(column: pa.ChunkedArray) -> str:
    """The first text that is not missing, looking further only if need be."""
    for part in (column[:64], column):
        if len(present := _without_missing(part).drop_null()):
            return present[0].as_py()
    return ""


@dataclass(frozen=True)
class Cells:
    source: TableSource
    name: str

    @property
    def decimal(self) -> str | None:
        return self.source.decimal

    @property
    def header(self) -> str:
        return self.source.headers.get(self.name, self.name)

    @property
    def column(self) -> pa.ChunkedArray:
        return self.source.columns[self.name]

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        """The different texts as written, and each row's index among them."""
        return self.column.cast(pa.large_string()).dictionary_encode().combine_chunks()

    def _has_few_values(self) -> bool:
        """As actions often do. To find them is then quicker than to look at every cell."""
        return len(self.column[:1000].unique()) < 100

    def refuse(self, row: int, advice: str) -> NoReturn:
        value = self.column[int(row)].as_py()
        shown = "no value" if value is None else repr(value)[:60]
        raise DataError(f"Column {self.name} has {shown} at {self.source.where(row)}. {advice}")

    def refuse_any(self, bad: np.ndarray, advice: str) -> None:
        """`bad` is [N, ...]."""
        if bad.any():
            rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1))
            self.refuse(rows[0], advice + (f" There are {len(rows):,} such rows." if len(rows) > 1 else ""))

    def holds_lists(self) -> bool:
        return (
            _first(self.column).startswith("[") if is_text(self.column) else isinstance(self.column.type, _LIST_TYPES)
        )

    def numbers(self) -> np.ndarray:
        """[N], or [N, ...] from lists. NaN where missing. Words such as yes and no are 1 and 0."""
        if self.holds_lists():
            return self._lists()
        if is_text(self.column) and _first(self.column).lower() in FLAG_WORDS:
            return self._flag_values()
        return self._scalars(self.column)

    def scalars(self) -> np.ndarray:
        values = self.numbers()
        if values.size != len(values):
            raise DataError(f"Column {self.name} has {values[0].size} values in each row, and must have one.")
        return values.ravel()

    def flags(self) -> np.ndarray:
        """1 or 0 [N], and NaN where blank."""
        is_worded = is_text(self.column) and not self.holds_lists() and not self.label_codes()
        values = self._flag_values() if is_worded else self.scalars()
        self.refuse_any((values != 0) & (values != 1) & ~np.isnan(values), "A flag is true or false (1 or 0).")
        return values

    def labels(self) -> tuple[list[str], np.ndarray]:
        """The different texts in order, and each row's index [N] among them, or -1 where it is blank.

        Texts that are alike when `bare` are one. A tab or line break is a space, or nothing if that makes another text.
        """
        try:
            encoded = self._encoded
        except pa.ArrowException:
            self.refuse(0, "It must hold numbers or text.")
        written = without_stray_breaks(encoded.dictionary.to_pylist())
        texts = [unicodedata.normalize("NFC", " ".join(text.split())) for text in written]
        if (stripped := list(map(bare, texts))) != texts:
            spelt = plainest(texts) | {"": ""}
            texts = [spelt[text] for text in stripped]
        labels = sorted(set(texts) - {""})
        index = {label: position for position, label in enumerate(labels)}
        codes = np.array([*(index.get(text, -1) for text in texts), -1])
        return labels, codes.take(pc.fill_null(encoded.indices, -1).to_numpy())

    def exact_numbers(self, advice: str) -> np.ndarray:
        """[N], as integers if all are whole: those past 2**53, such as nanoseconds, must not pass through floats."""
        if is_text(self.column) and _all_match(self.column[:64], r"^\s*-?\d+\s*$"):
            with suppress(pa.ArrowInvalid):
                return pc.ascii_trim_whitespace(self.column).cast(pa.int64()).to_numpy()
        values = self.scalars() if self.holds_lists() else self._scalars(self.column, advice)
        is_whole = values.dtype.kind == "f" and (values == np.round(values)).all() and np.abs(values).max() < 2**53
        return values.astype(np.int64) if is_whole else values

    def cast(self, wanted: pa.DataType, advice: str) -> pa.ChunkedArray:
        return self._cast(_without_missing(self.column), wanted, advice)

    def starts_like(self, pattern: str) -> bool:
        """Whether the first cell with a value is text that matches."""
        return is_text(self.column) and bool(_matches(pa.chunked_array([[_first(self.column)]]), pattern)[0])

    def missing(self) -> np.ndarray:
        return _without_missing(self.column.cast(pa.large_string())).is_null().to_numpy()

    def blank(self) -> np.ndarray:
        """As `missing`, for a column of any type."""
        return self.missing() if is_text(self.column) else blank_cells(self.column)

    def answered(self) -> "Cells":
        """With null for a word such as NA, which marks a missing value. "None" stays, as it may be an arm."""
        if not is_text(self.column):
            return self
        is_none = pc.match_substring_regex(self.column, r"(?i)^\s*none\s*$")
        return self.holding(pc.if_else(pc.and_not(self.missing(), is_none), None, self.column))

    def holding(self, column: pa.ChunkedArray) -> "Cells":
        return replace(self, source=replace(self.source, columns={self.name: column}))

    def label_codes(self) -> dict[str, float]:
        """The numbers behind value labels, unless the labels say more than those do, as numbers or as yes and no."""
        codes = found.codes if (found := self.source.value_labels.get(self.name)) else {}
        are_numbers = all(re.fullmatch(_PLAIN_NUMBER, label) for label in codes)
        return {} if are_numbers or any(label.lower() in FLAG_WORDS for label in codes) else codes

    def sample(self) -> Any:
        """The first value that is not missing, if there is one."""
        if is_text(self.column):
            return _first(self.column)
        return next((part[0].as_py() for chunk in self.column.chunks if len(part := chunk.drop_null())), None)

    def as_extra(self) -> pa.ChunkedArray:
        """Text from a file without types becomes numbers or flags if every cell plainly is one."""
        if not (self.source.untyped and is_text(self.column)) or self.name in self.source.known_text:
            return self.column
        if _all_match(self._plain(self.column[:64]), f"{_PLAIN_NUMBER}|{_WHOLE}|{_TRUTH}"):
            text = self._plain(self.column)
            if _all_match(text, _WHOLE):
                return pc.replace_substring_regex(text, r"\.0+$", "").cast(pa.int64())
            if _all_match(text, _PLAIN_NUMBER) and not self.merged_as_numbers():
                return text.cast(pa.float64())
            if _all_match(text, _TRUTH):
                return pc.match_substring_regex(text, "(?i)^[ty]")
        return _trimmed(self.column)

    def are_plain_numbers(self) -> bool:
        texts = pa.chunked_array([self._encoded.dictionary]) if self._has_few_values() else self.column
        return _all_match(texts, _PLAIN_NUMBER)

    def merged_as_numbers(self) -> tuple[str, str] | None:
        """Two cells that differ, and would be one as floats: 1.1 and 1.10, or ids past 2**53. 20 and 20.0 are alike."""
        if pa.types.is_integer(self.column.type):
            column = self.column.unique().drop_null().cast(pa.large_string())
        elif is_text(self.column) and not self.holds_lists():
            distinct = self._encoded.dictionary if self._has_few_values() else self.column.unique()
            column = self._plain(pa.chunked_array([distinct])).drop_null().combine_chunks()
        else:
            return None
        texts = pc.replace_substring_regex(column, r"^\+|\.0*$", "").unique()
        try:
            numbers = texts.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        order = np.argsort(numbers, kind="stable")
        twins = np.flatnonzero((numbers[order][1:] == numbers[order][:-1]) & (numbers[order][1:] != 0))
        return (texts[order[twins[0]]].as_py(), texts[order[twins[0] + 1]].as_py()) if len(twins) else None

    def looks_numeric(self) -> np.ndarray:
        """Which cells [N] are missing, or written as a number in any country's way."""
        return _matches(_without_missing(self.column), _ANY_NUMBER)

    def seems_numeric(self) -> bool:
        """Whether the first rows would do as an observation."""
        if not is_text(self.column):
            return self.holds_lists() or self.column[:1].to_numpy().dtype.kind in "biuf"
        return bool(_first(self.column)) and _all_match(_without_missing(self.column[:64]), f"{_ANY_NUMBER}|{_TRUTH}")

    def _plain(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers as programs write them, and null where missing."""
        text = pc.replace_substring(_without_missing(text), "\N{MINUS SIGN}", "-")
        mark, thousands = self.decimal or ".", _THOUSANDS[self.decimal]
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?$")
        if pc.any(grouped).as_py():
            text = pc.if_else(grouped, pc.replace_substring_regex(text, thousands, ""), text)
        # Under a decimal comma, any point that is left is spoilt, so that it cannot pass for a decimal one.
        return text if mark == "." else pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")

    def _scalars(self, column: pa.ChunkedArray, advice: str = "", width: int = 1) -> np.ndarray:
        if is_text(column):
            return self._parsed(column, advice, width)
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_null(column.type) or pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        elif not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            raise DataError(f"Column {self.name} must hold numbers, not {column.type}.")
        return column.to_numpy()

    def _parsed(self, text: pa.ChunkedArray, advice: str, width: int) -> np.ndarray:
        if codes := self.label_codes():
            numbers = pa.array(map(str, codes.values())).take(pc.index_in(text, pa.array(list(codes), text.type)))
            text = pc.coalesce(numbers.cast(text.type), text)
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.float64()).to_numpy()
        advice = advice or "That is not a number. Write it without units or words" + (
            f", and with {self.decimal!r} as its decimal mark."
            if self.decimal
            else ". If it has a comma, say which mark is the decimal one: --decimal , or --decimal ."
        )
        return self._cast(self._plain(text), pa.float64(), advice, width).to_numpy()

    def _cast(self, text: pa.ChunkedArray, wanted: pa.DataType, advice: str, width: int = 1) -> pa.ChunkedArray:
        try:
            return text.cast(wanted)
        except pa.ArrowInvalid:
            low, high = 0, len(text)  # Arrow does not say which cell failed, so bisect
            while high - low > 1:
                middle = (low + high) // 2
                try:
                    text[low:middle].cast(wanted)
                    low = middle
                except pa.ArrowInvalid:
                    high = middle
            self.refuse(low // width, advice)

    def _flag_values(self) -> np.ndarray:
        labels, codes = self.labels()
        meanings = []
        for code, label in enumerate(labels):
            word = label.lower()
            digit = re.sub(r"[.,]0{1,2}$|\.0+$" if self.decimal != "," else ",0+$", "", word)
            if word in FLAG_WORDS or digit in ("0", "1"):
                meanings.append(FLAG_WORDS.get(word, float(digit == "1")))
            elif word in _MISSING_WORDS:
                meanings.append(np.nan)
            else:
                self.refuse(int(np.argmax(codes == code)), "A flag is true or false, yes or no, or 1 or 0.")
        return np.array([*meanings, np.nan]).take(codes)

    def _lists(self) -> np.ndarray:
        column = self.column
        if is_text(column):
            text = _without_missing(column)
            self.refuse_any(~_matches(text, r"(?s)^\[.*\]$"), "The other rows hold lists, such as [1, 2].")
            inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\]]", ""))
            column = pc.split_pattern_regex(inner, r"\s*,\s*|\s+")
        present = np.flatnonzero(column.is_valid().to_numpy())
        shape: list[int] = []
        while isinstance(column.type, _LIST_TYPES):
            lengths = pc.fill_null(pc.list_value_length(column if shape else column.drop_null()), -1).to_numpy()
            if not len(lengths) or lengths[0] < 1:
                self.refuse(present[0] if len(present) else 0, "A list needs at least one number.")
            if (odd := np.flatnonzero(lengths != lengths[0])).size:
                self.refuse(present[odd[0] * len(present) // len(lengths)], f"Earlier rows have {lengths[0]} values.")
            shape.append(int(lengths[0]))
            column = pc.list_flatten(column)
        check_observation_shape(shape)
        found = replace(self.source, columns={self.name: self.column}, decimal=None).take(present)
        values = Cells(found, self.name)._scalars(column, width=len(column) // len(present)).reshape(-1, *shape)
        if len(present) == len(self.source):
            return values
        filled = np.full((len(self.source), *shape), np.nan)
        filled[present] = values
        return filled


def required_cells(source: TableSource, names: Sequence[str], purpose: str) -> list[Cells]:
    by_key = {match_key(name): name for name in source.columns}
    if absent := [name for name in names if match_key(name) not in by_key]:
        refuse_absent(absent, [source.headers.get(name, name) for name in source.columns], purpose)
    return [Cells(source, by_key[match_key(name)]) for name in names]


def refuse_absent(absent: Sequence[str], present: Sequence[str], purpose: str) -> NoReturn:
    raise DataError(
        f"The table has no column {listing([repr(name) for name in absent])}, which the run needs for {purpose}. "
        f"It has: {listing([repr(name) for name in present], 40)}."
    )
