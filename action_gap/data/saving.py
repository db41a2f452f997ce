"""Saving datasets that belong together."""

from collections.abc import Mapping
from contextlib import ExitStack

from action_gap.data.memory import Memory
from action_gap.files import Output


def save_together(datasets: Mapping[Output, Memory]) -> None:
    """No file is replaced until all are written. One that replaces an input goes last, so a failure loses no rows."""
    with ExitStack() as drafts:
        for output in sorted(datasets, key=lambda output: not output.replaces_input):
            datasets[output]._write(drafts.enter_context(output.draft()))
