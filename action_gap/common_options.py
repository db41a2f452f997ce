"""The options that several public functions, and so several commands, have in common."""

import json
from collections.abc import Mapping
from typing import Any

from action_gap import backends, options
from action_gap.options import BELOW_ONE, COUNT, SWITCH, USUAL_LEVEL, Rule, anything, option, real

_SECONDS = real(lambda seconds: seconds >= 0, "of 0 or more")
_ARGUMENTS = Rule(json.loads, lambda value: isinstance(value, Mapping), 'names and values, as in {"g": 9.81}', "JSON")

SEED = option(0, options.SEED, "The seed of every random draw.")
FORCE = option(False, SWITCH, "Replace an output that is already there.")
ENV_KWARGS = option(None, _ARGUMENTS, 'Arguments of the environment, such as {"g": 9.81}.')
LEVEL = option(USUAL_LEVEL, options.LEVEL, "The confidence of intervals and verdicts.")

DEVICE = option("auto", anything("NAME"), "Where networks run: auto, /CPU:0, /GPU:0 or /TPU:0.")
BACKEND = option(
    None, backends.BACKEND, "What runs the networks, for the whole process. [default: tensorflow, or jax on a TPU]"
)
SCHEDULER = option(None, anything("ADDRESS"), "Run on this Dask cluster instead, such as tcp://HOST:8786.")
MEMBER_WORKERS = option(
    None, COUNT, "Processes that fit members side by side. [default: one for each core that memory allows]"
)

EVAL_DATASET = option(
    None, anything("DATASET"), "Held-out episodes. [default: NAME_eval.parquet beside NAME_train.parquet]"
)
HOLDOUT = option(
    None,
    BELOW_ONE,
    "The share of episodes to hold out instead. [default: 0.1, or 0 with under five clusters or episodes]",
)

RUN_FOLDER = option(None, anything("RUN"), "The run folder. [default: a new one under runs/]")
RESUME = option(False, SWITCH, "Go on exactly where the same job stopped: in --out, or else the newest unfinished run.")
CHECKPOINT_SECONDS = option(5.0, _SECONDS, "The least time between the saves that --resume goes on from.")


def reference_returns_option() -> Any:
    """A new one each time, as two configs cannot share a field."""
    return option(None, options.RISING_PAIR, "The returns that `eval` scores as 0 and 100, such as random and expert.")
