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
from action_gap.data.formats.tables import numerals
from action_gap.data.formats.tables.numerals import has
from action_gap.data.formats.tables.source import SheetColumn, TableSource, blank_cells, is_text
from action_gap.data.import_options import ChoiceNeeded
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
_ZERO = r"^[-+]?[0.,]+$"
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
    def _stored(self) -> SheetColumn:
        return self.source.sheet.get(self.name, SheetColumn())

    @cached_property
    def _parts(self) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """The cells' digits and their units."""
        return numerals.without_units(_without_missing(self.column))

    @property
    def has_stored_fractions(self) -> bool:
        """A sheet's own numbers have a point, whatever mark its text has."""
        return self._stored.has_fractions

    @property
    def _given_decimal(self) -> str | None:
        return "." if self.has_stored_fractions else self.source.decimal

    @cached_property
    def decimal(self) -> str | None:
        """The file's decimal mark, or else the one that this column shows."""
        if self._given_decimal or not is_text(self.column):
            return self._given_decimal
        return self.sure_decimal() or self.likely_decimal() if self._doubts_points or self._has_signs else None

    def sure_decimal(self) -> str | None:
        return numerals.sure_mark(self._parts[0])

    def likely_decimal(self) -> str | None:
        return numerals.likely_mark(*self._parts, self._doubts_points, self.name in self.source.sheet)

    @property
    def _doubts_points(self) -> bool:
        """Euros are mostly written with a decimal comma."""
        return self.source.doubts_points or (self._has_signs and bool(has(self.column[:64], r"\d\W?€").any()))

    @cached_property
    def unit(self) -> str:
        """The sign of the column's currency, or that of percentages, or else nothing."""
        units = self._parts[1].drop_null() if self._has_signs else []
        return units[0].as_py() if len(units) else "%" * self._stored.is_percent

    @cached_property
    def _floats(self) -> np.ndarray | None:
        """[N], if all the text is numbers as programs write them."""
        try:
            self.column[:64].cast(pa.float64())  # Arrow goes on to the end before it fails
            return self.column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None

    @cached_property
    def _has_signs(self) -> bool:
        """Whether the cells hold more than digits, as programs write them."""
        if not is_text(self.column) or self._floats is not None:
            return False
        return bool(has(self._texts, r"[^-+\d.eE\s]|\d-\s*$|\d \d|\..*\.").any())

    @property
    def _takes_points(self) -> bool:
        """Whether a point is surely the decimal mark, so that plain text needs no respelling."""
        return self._given_decimal == "." or not (self._given_decimal or self._doubts_points)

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

    @cached_property
    def _texts(self) -> pa.ChunkedArray:
        """Every text at least once. Where they are few, as actions are, to find them is quicker than to search all."""
        has_few = len(self.column[:1000].unique()) < 100
        return pa.chunked_array([self._encoded.dictionary]) if has_few else self.column

    def cell(self, row: int) -> str:
        """A sentence that says what a row holds."""
        value = self.column[int(row)].as_py()
        return (
            f"Column {self.name} has {'no value' if value is None else repr(value)[:60]} at {self.source.where(row)}."
        )

    def refuse(self, row: int, advice: str) -> NoReturn:
        raise DataError(f"{self.cell(row)} {advice}")

    def refuse_unset(self) -> None:
        if self._stored.unset:
            raise DataError(
                f"Cell {self._stored.unset} holds a formula with no stored value. "
                "Open the workbook in a spreadsheet program and save it, which stores the values."
            )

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

    def numbers_or_nan(self) -> np.ndarray:
        """[N] from text, with NaN for any cell that is not surely a number."""
        if self._takes_points and self._floats is not None:
            return np.where(np.isinf(self._floats), np.nan, self._floats)
        text = self._plain(self.column)
        return (
            pc.if_else(has(text, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"), text, None)
            .cast(pa.float64())
            .to_numpy()
        )

    def are_amounts(self) -> np.ndarray:
        """Which cells [N] of text are numbers, in any country's way and with any currency or percent sign."""
        return has(self._parts[0], numerals.DIGITS)

    def respelt(self) -> "Cells":
        """With amounts such as $1,200 written as programs do, if the column holds no other word and has one unit."""
        if not is_text(self.column) or self.name in self.source.known_text or self.label_codes():
            return self
        if not self.seems_numeric() or not (self._has_signs or self._given_decimal == ","):
            return self
        is_code = has(self.column, r"(?i)^\s*none\s*$").any() or _all_match(self.column, r"^\s*\(\d\)\s*$")
        if is_code or self._odd_unit() or (np.isnan(self.numbers_or_nan()) & ~self.missing()).any():
            return self
        self._note_spelling()
        column = pc.coalesce(self._plain(self.column), self.column.cast(pa.string()))
        return replace(self, source=replace(self.source, columns={self.name: column}, decimal="."))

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
        if (
            self.seems_numeric() and not self.holds_lists() and not (self._has_signs and self._odd_unit())
        ) or not _first(self.column):
            text = self._plain(self.column)
            if _all_match(text, _WHOLE):
                return pc.replace_substring_regex(text, r"\.0+$", "").cast(pa.int64())
            if _all_match(text, _PLAIN_NUMBER) and not self.merged_as_numbers():
                return text.cast(pa.float64())
            if _all_match(text, _TRUTH):
                return pc.match_substring_regex(text, "(?i)^[ty]")
        return _trimmed(self.column)

    def has_words_like(self, pattern: str) -> bool:
        return self._floats is None and bool(has(self._texts, pattern).any())

    def are_plain_numbers(self) -> bool:
        return _all_match(self._texts, _PLAIN_NUMBER)

    def merged_as_numbers(self) -> tuple[str, str] | None:
        """Two cells that differ, and would be one as floats: 1.1 and 1.10, or ids past 2**53. 20 and 20.0 are alike."""
        if pa.types.is_integer(self.column.type):
            column = self.column.unique().drop_null().cast(pa.large_string())
        elif is_text(self.column) and not self.holds_lists():
            if not has(self._texts, r"\d|(?i:inf)").any():
                return None
            column = self._plain(pa.chunked_array([self._texts.unique()])).drop_null().combine_chunks()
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
        digits = numerals.without_units(_without_missing(self.column[:64]))[0]
        return bool(_first(self.column)) and _all_match(digits, f"{_ANY_NUMBER}|{_TRUTH}|^-?inf$")

    def _plain(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers as programs write them, and null where missing."""
        if text is self.column and self._takes_points and self._floats is not None:
            return _without_missing(text).cast(pa.string())
        parts = self._parts if text is self.column else numerals.without_units(_without_missing(text))
        return numerals.plain(*parts, self.decimal, self._doubts_points)

    def _odd_unit(self) -> tuple[int, str] | None:
        """A row whose unit is not the column's, and what to do. A currency's sign may be left out, and 0 needs none."""
        digits, units = self._parts
        if units.null_count == len(units):
            return None
        if (is_other := pc.fill_null(pc.not_equal(units, self.unit), False).to_numpy()).any():
            return int(is_other.argmax()), f"Other rows are in {self.unit}. Convert them all to one unit."
        is_bare = self.are_amounts() & units.is_null().to_numpy() & ~has(digits, _ZERO)
        if self.unit == "%" and is_bare.any():
            advice = (
                "Other rows have a percent sign, so it may be a percentage or a fraction. Give all the sign, or none."
            )
            return int(is_bare.argmax()), advice
        return None

    def _note_spelling(self) -> None:
        digits, units = self._parts
        meanings = {
            "12% is 0.12": has(units, "%").any(),
            f"amounts are in {self.unit}": has(units, "^[^%]").any(),
            "brackets mean a minus": has(self.column, r"\(.*\d").any(),
            "a closing minus is the sign": has(self.column, r"\d.*-\s*$").any(),
            "commas group thousands": self.decimal == "." and has(digits, r"\d,\d{3}").any(),
            "points group thousands": self.decimal == "," and has(digits, r"\d\.\d{3}").any(),
            "the comma is the decimal mark": self.decimal == "," and not self.source.decimal,
        }
        if found := [meaning for meaning, holds in meanings.items() if holds]:
            self.source.notes.append(f"In {self.name}, {'; '.join(found)}.")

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
        if text is self.column:
            if self._takes_points and self._floats is not None:
                return self._floats
            self._refuse_doubts()
            self._note_spelling()
        mark = f", and with {self.decimal!r} as its decimal mark" if self.decimal else ""
        advice = advice or f"That is not a number. Write it without units or words{mark}."
        return self._cast(self._plain(text), pa.float64(), advice, width).to_numpy()

    def _refuse_doubts(self) -> None:
        if odd := self._odd_unit():
            self.refuse(*odd)
        for mark, name, other in ((",", "comma", "."), (".", "point", ","))[: 1 + self._doubts_points]:
            if self.decimal is None and (is_doubtful := has(self._parts[0], numerals.doubtful(mark))).any():
                raise ChoiceNeeded(
                    f"{self.cell(int(is_doubtful.argmax()))} Nothing shows what its {name} means.",
                    {"it groups thousands": {"decimal": other}, "it is the decimal mark": {"decimal": mark}},
                )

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
    columns = [Cells(source, by_key[match_key(name)]) for name in names]
    for cells in columns:
        cells.refuse_unset()
    return columns


def refuse_absent(absent: Sequence[str], present: Sequence[str], purpose: str) -> NoReturn:
    raise DataError(
        f"The table has no column {listing([repr(name) for name in absent])}, which the run needs for {purpose}. "
        f"It has: {listing([repr(name) for name in present], 40)}."
    )
