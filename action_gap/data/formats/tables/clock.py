"""How long each row lasts, from a column of durations or of times."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from action_gap.data.formats.tables.cells import Cells
from action_gap.data.import_options import ImportOptions, seconds_in
from action_gap.data.notes import Notes
from action_gap.errors import DataError, UsageError

_INSTANT = 1e-9
# From 1973 to 2286, as seconds and as milliseconds since 1970.
_UNIX_TIMES = {"seconds": (1e8, 1e10, 1.0), "milliseconds": (1e11, 1e13, 1e-3)}


def time_unit(options: ImportOptions) -> str:
    """What one step of discounting stands for, spelt in one way: 60min is 1h."""
    if _is_number(unit := options.resample or options.time_unit or "1"):
        return f"{float(unit):.12g}"
    seconds = seconds_in(unit)
    name = next((name for name in ("d", "h", "min") if seconds % seconds_in(name) == 0), "s")
    return f"{seconds / seconds_in(name):.12g}{name}"


def read_durations(cells: Cells, actionless: np.ndarray, options: ImportOptions) -> np.ndarray:
    if is_timed := cells.starts_like(r"\d:\d\d:\d\d"):
        import pandas as pd

        values = pd.to_timedelta(cells.column.to_numpy(), errors="coerce").total_seconds().to_numpy()
    elif is_timed := pa.types.is_duration(cells.column.type):
        values = cells.column.to_numpy() / np.timedelta64(1, "s")
    else:
        values = cells.scalars().astype(np.float64)
    cells.refuse_any(~((values > 0) & np.isfinite(values)) & ~actionless, "A duration is a number above 0.")
    return np.where(actionless, 1.0, values / _unit(cells.name, options, 1.0 if is_timed else None))


def durations_between(
    times: np.ndarray, name: str, starts: np.ndarray, where: Callable[[int], str], options: ImportOptions, notes: Notes
) -> np.ndarray:
    """From each row's time [N] to the next's. An episode's last row has no next, and gets the median."""
    if (unknown := np.isnan(times) | np.isinf(times)).any():
        raise DataError(f"Column {name} has no time at {where(int(unknown.argmax()))}. Every row needs one.")
    is_dated, goes_on = times.dtype.kind in "mM", ~np.roll(starts, -1)
    passed = np.diff(times, append=times[-1:])
    passed = passed / np.timedelta64(1, "s") if is_dated else passed.astype(np.float64)
    if (wrong := np.flatnonzero(goes_on & (passed <= 0))).size:
        raise DataError(
            f"The clock {name} {'runs backwards' if passed[wrong[0]] else 'stands still'} at {where(wrong[0] + 1)}, "
            f"after {where(wrong[0])}. Correct it or, if the rows are only out of order, also pass it as --step."
        )
    seconds = 1.0 if is_dated else _unix_seconds(times, name, options, notes)
    passed /= _unit(name, options, seconds)
    notes.append(
        f"A row lasts until the next one's {name}, in units of {time_unit(options)}. A last row gets the median."
    )
    usual = np.median(passed[goes_on]) if goes_on.any() else 1.0
    return np.where(goes_on, passed, _INSTANT if options.resample else usual)  # a guess must not add steps


def _unix_seconds(times: np.ndarray, name: str, options: ImportOptions, notes: Notes) -> float | None:
    for word, (low, high, seconds) in _UNIX_TIMES.items():
        if not _is_number(time_unit(options)) and low <= times.min() and times.max() < high:
            notes.append(f"{name} is read as {word} since 1970.")
            return seconds
    return None


def _unit(name: str, options: ImportOptions, seconds: float | None) -> float:
    """The unit in the column's own terms. One of those is that many `seconds`, if that is known."""
    unit, flag = time_unit(options), "--resample" if options.resample else "--time-unit"
    if _is_number(unit) != (seconds is None):
        raise UsageError(
            f"{name} holds plain numbers, so give {flag} as a number in the same units, such as 1."
            if seconds is None
            else f"{name} holds times, so say how long one step of discounting is, as in {flag} 1h."
        )
    return float(unit) if seconds is None else seconds_in(unit) / seconds


def _is_number(unit: str) -> bool:
    return not re.search("[a-z]$", unit.strip(), re.IGNORECASE)
