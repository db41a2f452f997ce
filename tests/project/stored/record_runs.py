"""Stores a dataset and runs of several kinds, with their answers. Give it a release's Python and a new folder."""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import action_gap

NETWORK = {"steps": 12, "hidden": (6,), "batch_size": 16}
TREES = {"algo": "trees", "rounds": 1, "trees": 3, "leaves": 3}


def logs():
    """Short episodes in which the first action is never taken at high levels, so that runs hold a model of support."""
    random, rows = np.random.default_rng(0), 1800
    table = pd.DataFrame({"visit": np.arange(rows) // 3, "level": random.uniform(-1, 1, rows).round(1)})
    table["dose"] = np.where(table.level > 0, 1, random.integers(2, size=rows))
    table["gain"] = (table.dose * table.level * 4 + random.normal(size=rows)).round()
    table["end"] = np.arange(rows) % 3 == 2
    return table


def runs():
    roles = {"obs": "level", "action": "dose", "reward": "gain"}
    action_gap.import_to_file(logs(), "logs.parquet", **roles, episode="visit", terminated="end")
    one_step = action_gap.import_dataset(logs()[list(roles.values())].assign(end=True), **roles, terminated="end")
    smooth = action_gap.generate("pendulum", 2, continuous=True)
    action_gap.fit("logs.parquet", **TREES, gamma=0.5, out="trees")
    action_gap.fit("logs.parquet", **TREES, gamma=0.5, members=3, workers=1, out="members")
    action_gap.fit("logs.parquet", algo="fqi", **NETWORK, gamma=0.5, members=2, workers=1, out="neural-members")
    action_gap.fit("logs.parquet", algo="model", **NETWORK, draws=2, gamma=0.5, out="model")
    action_gap.fit(smooth, algo="iql", **NETWORK, out="actor-critic")
    action_gap.gaps(one_step, algo="effects", members=2, workers=1, out="gaps")
    action_gap.oracle("lqr", out="lqr-oracle")
    return [path.parent for path in Path().glob("*/config.json")]


def predictions(folder):
    policy = action_gap.load_policy(folder)
    observations = np.linspace([-0.9] * len(policy.spec.features), 0.9, 6).round(2)
    found = {"irresolution": policy.irresolution, "observations": observations.tolist()}
    found["actions"] = policy.act(observations).tolist()
    if isinstance(policy, action_gap.ValuePolicy):
        found["q_values"] = policy.q_values(observations).tolist()
    return found


if __name__ == "__main__":
    stored = Path(__file__).resolve().parent / sys.argv[1]
    (stored / "predictions").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for run in runs():
            shutil.copytree(run, stored / run, ignore=shutil.ignore_patterns("plots", "*.html"))
            config = stored / run / "config.json"
            config.write_text(config.read_text().replace(str(Path.cwd()), "/project"))
            (stored / "predictions" / f"{run}.json").write_text(json.dumps(predictions(run)) + "\n")
        shutil.copy("logs.parquet", stored)
