"""The different actions or categories in a column, spelt as they were in earlier rows."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import is_text
from action_gap.data.spelling import label_key
from action_gap.spec import refuse_above


def distinct_labels(
    cells: Cells, limit: int, what: str, as_codes: bool = False, known: Sequence[str] = ()
) -> tuple[list[str], np.ndarray]:
    """A `known` label is spelt as before. With `as_codes`, among other numbers 20.0 is 20, and NaN is a blank."""
    if as_codes and pa.types.is_floating(cells.column.type):
        cells = cells.holding(_float_codes(cells.column))
    (written, codes), spelt = cells.labels(), {label_key(label): label for label in known}
    are_numbers = as_codes and (not is_text(cells.column) or bool(cells.looks_numeric().all()))
    had_numbers = all(re.fullmatch(r"[-+.,\d]+", label) for label in known)

    def plain(label: str) -> str:
        if label_key(label) in spelt or not are_numbers:
            return spelt.get(label_key(label), label)
        if re.search(r"\d|^(true|false)$", label):
            return re.sub(r"(?<=\d)[.,]0$", "", label)
        return "" if had_numbers else label

    meant = list(map(plain, written))
    labels = sorted(set(meant) - {""})
    place = {label: index for index, label in enumerate(labels)}
    codes = np.array([*(place.get(label, -1) for label in meant), -1])[codes]
    refuse_above(len(labels), limit, f"{what} in column {cells.name}")
    seen: dict[str, str] = {}
    for code, label in enumerate(labels):
        if (other := seen.setdefault(label_key(label), label)) != label:
            cells.refuse(int(np.argmax(codes == code)), f"It is also written {other!r}. Use one spelling.")
    return labels, codes


def _float_codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow would write a large whole number with an exponent."""
    encoded = column.combine_chunks().dictionary_encode()
    texts = [np.format_float_positional(value, trim="-") for value in encoded.dictionary.to_numpy()]
    return pa.chunked_array([pa.array(texts, pa.string()).take(encoded.indices)])
