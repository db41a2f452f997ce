"""Importing a CSV file of a million rows, beside pandas reading it. Run it on an idle machine."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import median_seconds, medians_in_turns, report
from pyarrow import csv

import action_gap

ROWS = 1_000_000
EPISODE_STEPS = 200
MAPPING = {"obs": "sensor_*", "action": "dose", "reward": "outcome", "episode": "patient", "step": "visit"}


def write_log(path):
    """Ids, six sensors, an action, a reward, a flag and a text extra."""
    random = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(ROWS), EPISODE_STEPS)
    columns = {
        "patient": np.char.add("p", episode.astype(str)),
        "visit": step,
        **{f"sensor_{index}": random.normal(size=ROWS).astype(np.float32) for index in range(6)},
        "dose": random.integers(5, size=ROWS),
        "outcome": random.normal(size=ROWS),
        "terminated": step == EPISODE_STEPS - 1,
        "ward": random.choice(["north", "south", "east"], ROWS),
    }
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))
    return columns["outcome"].sum()


def compare(what, ours, theirs):
    works = {"ours": partial(median_seconds, ours, 1), "theirs": partial(median_seconds, theirs, 1)}
    our_seconds, their_seconds = medians_in_turns(works, 11).values()
    print(f"{what}: {our_seconds:.2f} s, pandas {their_seconds:.2f} s")
    return report("  Times pandas' time", our_seconds / their_seconds, most=2)


def process(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        log, out = Path(scratch, "log.csv"), Path(scratch, "log.parquet")
        total_reward = write_log(log)
        print(f"{ROWS:,} rows, {log.stat().st_size / 1e6:.0f} MB")
        flags = [word for role, columns in MAPPING.items() for word in (f"--{role}", columns)]
        met = compare("import_dataset", partial(action_gap.import_dataset, log, **MAPPING), partial(pd.read_csv, log))
        met &= compare(
            "The command, with start-up and the Parquet file written",
            process("-m", "action_gap.cli", "import", log, out, "--force", *flags),
            process("-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", log),
        )
        imported = action_gap.Memory.load(out)
        assert len(imported) == ROWS and np.isclose(imported.rewards.sum(), total_reward)
    sys.exit(not met)
