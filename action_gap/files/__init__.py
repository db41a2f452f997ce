"""The one way to write. An `Output` appears whole or not at all, and costs no input and no file of anyone else's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from action_gap.files.kinds import DATASET, FILE, MINARI, REPORT, RUN, SAVED_MODEL
from action_gap.files.locks import exclusive
from action_gap.files.output import Output, refuse_overlapping
from action_gap.files.paths import PathLike

__all__ = [
    "DATASET",
    "FILE",
    "MINARI",
    "REPORT",
    "RUN",
    "SAVED_MODEL",
    "Output",
    "PathLike",
    "exclusive",
    "refuse_overlapping",
]


@contextmanager
def atomic_output(path: PathLike, force: bool = False) -> Iterator[Path]:
    with Output(path, DATASET, force=force).draft() as draft:
        yield draft


def refuse_existing(path: PathLike, force: bool) -> None:
    Output(path, DATASET, force=force)
