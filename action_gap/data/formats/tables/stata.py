"""Stata's .dta files, with their value labels. pandas reads them."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from action_gap.data.formats.limits import MAX_BYTES
from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import Blocking, TableSource, ValueLabels
from action_gap.data.import_options import ChoiceNeeded, ImportOptions
from action_gap.data.notes import Notes
from action_gap.data.tables import extra_column
from action_gap.errors import DataError, brief
from action_gap.spec import listing, refuse_above

if TYPE_CHECKING:
    import pandas as pd

# pandas trusts what a file declares, and so fails in many ways on a damaged one.
_DAMAGE = (ValueError, LookupError, ArithmeticError, TypeError, MemoryError, struct.error)


def read_stata(path: Path, blocking: Blocking) -> Iterator[TableSource]:
    """A labelled value is its label, as text. A value that has none, in the same column, is written as it is."""
    import pandas as pd

    refuse_above(path.stat().st_size, MAX_BYTES, "bytes in a Stata file")
    try:
        with warnings.catch_warnings(action="ignore", category=UnicodeWarning):  # pandas then reads it as Latin-1
            frame = pd.read_stata(path, convert_categoricals=False)
            worded = dict(_labelled(path, list(frame.select_dtypes("number").columns)))
    except _DAMAGE as error:
        raise DataError(f"The file is truncated, damaged or not Stata's ({brief(error)}).") from error
    columns, value_labels = {name: extra_column(name, frame[name]) for name in frame.columns}, {}
    for name, column in worded.items():
        texts = [each if isinstance(each, str) else f"{each:.15g}" for each in column.cat.categories]
        places = column.cat.codes.to_numpy()
        columns[name] = pa.chunked_array([texts], pa.string()).take(pa.array(places, mask=places < 0))
        codes = frame[name][places >= 0].groupby(places[places >= 0]).first()
        if labels := {
            texts[at]: float(code) for at, code in codes.items() if isinstance(column.cat.categories[at], str)
        }:
            value_labels[name] = ValueLabels(labels, len(labels) == len(codes))
        else:
            columns[name] = extra_column(name, frame[name])
    blocks = TableSource.blocks([pa.table(columns)], blocking=blocking)
    return (replace(block, value_labels=value_labels) for block in blocks)


def check_labelled_amounts(source: TableSource, amounts: Sequence[str], options: ImportOptions, notes: Notes) -> None:
    """For the columns that are read as numbers. A label on only some values often marks a code such as 99, refused."""
    for name in amounts:
        if codes := Cells(source, name).label_codes():
            meanings = listing([f"{code:g} is {label}" for label, code in codes.items()])
            if not (source.value_labels[name].complete or options.trusts([name])):
                raise ChoiceNeeded(
                    f"Column {name} is read as numbers, but some of its values have labels: {meanings}. Make blank any "
                    "that is no amount or, for a feature, name the column in --categorical.",
                    {"they are real amounts": options.trusting([name])},
                )
            notes.append(f"{name} is read by the numbers behind its labels: {meanings}.")


def _labelled(path: Path, names: Sequence[str]) -> Iterator[tuple[str, "pd.Series"]]:
    """pandas refuses a column in which two values share a label. It keeps its numbers, and halving finds it."""
    import pandas as pd

    try:
        yield from pd.read_stata(path, columns=names).select_dtypes("category").items() if names else ()
    except ValueError:
        for half in (names[: len(names) // 2], names[len(names) // 2 :]) if len(names) > 1 else ():
            yield from _labelled(path, half)
