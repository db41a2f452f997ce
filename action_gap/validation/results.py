"""What a check can find. It passes only if the evidence shows that all is well."""

from collections.abc import Iterable

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"


def judged(interval: tuple[float, float] | None, least: float, most: float) -> str:
    """For a figure that should lie from `least` to `most`: its `interval` is inside that, outside it, or neither."""
    if interval is None:
        return INCONCLUSIVE
    low, high = interval
    return FAILED if high < least or low > most else PASSED if least <= low and high <= most else INCONCLUSIVE


def all_passed(results: Iterable[str]) -> bool | None:
    """None if none failed, and some had too little data to tell."""
    found = set(results)
    return False if FAILED in found else None if INCONCLUSIVE in found else True
