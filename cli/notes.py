"""Printing what an import or export decided."""

from collections.abc import Sequence
from warnings import WarningMessage

from action_gap.cli.output import say
from action_gap.errors import with_flags
from action_gap.results import readable


def print_notes(notes: Sequence[str], cautions: Sequence[WarningMessage]) -> None:
    """A note that was also a warning is printed once, as a warning, and last, where it is seen."""
    warned = dict.fromkeys(with_flags(caution.message) for caution in cautions)
    for note in notes:
        if note not in warned:
            say(readable(note))
    for message in warned:
        say(f"Warning: {readable(message)}", err=True)
