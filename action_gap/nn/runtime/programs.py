"""Keeping the programs that were used last, so that an equal one need not be compiled again."""

from typing import Any


def earlier_twin(kept: dict[Any, Any], key: Any, program: Any, most: int) -> Any:
    """The program that is `kept` under that key, or else this one, which then is. The longest unused makes room."""
    program = kept[key] = kept.pop(key, program)
    if len(kept) > most:
        del kept[next(iter(kept))]
    return program
