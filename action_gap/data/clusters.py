"""Clusters: groups of episodes that are not independent, such as one person's. An extra column holds their labels."""

import hashlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from action_gap.data.columns import Columns
from action_gap.data.episodes import episode_starts
from action_gap.errors import DataError

# The column's name where the user gave it none.
DEFAULT_NAME = "cluster"
_FAR_FROM_LABELS = -0x7A3C_91E5_0D47_B628


def cluster_codes(columns: Columns, name: str) -> np.ndarray:
    """A code [N] for each row's label in the extra column `name`, which no episode may change.

    An episode without a label is a cluster of its own.
    """
    if name not in columns.extras:
        raise DataError(f"The dataset's clusters are in the column {name}, which is missing. Put it back.")
    labels = columns.extras[name]
    is_blank = labels.is_null(nan_is_null=True).to_numpy()
    codes = np.where(is_blank, columns.episode ^ _FAR_FROM_LABELS, _label_codes(labels, name))
    if len(changes := np.flatnonzero((codes != np.roll(codes, 1)) & ~episode_starts(columns))):
        row = int(changes[0])
        raise DataError(
            f"An episode must lie within one cluster, but {name} changes from {labels[row - 1]} to {labels[row]} "
            f"in episode {columns.episode[row]}. Name a column that holds whole episodes, such as a person or a site."
        )
    codes.flags.writeable = False
    return codes


def _label_codes(labels: pa.ChunkedArray, name: str) -> np.ndarray:
    """A whole number is its own code, and any other label has a hash, so the parts of a dataset agree on codes."""
    if pa.types.is_signed_integer(labels.type):
        return labels.fill_null(0).to_numpy().astype(np.int64)
    words = _as_text(labels, name).fill_null("").combine_chunks().dictionary_encode()
    return np.array([_code(word) for word in words.dictionary.to_pylist()], np.int64)[words.indices.to_numpy()]


def _code(word: str) -> int:
    if len(word) < 19 and word.isascii() and word.removeprefix("-").isdigit() and word == str(int(word)):
        return int(word)
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest(), signed=True)


def _as_text(labels: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    try:
        return pc.cast(labels, pa.large_string())
    except pa.ArrowException as error:
        raise DataError(f"The cluster column {name} must hold numbers or text, not {labels.type}.") from error


def without_other_extras(columns: Columns, name: str | None) -> Columns:
    return replace(columns, extras={name: columns.extras[name]} if name else {})


def with_joinable_labels(parts: list[Columns], name: str | None) -> list[Columns]:
    """For a merge. If some parts' clusters are numbers and others' are words, all become words."""
    if name is None or len({part.extras[name].type for part in parts if name in part.extras}) == 1:
        return parts
    return [
        replace(part, extras={key: _as_text(each, key) if key == name else each for key, each in part.extras.items()})
        for part in parts
    ]
