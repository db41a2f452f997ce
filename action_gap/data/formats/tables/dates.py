"""Dates as text. A spelling is taken only if it can be read in just one way."""

import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.formats.tables.source import is_text
from action_gap.data.notes import Notes
from action_gap.errors import DataError

_ISO_DATE = r"^\d{4}-\d\d-\d\d($|[T ]\d\d)"
_ZONE = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"
# Too unsure to give times, as they lack a century or a day, but enough to show which way the rows run.
_SHORT_FORMATS = [
    *(
        f"{day}{time}"
        for day in ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%m-%y")
        for time in ("", " %H:%M", " %H:%M:%S")
    ),
    *("%d-%b-%y", "%Y-%m", "%b %Y", "%B %Y", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f"),
]
_ADVICE = (
    "Steps are numbers, or dates that are all written alike, such as 2024-01-31 or 2024-01-31T09:30:00. "
    "For another spelling, pass it as in --date-format '%d/%m/%y %H:%M'."
)


def read_times(cells: Cells, date_format: str | None, notes: Notes) -> np.ndarray:
    """Numbers [N], or datetime64 in UTC. NaN or NaT where missing."""
    kind = cells.column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        return cells.column.to_numpy().astype(f"{'m' if pa.types.is_duration(kind) else 'M'}8[ns]")
    if date_format and (date_format.startswith("%Y") or not cells.starts_like(_ISO_DATE)):
        return _spelt(cells, [date_format], notes)
    if cells.starts_like(_ISO_DATE):
        return cells.cast(pa.timestamp("ns", "UTC" if cells.starts_like(_ZONE) else None), _ADVICE).to_numpy()
    if formats := _guesses(cells):
        return _spelt(cells, formats, notes)
    return cells.exact_numbers(_ADVICE)


def possible_times(cells: Cells) -> list[np.ndarray]:
    """For a column that has no role: each way to read it as times [N]. Stray cells are NaT."""
    with suppress(DataError):
        return [read_times(cells, None, Notes())]
    if not is_text(cells.column):
        return []
    formats = ["ISO8601"] if cells.starts_like(_ISO_DATE) else [*_guesses(cells), *_SHORT_FORMATS]
    first = cells.source.take(np.flatnonzero(~cells.missing())[:1])
    formats = [f for f, times in _readings(Cells(first, cells.name), formats).items() if not np.isnat(times).all()]
    readings = list(_readings(cells, formats).values())
    fewest = min((np.isnat(times).sum() for times in readings), default=0)
    return [times for times in readings if np.isnat(times).sum() == fewest]


def _guesses(cells: Cells) -> list[str]:
    if not cells.starts_like(r"\d[-/. ].*\d{4}|\d{4}[-/. ].+[-/. ]\d|^\pL+\.? \d") or cells.starts_like(
        r"^[-\d]*\.\d*$"
    ):
        return []
    from pandas.tseries.api import guess_datetime_format

    labels, _ = cells.labels()
    with warnings.catch_warnings(action="ignore"):  # that the day cannot come first, or must
        formats = {guess_datetime_format(text, day_first) for text in (labels[0], labels[-1]) for day_first in (0, 1)}
    # Nobody writes year, day, month.
    return sorted(f for f in formats if f and "%d" in f and not -1 < f.find("%Y") < f.find("%d") < f.find("%m"))


def _readings(cells: Cells, formats: list[str]) -> dict[str, np.ndarray]:
    import pandas as pd

    labels, codes = cells.labels()
    parsed = {f: pd.to_datetime([*labels, None], format=f, errors="coerce", utc=True) for f in formats}
    # Nanoseconds reach only from 1677 to 2262. A date such as 31/12/9999 stands for none.
    within = {f: dates.where((dates.year > 1677) & (dates.year < 2262)) for f, dates in parsed.items()}
    return {f: dates.tz_localize(None).as_unit("ns").to_numpy()[codes] for f, dates in within.items()}


def _spelt(cells: Cells, formats: list[str], notes: Notes) -> np.ndarray:
    readings = _readings(cells, formats)
    best = min(readings, key=lambda f: np.isnat(readings[f]).sum())
    times = readings[best]
    cells.refuse_any(np.isnat(times) & ~cells.missing(), f"It does not fit {best!r}. {_ADVICE}")
    for other, rival in readings.items():
        if (np.isnat(rival) == np.isnat(times)).all():
            advice = f"Day and month could be either way round. Pass --date-format {best!r} or {other!r}."
            cells.refuse_any((rival != times) & ~np.isnat(times), advice)
    notes.append(f"Dates in {cells.name} are read as {best}.")
    return times
