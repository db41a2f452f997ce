"""The one way to write. An `Output` appears whole or not at all, and costs no input and no file of anyone else's."""

from action_gap.files.kinds import DATASET, FILE, MINARI, REPORT, RUN, SAVED_MODEL
from action_gap.files.locks import exclusive
from action_gap.files.output import NameClash, Output, refuse_overlapping
from action_gap.files.paths import PathLike

__all__ = [
    "DATASET",
    "FILE",
    "MINARI",
    "REPORT",
    "RUN",
    "SAVED_MODEL",
    "NameClash",
    "Output",
    "PathLike",
    "exclusive",
    "refuse_overlapping",
]
