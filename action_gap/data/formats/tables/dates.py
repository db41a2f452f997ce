"""Dates as text. A spelling is taken only if it can be read in just one way."""

import warnings

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.notes import Notes

_ISO_DATE = r"^\d{4}-\d\d-\d\d($|[T ]\d\d)"
_ZONE = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"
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


def _spelt(cells: Cells, formats: list[str], notes: Notes) -> np.ndarray:
    import pandas as pd

    labels, codes = cells.labels()
    parsed = {f: pd.to_datetime([*labels, None], format=f, errors="coerce", utc=True) for f in formats}
    readings = {f: dates.tz_localize(None).as_unit("ns").to_numpy()[codes] for f, dates in parsed.items()}
    best = min(readings, key=lambda f: np.isnat(readings[f]).sum())
    times = readings[best]
    cells.refuse_any(np.isnat(times) & ~cells.missing(), f"It does not fit {best!r}. {_ADVICE}")
    for other, rival in readings.items():
        if (np.isnat(rival) == np.isnat(times)).all():
            advice = f"Day and month could be either way round. Pass --date-format {best!r} or {other!r}."
            cells.refuse_any((rival != times) & ~np.isnat(times), advice)
    notes.append(f"Dates in {cells.name} are read as {best}.")
    return times
